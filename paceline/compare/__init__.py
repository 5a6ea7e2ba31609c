"""What `paceline compare` needs before it can measure: the project, and its two revisions."""
