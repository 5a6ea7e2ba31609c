"""How fast a long history is imported, read and added to."""
