"""The Dash pages. They read through `tracker` and hold no SQL."""
