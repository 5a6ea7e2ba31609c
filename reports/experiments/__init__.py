"""An experiment's answer. Each question makes one `Report`, which every format and the dashboard show."""
