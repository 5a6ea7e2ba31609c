"""The service: API and webhooks, git history, scheduling, regressions and notifications."""
