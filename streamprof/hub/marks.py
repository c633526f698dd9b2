"""Events reduced to what a timeline draws: for each lane and slice of time, the longest one and a count."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamprof.model.batch import Batch
from streamprof.model.columns import Array, compact, intern
from streamprof.model.events import Event, GpuWork


class Lane(NamedTuple):
    """A stream of a GPU, or a thread, whose `device` is -1."""

    pid: int
    device: int
    id: int


class Label(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True)
class Marks:
    """Each row stands for one or more events of a lane. `label` is that of the longest."""

    lanes: Sequence[Lane]
    labels: Sequence[Label]
    lane: Array
    label: Array
    start: Array
    end: Array
    # Left out while every row is one event, which is how history holds them.
    merged: tuple[Array, Array, Array] | None = None

    @staticmethod
    def of(batch: Batch[Event]) -> "Marks":
        """One row for each timed event, of GPU work or of a thread."""
        timed = batch.timed
        on_gpu = issubclass(batch.type, GpuWork)
        keys = (batch["pid"], batch["device"], batch["stream"]) if on_gpu else (batch["pid"], -1, batch["tid"])
        lane, lanes = _distinct_rows([np.broadcast_to(key, len(batch))[timed] for key in keys])
        codes, names = batch.texts("name")
        labels = [Label(batch.kind, name) for name in names]
        return Marks(lanes, labels, lane, codes[timed], batch["start_ns"][timed], batch["end_ns"][timed])

    @staticmethod
    def concat(parts: Sequence["Marks"]) -> "Marks":
        lanes: dict[Lane, int] = {}
        labels: dict[Label, int] = {}
        lane = np.concatenate([intern(lanes, part.lanes)[part.lane] for part in parts])
        label = np.concatenate([intern(labels, part.labels)[part.label] for part in parts])
        start, end = (np.concatenate([part.start for part in parts]), np.concatenate([part.end for part in parts]))
        merged = None
        if any(part.merged for part in parts):
            count, total, longest = map(np.concatenate, zip(*(part.measures for part in parts), strict=True))
            merged = count, total, longest
        return Marks(list(lanes), list(labels), lane, label, start, end, merged)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def measures(self) -> tuple[Array, Array, Array]:
        """For each row: how many events, their summed duration and the longest duration."""
        if self.merged:
            return self.merged
        durations = self.end - self.start
        return np.ones(len(self), np.int64), durations, durations

    @property
    def nbytes(self) -> int:
        arrays = (self.lane, self.label, self.start, self.end, *(self.merged or ()))
        return sum(array.nbytes for array in arrays) + sum(len(label.name) + 100 for label in self.labels)

    def within(self, start: int, end: int) -> "Marks":
        rows = np.flatnonzero((self.end >= start) & (self.start <= end))
        (lane, lanes), (label, labels) = (compact(self.lane[rows], self.lanes), compact(self.label[rows], self.labels))
        count, total, longest = (measure[rows] for measure in self.measures)
        return Marks(lanes, labels, lane, label, self.start[rows], self.end[rows], (count, total, longest))

    def reduced(self, level: int) -> "Marks":
        """One row, in order of lane and time, for all of a lane that start in the same 2**level nanoseconds.

        Slices are counted from the epoch, so a scrolling view does not shimmer, and reducing again is harmless.
        """
        if not len(self):
            return self
        order = np.lexsort((self.start, self.lane))
        lane, start = self.lane[order], self.start[order]
        count, total, longest = (measure[order] for measure in self.measures)
        slices = start >> level
        is_first = np.append(True, (lane[1:] != lane[:-1]) | (slices[1:] != slices[:-1]))
        firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        best = np.maximum.reduceat(longest, firsts)
        winners = np.flatnonzero(longest == best[group])
        winners = winners[np.searchsorted(winners, firsts)]
        merged = np.add.reduceat(count, firsts), np.add.reduceat(total, firsts), best
        end = np.maximum.reduceat(self.end[order], firsts)
        return Marks(self.lanes, self.labels, lane[firsts], self.label[order[winners]], start[firsts], end, merged)


def _distinct_rows(columns: Sequence[Array]) -> tuple[Array, list[Lane]]:
    """Each row's lane, as a code, and the lanes. Rows come in long runs, so only the first of each run is looked at."""
    if not len(columns[0]):
        return np.zeros(0, np.int32), []
    changes = np.append(True, np.logical_or.reduce([column[1:] != column[:-1] for column in columns]))
    table: dict[tuple[int, ...], int] = {}
    codes = intern(table, zip(*(column[changes].tolist() for column in columns), strict=True))
    return codes[np.cumsum(changes) - 1], [Lane(*key) for key in table]
