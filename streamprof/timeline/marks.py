"""Events reduced to what a timeline draws: for each lane and slice of time, the longest one and a count."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from streamprof.model.batch import Batch
from streamprof.model.columns import Array, compact, distinct_rows, intern, looked_up
from streamprof.model.events import Event, HostSample, Trait, kinds_with

STREAM, RANGES, CALLS, PYTHON = range(4)
DRAWN_TRAITS = Trait.GPU_WORK | Trait.THREAD_LANE

# A kind that names another lane gets its own, after these three.
_LANE_NAMES = dict.fromkeys(["ranges", "calls", "python", *(kind.lane for kind in kinds_with(Trait.THREAD_LANE))])
_THREAD_LANES = {name: sort for sort, name in enumerate(_LANE_NAMES, RANGES)}
_MAX_DEPTH = 11


class Lane(NamedTuple):
    """A GPU's stream (device, stream), a thread's ranges at one depth (tid, depth), its calls (tid, 0), or its
    host samples (tid, worker).
    """

    pid: int
    sort: int
    major: int
    minor: int


class Label(msgspec.Struct, frozen=True, gc=False):
    """A mark's kind and name. The garbage collector ignores these, because visiting a million stops every thread."""

    kind: str
    name: str
    """For a host sample it is the site, if there is one."""
    reason: str = ""


# Leaves share the labels that recur. sys.intern would leak: before Python 3.12.7, 3.12 never frees what it interns.
_shared_label = lru_cache(maxsize=8192)(Label)


def lane_columns(batch: Batch[Event]) -> list[Array]:
    """Returns a column for each field of `Lane`. The batch's kind must have one of `DRAWN_TRAITS`."""
    if batch.has(Trait.GPU_WORK):
        columns = [STREAM, batch["device"], batch["stream"]]
    elif batch.type is HostSample:
        columns = [PYTHON, batch["tid"], batch["worker"]]
    elif "depth" in batch.columns:
        columns = [_THREAD_LANES[batch.type.lane], batch["tid"], np.minimum(batch["depth"], _MAX_DEPTH)]
    else:
        columns = [_THREAD_LANES[batch.type.lane], batch["tid"], 0]
    return [np.broadcast_to(np.asarray(column), len(batch)) for column in (batch["pid"], *columns)]


def shown_reason(reason: str, *, in_worker: bool) -> str:
    """A worker that is in a DataLoader's code is doing its work, and not waiting for it."""
    return "loading data" if in_worker and reason == "dataloader" else reason


def _labels(batch: Batch[Event]) -> tuple[Array, list[Label]]:
    """Returns each event's position in a list of labels, and that list."""
    names = batch.texts("name")
    if batch.type is not HostSample:
        return names.codes, [_shared_label(batch.kind, name) for name in names.values]
    sites, reasons = batch.texts("site"), batch.texts("reason")
    codes, rows = distinct_rows([sites.codes, names.codes, reasons.codes, (batch["worker"] >= 0).astype(np.int64)])
    table: dict[Label, int] = {}
    labels = (
        _shared_label(
            batch.kind,
            sites.values[site] or names.values[name],
            shown_reason(reasons.values[reason], in_worker=bool(in_worker)),
        )
        for site, name, reason, in_worker in rows
    )
    return looked_up(intern(table, labels), codes), list(table)


@dataclass(frozen=True)
class Marks:
    """Each row represents `count` events of a lane, whose durations sum to `total`. `label` is the longest one's."""

    lanes: Sequence[Lane]
    labels: Sequence[Label]
    lane: Array
    label: Array
    start: Array
    end: Array
    count: Array
    total: Array
    longest: Array

    @staticmethod
    def single(
        lanes: Sequence[Lane], labels: Sequence[Label], lane: Array, label: Array, start: Array, end: Array
    ) -> "Marks":
        """Returns one row for each event."""
        return Marks(lanes, labels, lane, label, start, end, np.ones(len(start), np.int64), end - start, end - start)

    @staticmethod
    def of(batch: Batch[Event]) -> "Marks":
        """Returns one row for each event. The batch must be timed, and its kind must have one of `DRAWN_TRAITS`."""
        lane, lanes = distinct_rows(lane_columns(batch))
        codes, labels = _labels(batch)
        return Marks.single([Lane(*row) for row in lanes], labels, lane, codes, batch["start_ns"], batch["end_ns"])

    @staticmethod
    def concat(parts: Sequence["Marks"]) -> "Marks":
        if len(parts) == 1:
            return parts[0]
        lanes: dict[Lane, int] = {}
        labels: dict[Label, int] = {}
        lane = np.concatenate([looked_up(intern(lanes, part.lanes), part.lane) for part in parts])
        label = np.concatenate([looked_up(intern(labels, part.labels), part.label) for part in parts])
        measures = map(np.concatenate, zip(*(part._measures for part in parts), strict=True))
        return Marks(list(lanes), list(labels), lane, label, *measures)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def _measures(self) -> tuple[Array, ...]:
        return self.start, self.end, self.count, self.total, self.longest

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.lane, self.label, *self._measures)) + table_bytes(self.labels)

    def select(self, rows: Array) -> "Marks":
        (lane, lanes), (label, labels) = compact(self.lane[rows], self.lanes), compact(self.label[rows], self.labels)
        return Marks(lanes, labels, lane, label, *(measure.take(rows) for measure in self._measures))

    def within(self, start: int, end: int) -> "Marks":
        return self.select(np.flatnonzero((self.end >= start) & (self.start <= end)))

    def in_order(self) -> "Marks":
        """Returns the rows sorted by lane and then by start. A stable sort is fast on events that are nearly sorted."""
        by_time = np.argsort(self.start, kind="stable")
        lanes = self.lane.astype(np.min_scalar_type(len(self.lanes))).take(by_time)
        rows = by_time.take(np.argsort(lanes, kind="stable"))
        return Marks(
            self.lanes, self.labels, *(column.take(rows) for column in (self.lane, self.label, *self._measures))
        )

    def reduced(self, level: int) -> "Marks":
        """Merges the rows of a lane that start in the same slice of 2**level nanoseconds. They must be sorted.

        Slices are counted from the epoch, so a scrolling view does not flicker, and reducing twice changes nothing.
        """
        slices = self.start >> level
        is_first = np.append(True, (self.lane[1:] != self.lane[:-1]) | (slices[1:] != slices[:-1]))
        if is_first.all():
            return self
        firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        longest = np.maximum.reduceat(self.longest, firsts)
        winners = np.flatnonzero(self.longest == longest[group])
        label, labels = compact(self.label[winners[np.searchsorted(winners, firsts)]], self.labels)
        end, count, total = (
            np.maximum.reduceat(self.end, firsts),
            *(np.add.reduceat(m, firsts) for m in (self.count, self.total)),
        )
        return Marks(self.lanes, labels, self.lane[firsts], label, self.start[firsts], end, count, total, longest)


def table_bytes(labels: Collection[Label]) -> int:
    """Estimates the labels' memory, as if nothing else shared them."""
    return sum(len(label.name) + 120 for label in labels)
