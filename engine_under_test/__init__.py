"""One adapter for each engine, and `reference`, a small PyTorch engine."""
