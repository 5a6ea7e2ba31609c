"""What to measure next, who holds it, and what came back."""
