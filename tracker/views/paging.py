"""Lists come a page at a time, by key, so that new rows never shift a page."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from pydantic import BaseModel

Item = TypeVar("Item")
PAGE = 100


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: int | None
    """Pass it as `cursor` for the next page."""


def page(found: Sequence[Item], limit: int, key: Callable[[Item], int]) -> Page[Item]:
    """`found` holds one more than `limit` if there is a next page."""
    return Page(items=list(found[:limit]), next=key(found[limit]) if len(found) > limit else None)
