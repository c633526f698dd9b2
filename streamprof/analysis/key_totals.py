"""Sums by key, kept as arrays."""

from collections.abc import Iterator

import numpy as np

from streamprof.model.columns import Array


class KeyTotals:
    """For each key that has been seen, a count and the sums of some more columns."""

    def __init__(self, columns: int) -> None:
        self._keys = np.zeros(0, np.intp)
        self._totals = np.zeros((1 + columns, 0), np.int64)

    def add(self, keys: Array, *columns: Array, counted: Array | None = None) -> None:
        """`counted` is a mask of the rows that add to the counts. By default all do."""
        keys = keys.astype(np.intp)
        counts = np.bincount(keys)
        totals = np.zeros((1 + len(columns), len(counts)), np.int64)
        totals[0] = counts if counted is None else np.bincount(keys[counted], minlength=len(counts))
        for total, column in zip(totals[1:], columns, strict=True):
            np.add.at(total, keys, column)
        used = np.flatnonzero(counts)
        self._merge(used, totals[:, used])

    def update(self, other: "KeyTotals") -> None:
        self._merge(other._keys, other._totals)

    def items(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        return zip(self._keys.tolist(), zip(*self._totals.tolist(), strict=True), strict=True)

    def _merge(self, keys: Array, totals: Array) -> None:
        at = np.searchsorted(self._keys, keys)
        if len(new := np.flatnonzero(np.append(self._keys, -1)[at] != keys)):
            self._keys, self._totals = np.insert(self._keys, at[new], keys[new]), np.insert(self._totals, at[new], 0, 1)
            at = np.searchsorted(self._keys, keys)
        for own, added in zip(self._totals, totals, strict=True):
            own[at] += added
