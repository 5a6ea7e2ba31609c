"""What makes a runner dedicated: its share of the machine, the locks on that share, and the guard."""
