"""Runners that Slurm places: their settings, how many to ask for, and what their end means."""
