"""The HTTP surface: the API, the webhooks and git for runners."""
