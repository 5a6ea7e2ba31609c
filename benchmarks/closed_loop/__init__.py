"""The tracker's decision code against a simulated project whose culprits are known."""
