"""Scripts that measure Paceline itself. Run one with `python -m benchmarks.NAME`."""
