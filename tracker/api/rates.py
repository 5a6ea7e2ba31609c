"""How fast each client may ask."""

from collections.abc import Hashable

BURST_S = 10
MOST_CLIENTS = 20_000


class Rates:
    """Each request adds its cost, in seconds, to its client's debt, which time pays off."""

    def __init__(self) -> None:
        self.paid_at: dict[Hashable, float] = {}

    def wait_s(self, client: Hashable, now: float) -> float:
        """Until this client may ask again. 0 if it may now."""
        return max(0, self.paid_at.get(client, now) - now - BURST_S)

    def charge(self, client: Hashable, cost_s: float, now: float) -> None:
        self.paid_at[client] = max(now, self.paid_at.pop(client, now)) + cost_s
        if len(self.paid_at) > MOST_CLIENTS:
            del self.paid_at[next(iter(self.paid_at))]
