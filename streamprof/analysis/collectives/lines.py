"""How long each process spent at each line of Python, on the host and in the kernels that the line launched."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from streamprof.model.columns import distinct_rows, sums

GPU = "gpu"
"""The reason of a line's kernels. A line's other reasons are those of host samples."""

_MAX_LINES = 16_384
_MAX_ROWS = 100_000
_MAX_FOLDED = 256


class Line(NamedTuple):
    site: str
    reason: str


Spans = Mapping[int, tuple[int, int]]
Profiles = defaultdict[int, Counter[Line]]


class Lines:
    """Recent times are kept with their spans, so that they can be cut to the part of a run that turns out to matter."""

    def __init__(self) -> None:
        self._numbers: dict[Line, int] = {}
        self._rows: list[tuple[int, int, int, int, int]] = []
        self._table = np.zeros((0, 5), np.int64)
        self._folded: Profiles = defaultdict(Counter)

    @property
    def is_full(self) -> bool:
        return len(self._rows) + len(self._table) > _MAX_ROWS

    def add(self, pid: int, line: Line, start: int, end: int, total_ns: int) -> None:
        """Adds time that is taken to be spread evenly over a span."""
        if line.site and (line in self._numbers or len(self._numbers) < _MAX_LINES):
            self._rows.append((pid, self._numbers.setdefault(line, len(self._numbers)), start, end, total_ns))

    def update(self, other: "Lines") -> None:
        """Adds lines that have not been folded, as one row for each of their pids and lines."""
        if len(table := other._merged()):
            codes, keys = distinct_rows([table[:, 0], table[:, 1]])
            totals, (starts, ends) = sums(codes, table[:, 4], len(keys)), np.full((2, len(keys)), [[2**62], [0]])
            np.minimum.at(starts, codes, table[:, 2])
            np.maximum.at(ends, codes, table[:, 3])
            lines = list(other._numbers)
            for (pid, number), *times in zip(keys, starts.tolist(), ends.tolist(), totals.tolist(), strict=True):
                self.add(pid, lines[number], *times)

    def profiles(self, spans: Spans) -> Profiles:
        """Returns each pid's time at each line, within that pid's span."""
        profiles = self._within(self._merged(), spans)
        for pid in spans:
            profiles[pid].update(self._folded.get(pid, ()))
        return profiles

    def fold(self, spans: Spans) -> None:
        """Reduces the older half to totals."""
        older, self._table = np.array_split(self._merged(), 2)
        for pid, profile in self._within(older, spans).items():
            self._folded[pid] = Counter(dict((self._folded[pid] + profile).most_common(_MAX_FOLDED)))

    def take(self, pids: Iterable[int], until: int) -> Profiles:
        """Removes and returns what these pids began before a time."""
        table, pids = self._merged(), list(pids)
        taken = np.isin(table[:, 0], pids) & (table[:, 2] < until)
        self._table = table[~taken][-_MAX_ROWS:]
        return self._within(table[taken], dict.fromkeys(pids, (0, 2**62)))

    def _merged(self) -> np.ndarray:
        if self._rows:
            self._table, self._rows = np.vstack([self._table, self._rows]), []
        return self._table

    def _within(self, table: np.ndarray, spans: Spans) -> Profiles:
        profiles: Profiles = defaultdict(Counter)
        if len(table):
            pids, numbers, starts, ends, totals = table.T
            codes, keys = distinct_rows([pids, numbers])
            since, until = np.array([spans.get(pid, (0, 0)) for pid, _ in keys])[codes].T
            shares = (np.minimum(ends, until) - np.maximum(starts, since)).clip(0) / np.maximum(ends - starts, 1)
            lines = list(self._numbers)
            for (pid, number), total in zip(keys, np.bincount(codes, totals * shares).tolist(), strict=True):
                if total >= 1:
                    profiles[pid][lines[number]] = round(total)
        return profiles
