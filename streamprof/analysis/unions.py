"""The time that many keys' intervals cover, with overlaps counted once."""

from collections import Counter

import numpy as np

from streamprof.analysis.intervals import union
from streamprof.model.columns import Array, sums

_LABEL_BITS = 14
ANY_LABEL = (1 << _LABEL_BITS) - 1
_MAX_INTERVALS = 131_072


class ThreadUnions:
    """For each label, the time in which a thread was inside at least one interval with it, summed over threads.

    Labels are numbers below `ANY_LABEL`, which stands for all of them. Intervals may come in any order. To bound
    memory, close neighbours are moved together, which keeps the totals. Only a later interval that starts or ends
    among those is then counted inexactly.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array, Array]] = []
        """Keys, which hold a thread and a label; starts; and ends."""
        self._held = 0
        self._dropped = Counter[int]()

    def add(self, pids: Array, tids: Array, labels: Array, starts: Array, ends: Array) -> None:
        threads = (pids.astype(np.int64) << 26 ^ tids) << _LABEL_BITS
        # Sorting small numbers is quick, and leaves `_merged` only runs to merge.
        order = np.argsort(labels.astype(np.uint16), kind="stable")
        self._parts.append(((threads | labels)[order], starts[order], ends[order]))
        if (threads == threads[0]).all():
            starts, ends = union(starts, ends)
        self._parts.append((threads[: len(starts)] | ANY_LABEL, starts, ends))
        self._held += len(order) + len(starts)
        if self._held > _MAX_INTERVALS:
            self._shrink()

    def totals(self) -> Counter[int]:
        return self._dropped + _by_label(*self._merged()) if self._parts else Counter()

    def _merged(self) -> tuple[Array, Array, Array]:
        """Disjoint intervals, by key and then by time."""
        if len(self._parts) > 1:
            keys, starts, ends = map(np.concatenate, zip(*self._parts, strict=True))
            order = np.argsort(keys, kind="stable")
            # Starts and ends can be sorted apart: a union has a gap wherever the nth end is before the next start.
            keys = keys[order]
            starts, ends = _sorted_within(keys, starts[order]), _sorted_within(keys, ends[order])
            breaks = np.flatnonzero((keys[1:] != keys[:-1]) | (starts[1:] > ends[:-1]))
            firsts = np.append(0, breaks + 1)
            self._keep(keys[firsts], starts[firsts], ends[np.append(breaks, -1)])
        return self._parts[0]

    def _shrink(self) -> None:
        keys, starts, ends = self._merged()
        if len(keys) <= (target := _MAX_INTERVALS // 4):
            return
        gaps = np.where(keys[1:] == keys[:-1], starts[1:] - ends[:-1], np.iinfo(np.int64).max)
        is_first = np.append(True, keys[1:] != keys[:-1])
        is_first[np.argpartition(gaps, -target)[-target:] + 1] = True
        firsts = np.flatnonzero(is_first)
        keys, starts, ends = keys[firsts], starts[firsts], starts[firsts] + np.add.reduceat(ends - starts, firsts)
        # With endless threads, each key has one interval. The oldest are counted and forgotten.
        if len(keys) > 2 * target:
            old = ends <= np.partition(ends, -target)[-target]
            self._dropped += _by_label(keys[old], starts[old], ends[old])
            keys, starts, ends = keys[~old], starts[~old], ends[~old]
        self._keep(keys, starts, ends)

    def _keep(self, keys: Array, starts: Array, ends: Array) -> None:
        self._parts, self._held = [(keys, starts, ends)], len(keys)


def _sorted_within(keys: Array, times: Array) -> Array:
    """The times in order for each key. The keys must be in order."""
    same_key = keys[1:] == keys[:-1]
    if not ((times[1:] < times[:-1]) & same_key).any():
        return times
    groups, length = np.append(0, np.cumsum(~same_key)), int(np.ptp(times)) + 1
    if (int(groups[-1]) + 1) * length > np.iinfo(np.int64).max:
        return times[np.lexsort((times, keys))]
    # With each key's times moved past those of the key before, one plain sort does, which is several times as quick.
    shifts = groups * length - times.min()
    ordered: Array = np.sort(times + shifts) - shifts
    return ordered


def _by_label(keys: Array, starts: Array, ends: Array) -> Counter[int]:
    totals = sums(keys & ANY_LABEL, ends - starts, ANY_LABEL + 1)
    used = np.flatnonzero(totals)
    return Counter(dict(zip(used.tolist(), totals[used].tolist(), strict=True)))
