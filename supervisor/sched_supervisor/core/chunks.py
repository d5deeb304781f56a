"""A chunk of long work is bounded in bytes as well as in rows."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate


def fitting(sizes: Iterable[int], most_bytes: int) -> int:
    """How many of these go in one chunk. The one that fills it is among them, so the first always is."""
    totals = list(accumulate(sizes))
    return min(bisect_left(totals, most_bytes) + 1, len(totals))
