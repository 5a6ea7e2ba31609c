"""What the tracker tells Prometheus about itself."""
