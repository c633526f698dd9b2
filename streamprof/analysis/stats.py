"""Counts, totals and percentiles of durations by key, in bounded memory."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streamprof.analysis.trends import Trends
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, sums
from streamprof.model.events import Event

K = TypeVar("K", bound=Hashable)

# Each doubling of a duration is divided into this many buckets, which puts percentiles within 0.6%.
_STEPS = 64
_BUCKETS = 64 * _STEPS
# "cut_ns" is how much the counted events' whole durations exceed "total_ns".
_SUMS = ("count", "total_ns", "cut_ns")


class Cut(NamedTuple):
    """The parts of some events that lie inside a span."""

    starts: Array
    ends: Array
    """With `starts`, the part of each that lies inside the span."""
    counted: Array
    """Which of them the span counts. Another span counts the rest."""


def cut_to_span(batch: Batch[Event], since: int, until: int) -> tuple[Batch[Event], Cut]:
    """The events that overlap a span, and how it cuts them. It counts those that start in it."""
    batch = batch.where((batch["start_ns"] < until) & ((batch["end_ns"] > since) | (batch["start_ns"] >= since)))
    starts, ends = batch["start_ns"], batch["end_ns"]
    return batch, Cut(np.maximum(starts, since), np.minimum(ends, until), starts >= since)


class Durations(NamedTuple):
    """The statistics of one key's events.

    `total_ns` is their time inside the span. The other durations are of whole events: those that the span counts or,
    if it counts none, those that reach into it.
    """

    events: int
    total_ns: int
    whole_ns: int
    """The sum over the counted events."""
    mean_ns: int
    p50_ns: int
    p90_ns: int
    p99_ns: int
    max_ns: int
    max_at_ns: int
    sums: dict[str, int]


class Stats(Generic[K]):
    """Keeps statistics for up to `limit` keys. Later keys all count under `other`."""

    def __init__(self, limit: int, other: K, sums: Sequence[str] = ()) -> None:
        self._limit = limit
        self._other = other
        self._rows: dict[K, int] = {}
        self._sums = sums
        self._columns = {name: np.zeros(0, np.int64) for name in (*_SUMS, *sums, "max", "max_at", "negated_min")}
        # The histograms, sparse: sorted cells (row * _BUCKETS + bucket) and their counts, then parts yet to be merged.
        self._parts: list[tuple[Array, Array]] = [(np.zeros(0, np.int32), np.zeros(0, np.int64))]
        self._trends = Trends()
        self._uncounted: Stats[int] | None = None
        """By row, the events that reach into the span but that another span counts."""

    def add(
        self,
        codes: Array,
        keys: Sequence[K],
        starts: Array,
        durations: Array,
        *,
        cut: Cut | None = None,
        time_where: Mapping[str, Array] | None = None,
        **sums: Array,
    ) -> None:
        """Adds events.

        Each of `sums` is added up over the counted events. Each of `time_where` is a mask, and adds up the time that
        those events spend inside the span.
        """
        rows = np.array([self._row(key) for key in keys], np.intp).take(codes)
        self._grow()
        spent = durations if cut is None else cut.ends - cut.starts
        np.add.at(self._columns["total_ns"], rows, spent)
        for name, mask in (time_where or {}).items():
            np.add.at(self._columns[name], rows, spent * mask)
        if cut is not None:
            np.add.at(self._columns["cut_ns"], rows, durations * cut.counted - spent)
            if (others := ~cut.counted).any():
                self._uncounted = self._uncounted or Stats(self._limit + 1, -1)
                distinct, places = np.unique(rows[others], return_inverse=True)
                self._uncounted.add(places, distinct.tolist(), starts[others], durations[others])
                rows, starts, durations = rows[cut.counted], starts[cut.counted], durations[cut.counted]
                sums = {name: values[cut.counted] for name, values in sums.items()}
        np.add.at(self._columns["count"], rows, 1)
        for name, values in sums.items():
            np.add.at(self._columns[name], rows, values.astype(np.int64, copy=False))
        self._add_extremes(rows, durations, starts, np.iinfo(np.int64).max - durations)
        self._trends.add(rows, starts, durations)
        buckets = (np.log2(durations + 1.0) * _STEPS).astype(np.int64)
        self._add_cells(*np.unique((rows * _BUCKETS + buckets).astype(np.int32), return_counts=True))

    def update(self, later: "Stats[K]") -> None:
        """Adds the statistics of other events, which no span has cut."""
        if not later._rows:
            return
        rows = np.array([self._row(key) for key in later._rows], np.intp)
        self._grow()
        added = {name: column[: len(rows)] for name, column in later._columns.items()}
        for name in (*_SUMS, *self._sums):
            np.add.at(self._columns[name], rows, added[name])
        self._add_extremes(rows, added["max"], added["max_at"], added["negated_min"])
        self._trends.update(rows, later._trends)
        cells, counts = later._histograms()
        self._add_cells((rows[cells // _BUCKETS] * _BUCKETS + cells % _BUCKETS).astype(np.int32), counts)

    def durations(self) -> dict[K, Durations]:
        """Returns each key's statistics, the greatest total time first."""
        if not self._rows:
            return {}
        columns = {name: column[: len(self._rows)] for name, column in self._columns.items()}
        cells, counts = self._histograms()
        running, before = np.cumsum(counts), np.cumsum(columns["count"]) - columns["count"]
        least = np.minimum(np.iinfo(np.int64).max - columns["negated_min"], columns["max"])

        def percentile(share: float) -> list[int]:
            at = np.searchsorted(running, before + np.ceil(columns["count"] * share))
            values = np.exp2((np.append(cells, np.int64(0))[at] % _BUCKETS + 0.5) / _STEPS) - 1
            numbers: list[int] = np.rint(values).astype(np.int64).clip(least, columns["max"]).tolist()
            return numbers

        p50, p90, p99 = map(percentile, (0.5, 0.9, 0.99))
        count, total, cut, longest, longest_at = (columns[name].tolist() for name in (*_SUMS, "max", "max_at"))
        sums = {name: columns[name].tolist() for name in self._sums}
        durations = {
            key: Durations(
                count[row],
                total[row],
                total[row] + cut[row],
                round((total[row] + cut[row]) / max(count[row], 1)),
                p50[row],
                p90[row],
                p99[row],
                longest[row],
                longest_at[row],
                {name: values[row] for name, values in sums.items()},
            )
            for key, row in self._rows.items()
        }
        uncounted = self._uncounted.durations() if self._uncounted else {}
        for key, row in self._rows.items() if uncounted else ():
            if not count[row] and row in uncounted:
                durations[key] = uncounted[row]._replace(
                    events=0, total_ns=total[row], whole_ns=0, sums=durations[key].sums
                )
        return dict(sorted(durations.items(), key=lambda item: (-item[1].total_ns, str(item[0]))))

    def histogram(self, key: K, bars: int) -> tuple[list[int], list[int]]:
        """The edges of at most this many bars, which widen by a constant factor, and the count in each."""
        cells, counts = self._histograms()
        first, last = np.searchsorted(cells, np.array([0, _BUCKETS]) + self._rows[key] * _BUCKETS)
        if first == last:
            return [], []
        buckets = cells[first:last] % _BUCKETS
        width = int(buckets[-1] - buckets[0]) // bars + 1
        heights = np.bincount((buckets - buckets[0]) // width, counts[first:last])
        edges = np.exp2((buckets[0] + np.arange(len(heights) + 1) * width) / _STEPS) - 1
        return np.ceil(edges).astype(np.int64).tolist(), heights.astype(np.int64).tolist()

    def trend(self, key: K) -> list[int | None]:
        return self._trends.means(self._rows[key])

    def _row(self, key: K) -> int:
        if key not in self._rows and len(self._rows) >= self._limit:
            key = self._other
        return self._rows.setdefault(key, len(self._rows))

    def _grow(self) -> None:
        if (short := len(self._rows) - len(self._columns["count"])) > 0:
            extra = np.zeros(short + len(self._rows) // 2, np.int64)
            self._columns = {name: np.append(column, extra) for name, column in self._columns.items()}

    def _add_extremes(self, rows: Array, durations: Array, starts: Array, negated_durations: Array) -> None:
        np.maximum.at(self._columns["max"], rows, durations)
        np.maximum.at(self._columns["negated_min"], rows, negated_durations)
        longest = np.flatnonzero(durations == self._columns["max"][rows])
        self._columns["max_at"][rows[longest]] = starts[longest]

    def _add_cells(self, cells: Array, counts: Array) -> None:
        self._parts.append((cells, counts))
        if len(self._parts) > 32:
            self._histograms()

    def _histograms(self) -> tuple[Array, Array]:
        if len(self._parts) > 1:
            cells, at = np.unique(np.concatenate([cells for cells, _ in self._parts]), return_inverse=True)
            self._parts = [(cells, sums(at, np.concatenate([counts for _, counts in self._parts]), len(cells)))]
        return self._parts[0]
