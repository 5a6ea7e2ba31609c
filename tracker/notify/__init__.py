"""The outbox, and the ways in which its messages leave: email, and a module for each kind of channel."""
