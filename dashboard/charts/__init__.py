"""From an address to the data of its time series. `assets/series.js` draws them."""
