"""Read-only queries that give plain data to the API and the dashboard."""
