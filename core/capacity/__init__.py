"""How much load a server can take: the SLO, the search for its boundary, and the KV cache's arithmetic."""
