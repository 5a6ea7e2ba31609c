"""A real `paceline serve` under hundreds of simulated runners and a storm of webhooks."""
