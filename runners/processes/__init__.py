"""Child processes with a log, a time limit and pinned cores, none of which outlives its job."""
