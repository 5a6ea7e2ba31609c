"""What to send: synthetic prompts, data sets and tokenizers, made into a seeded plan of requests."""
