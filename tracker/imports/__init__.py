"""Results that were measured elsewhere: gathered into a batch, given their commits, and stored."""
