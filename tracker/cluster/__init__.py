"""Asks Slurm for runners while there is work for them, and cleans up after each."""
