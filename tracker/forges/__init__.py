"""Forges: their webhooks, and on GitHub the commit statuses and the pull requests."""
