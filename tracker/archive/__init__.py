"""Takes everything out of the database, as an archive or as CSV, and puts an archive back."""
