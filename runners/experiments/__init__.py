"""An experiment on this machine, with no tracker: its loop, and the journal from which it resumes."""
