"""The search for a server's capacity, and the memory that goes with it."""
