"""Turns an arm into something to launch: checkouts, the build cache, ready-made engines and weights."""
