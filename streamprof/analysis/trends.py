"""How mean durations move over a run, in a fixed number of slices of time."""

import numpy as np

from streamprof.model.columns import Array

_SLICES = 48
_MAX_ROWS = 4096


class Trends:
    """Slices are a power of two long, and double as the run outgrows them."""

    def __init__(self) -> None:
        self._shift = 0
        self._extent: tuple[int, int] | None = None
        self._counts = self._totals = np.zeros((0, _SLICES), np.int64)

    def add(self, rows: Array, starts: Array, durations: Array) -> None:
        if len(rows):
            self._add(rows, starts, 1, durations, (int(starts.min()), int(starts.max())))

    def update(self, rows: Array, other: "Trends") -> None:
        """`rows` has the row here of each of the other's rows."""
        if other._extent:
            theirs, slices = np.nonzero(other._counts)
            starts = (slices + (other._extent[0] >> other._shift)) << other._shift
            cells = other._counts[theirs, slices], other._totals[theirs, slices]
            self._add(rows[theirs], starts, *cells, other._extent)

    def means(self, row: int) -> list[int | None]:
        if self._extent is None or row >= len(self._counts):
            return []
        used = (self._extent[1] >> self._shift) - (self._extent[0] >> self._shift) + 1
        pairs = zip(self._totals[row, :used].tolist(), self._counts[row, :used].tolist(), strict=True)
        return [total // count if count else None for total, count in pairs]

    def _add(self, rows: Array, starts: Array, counts: Array | int, totals: Array, extent: tuple[int, int]) -> None:
        if rows.max() >= _MAX_ROWS:
            kept = rows < _MAX_ROWS
            rows, starts, counts, totals = (one[kept] for one in np.broadcast_arrays(rows, starts, counts, totals))
        first = self._grow(int(rows.max(initial=-1)) + 1, *extent)
        cells = rows * _SLICES + (starts >> self._shift) - (first >> self._shift)
        np.add.at(self._counts.reshape(-1), cells, counts)
        np.add.at(self._totals.reshape(-1), cells, totals)

    def _grow(self, rows: int, first: int, last: int) -> int:
        old_first, old_last = self._extent or (first, last)
        first, last = self._extent = min(first, old_first), max(last, old_last)
        old_shift = self._shift
        while (last >> self._shift) - (first >> self._shift) >= _SLICES:
            self._shift += 1
        moves = ((np.arange(_SLICES) + (old_first >> old_shift)) >> self._shift - old_shift) - (first >> self._shift)
        if rows > len(self._counts) or (moves != np.arange(_SLICES)).any():
            self._counts, self._totals = (_moved(old, rows, moves) for old in (self._counts, self._totals))
        return first


def _moved(old: Array, rows: int, moves: Array) -> Array:
    new = np.zeros((max(rows, len(old)), _SLICES), np.int64)
    np.add.at(new[: len(old)].T, np.minimum(moves, _SLICES - 1), old.T)
    return new
