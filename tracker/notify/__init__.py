"""The outbox, and the channels through which its messages leave."""
