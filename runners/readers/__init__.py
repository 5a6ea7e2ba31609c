"""Readers of result files and histories, Paceline's own and other tools'. Content decides the format."""

from runners.readers.histories import read_histories
from runners.readers.results import read_paths, read_results

__all__ = ["read_histories", "read_paths", "read_results"]
