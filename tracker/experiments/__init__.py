"""Experiment files on the runners: asked for through the API or by a schedule, and followed to their end."""
