"""Unions of time intervals."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from streamprof.model.columns import Array

_BLOCK = 8192


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The sorted, disjoint intervals that cover the same time as one or more given in any order."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] > reach[:-1])
    return starts[np.append(0, breaks + 1)], reach[np.append(breaks, len(reach) - 1)]


@dataclass(frozen=True)
class _Block:
    starts: Array
    ends: Array
    total: int

    def covered(self, start: int, end: int) -> int:
        if start <= self.starts[0] and self.ends[-1] <= end:
            return self.total
        return int((self.ends.clip(start, end) - self.starts.clip(start, end)).sum())


class IntervalSet:
    """A union that takes intervals in any order, in bounded memory.

    Past `limit` disjoint intervals the oldest are folded into a sum, up to a time called the horizon. The part of a
    new interval that lies before the horizon is ignored: it may have been counted already.
    """

    def __init__(self, limit: int = 2_000_000) -> None:
        self.first: int | None = None
        self.last: int | None = None
        self.horizon: int | None = None
        self._limit = limit
        self._blocks: list[_Block] = []
        self._folded = 0

    @property
    def total(self) -> int:
        return self._folded + sum(block.total for block in self._blocks)

    def add(self, starts: Array, ends: Array) -> None:
        if self.horizon is not None:
            starts, ends = np.maximum(starts, self.horizon), np.maximum(ends, self.horizon)
        if not len(starts):
            return
        first, last = int(starts.min()), int(ends.max())
        self.first = first if self.first is None else min(self.first, first)
        self.last = last if self.last is None else max(self.last, last)

        # The block before those that it touches is merged too, which keeps blocks from being tiny.
        low, high = self._touching(first, last)
        low = max(low - 1, 0)
        old = self._blocks[low:high]
        starts, ends = union(
            np.concatenate([*(block.starts for block in old), starts]),
            np.concatenate([*(block.ends for block in old), ends]),
        )
        pieces = ((starts[at : at + _BLOCK], ends[at : at + _BLOCK]) for at in range(0, len(starts), _BLOCK))
        self._blocks[low:high] = [_Block(s.copy(), e.copy(), int((e - s).sum())) for s, e in pieces]

        held = sum(len(block.starts) for block in self._blocks)
        while held > self._limit and len(self._blocks) > 1:
            oldest = self._blocks.pop(0)
            held -= len(oldest.starts)
            self._folded += oldest.total
            self.horizon = int(oldest.ends[-1])

    def covered(self, start: int, end: int) -> int:
        """How much of a span that begins at or after the horizon is in the union."""
        low, high = self._touching(start, end)
        return sum(block.covered(start, end) for block in self._blocks[low:high])

    def _touching(self, start: int, end: int) -> tuple[int, int]:
        return (
            bisect_left(self._blocks, start, key=lambda block: block.ends[-1]),
            bisect_right(self._blocks, end, key=lambda block: block.starts[0]),
        )
