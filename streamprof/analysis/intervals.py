"""Unions of time intervals."""

import copy
from bisect import bisect_left, bisect_right
from itertools import pairwise

import numpy as np

from streamprof.model.columns import Array

# The latest intervals, which change often, are in a block of about this many. Earlier ones may be in larger blocks.
_BLOCK = 8192
_TIMES_LARGER = 8
_GAPS_IN_OUTLINE = 8
_OUTLINE_POINTS = 8192


def union(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The sorted, disjoint intervals that cover the same time as those given in any order."""
    if (starts[1:] > ends[:-1]).all():
        return starts, ends
    order = np.argsort(starts, kind="stable")
    starts, latest_end = starts[order], np.maximum.accumulate(ends[order])
    breaks = np.flatnonzero(starts[1:] > latest_end[:-1])
    return starts[np.append(0, breaks + 1)], latest_end[np.append(breaks, len(latest_end) - 1)]


class _Block:
    def __init__(self, starts: Array, ends: Array) -> None:
        self.first, self.last, self.count = int(starts[0]), int(ends[-1]), len(starts)
        # A busy GPU's blocks last under four seconds, and so take half the memory.
        dtype = np.uint32 if self.last - self.first < 1 << 32 else np.int64
        self._offsets = (starts - self.first).astype(dtype)
        self._running = np.cumsum(ends - starts).astype(dtype)
        self.total = int(self._running[-1])

    @property
    def starts(self) -> Array:
        return self._offsets.astype(np.int64) + self.first

    @property
    def ends(self) -> Array:
        ends: Array = self.starts + np.diff(self._running.astype(np.int64), prepend=0)
        return ends

    def covered_before(self, times: Array) -> Array:
        """The times must be from `first` to `last`."""
        offsets = times - self.first
        row = np.searchsorted(self._offsets, offsets.astype(self._offsets.dtype), "right") - 1
        earlier = np.where(row > 0, self._running[row - 1], 0)
        covered: Array = np.minimum(earlier + (offsets - self._offsets[row]), self._running[row])
        return covered

    def outline(self) -> Array:
        """Returns the few times that best approximate it: some at even steps, and the ends of its longest gaps."""
        starts, ends = self.starts, self.ends
        steps = starts[::_BLOCK]
        lengths, kept = starts[1:] - ends[:-1], _GAPS_IN_OUTLINE * len(steps)
        gaps = np.argpartition(lengths, -kept)[-kept:] if len(lengths) > kept else np.arange(len(lengths))
        return np.unique(np.concatenate([steps, [self.last], ends[gaps], starts[gaps + 1]]))


class IntervalSet:
    """A union that takes intervals in any order, in bounded memory.

    Past `limit` disjoint intervals the oldest are reduced to a running total at a few times (the outline), up to a
    time called the horizon. The part of a new interval before the horizon is ignored, as it may have been counted.
    """

    def __init__(self, limit: int = 1_000_000) -> None:
        self.first: int | None = None
        self.last: int | None = None
        self.horizon: int | None = None
        self._limit = limit
        self._blocks: list[_Block] = []
        self._folded = 0
        self._outline = np.zeros((2, 0), np.int64)
        """Times before the horizon, and how much of the union lies before each."""

    @property
    def total(self) -> int:
        return self._folded + sum(block.total for block in self._blocks)

    def add(self, starts: Array, ends: Array) -> None:
        if not len(starts):
            return
        if self.horizon is not None and starts.min() < self.horizon:
            starts, ends = np.maximum(starts, self.horizon), np.maximum(ends, self.horizon)
        starts, ends = union(starts, ends)
        first, last = int(starts[0]), int(ends[-1])
        self.first = first if self.first is None else min(self.first, first)
        self.last = last if self.last is None else max(self.last, last)

        # If it touches no block it joins the one before, which keeps blocks from being tiny.
        low, high = self._touching(first, last)
        low = max(low - (low == high), 0)
        if old := self._blocks[low:high]:
            beyond = np.searchsorted(starts, old[-1].last, "right")
            merged_starts, merged_ends = union(
                np.concatenate([*(block.starts for block in old), starts[:beyond]]),
                np.concatenate([*(block.ends for block in old), ends[:beyond]]),
            )
            starts, ends = np.append(merged_starts, starts[beyond:]), np.append(merged_ends, ends[beyond:])
        latest = max(len(starts) // _BLOCK - 1, 0) * _BLOCK
        cuts = [*range(0, latest, _BLOCK * _TIMES_LARGER), latest, len(starts)]
        self._blocks[low:high] = [_Block(starts[cut:until], ends[cut:until]) for cut, until in pairwise(cuts)]

        held = sum(block.count for block in self._blocks)
        while held > self._limit and len(self._blocks) > 1:
            oldest = self._blocks.pop(0)
            held -= oldest.count
            self._fold(oldest)

    def reduce_after(self, earlier: "IntervalSet") -> None:
        """Becomes one interval, as long as the time that it adds to a set whose intervals all start before its own.

        The interval ends where its last did. So it still overlaps rightly with any intervals that start later.
        """
        if self.first is not None and self.last is not None:
            since = min(max(self.first, earlier.last or 0), self.last)
            total = self.covered(np.array([since, self.last]))
            self.horizon, self._folded, self._blocks = None, 0, [_Block(self.last - total, np.array([self.last]))]

    def update(self, later: "IntervalSet") -> None:
        """Adds a set that has been reduced after this one."""
        if later.first is not None:
            self.add(later._blocks[0].starts, later._blocks[0].ends)
            self.first = min(self.first or later.first, later.first)

    def copy(self) -> "IntervalSet":
        other = copy.copy(self)
        other._blocks = list(self._blocks)
        return other

    def covered(self, edges: Array) -> Array:
        """How much of the union lies between each two of some ascending times. Before the horizon, roughly."""
        before = np.full(len(edges), self._folded)
        if self.horizon is not None:
            times, totals = self._outline
            before = np.interp(edges - times[0], times - times[0], totals).round().astype(np.int64)
        for block in self._blocks:
            low, high = np.searchsorted(edges, [block.first, block.last]).tolist()
            if low < high:
                before[low:high] += block.covered_before(edges[low:high])
            before[high:] += block.total
        return np.diff(before)

    def _fold(self, block: _Block) -> None:
        times = block.outline()
        outline = np.hstack([self._outline, [times, self._folded + block.covered_before(times)]])
        if (points := outline.shape[1]) > _OUTLINE_POINTS:
            outline = np.hstack([outline[:, : points // 2 : 2], outline[:, points // 2 :]])
        self._outline = outline
        self._folded += block.total
        self.horizon = block.last

    def _touching(self, start: int, end: int) -> tuple[int, int]:
        return (
            bisect_left(self._blocks, start, key=lambda block: block.last),
            bisect_right(self._blocks, end, key=lambda block: block.first),
        )
