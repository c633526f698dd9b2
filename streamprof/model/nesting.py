"""Which of a thread's intervals is innermost at a time."""

import numpy as np

from streamprof.model.columns import Array


class Nesting:
    """Of the intervals that hold a time, the innermost is the one that started last. They need not nest properly."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self._order = np.arange(len(starts)) if (starts[1:] > starts[:-1]).all() else np.lexsort((-ends, starts))
        self._starts = starts[self._order]
        # A sentinel at index -1 contains every time, and stands for "no interval".
        self._ends = np.append(ends[self._order], np.iinfo(np.int64).max)
        self._rows = np.append(self._order, -1)
        # For each interval, the nearest before it that ends no sooner. Following links doubles the distance each round.
        self._outer = np.append(np.arange(-1, len(starts) - 1), -1)
        looking = np.arange(len(starts))
        # Calls follow one another, so no interval has an outer one.
        self._is_flat = bool((self._ends[1:] > self._ends[:-1]).all())
        if self._is_flat:
            self._outer[:], looking = -1, looking[:0]
        while len(looking := looking[self._ends[self._outer[looking]] < self._ends[looking]]):
            self._outer[looking] = self._outer[self._outer[looking]]

    def at(self, times: Array) -> Array:
        """For each time, the row of the innermost interval with start <= time < end, or -1."""
        return self.among_first(np.searchsorted(self._starts, times, "right"), times)

    def among_first(self, started: Array, times: Array) -> Array:
        """Works as `at` does, given how many of the intervals have started by each time."""
        found = started - 1
        if self._is_flat:
            rows: Array = (self._rows.take(found) + 1) * (self._ends.take(found) > times) - 1
            return rows
        looking = np.flatnonzero(self._ends.take(found) <= times)
        while len(looking):
            found[looking] = outer = self._outer.take(found.take(looking))
            looking = looking[self._ends.take(outer) <= times.take(looking)]
        return self._rows.take(found)

    def parents(self) -> Array:
        """For each row, the row of the innermost other interval that holds it whole, or -1."""
        parents = np.empty(len(self._order), np.int64)
        parents[self._order] = self._rows[self._outer[:-1]]
        return parents

    def depths(self) -> Array:
        """For each row, how many ancestors it has."""
        above = np.append(self.parents(), -1)
        depths = (above >= 0).astype(np.int64)
        while (above >= 0).any():
            depths, above = depths + depths[above], above[above]
        return depths[:-1]
