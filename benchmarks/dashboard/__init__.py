"""How fast the dashboard draws a long history."""
