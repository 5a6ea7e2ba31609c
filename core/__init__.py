"""What things mean, with no I/O: metrics, configuration, the job and result contract, statistics."""
