"""Totals for each slice of a run's time, so that a long span can be analysed without most of its events.

An event belongs to the slice in which it starts. GPU work, calls, host samples and collectives, which are nearly all
the events, are reduced to totals. The others are kept whole. All is held compressed.
"""

import pickle
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streamprof.analysis.collectives.intake import Intake
from streamprof.analysis.collectives.members import Members
from streamprof.analysis.devices import Devices
from streamprof.analysis.places import Places
from streamprof.analysis.steps.steady import FoundSteps
from streamprof.analysis.time_use import Stretch, TimeAnalysis
from streamprof.analysis.totals import EventTotals, around
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, picked
from streamprof.model.events import ApiCall, Collective, Event, HostSample, Trait

T = TypeVar("T")

SLICE_EVENTS = 400_000
MAX_BYTES = 100_000_000
# The edges are chosen from the start of every so many events.
_STRIDE = 16


def is_reduced(batch: Batch[Event]) -> bool:
    return batch.has(Trait.GPU_WORK) or batch.type in (ApiCall, HostSample, Collective)


class Held(Generic[T]):
    """A compressed value that describes a span of time. Any thread may load it."""

    def __init__(self, span: tuple[int, int], value: T) -> None:
        self.span = span
        self.data = zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)

    def load(self) -> T:
        value: T = pickle.loads(zlib.decompress(self.data))
        return value


@dataclass
class Content:
    """What a slice's events are reduced to."""

    totals: EventTotals = field(default_factory=EventTotals)
    devices: Devices = field(default_factory=lambda: Devices(whole_run=False))
    ranks: Intake = field(default_factory=Intake)
    time: Stretch = field(default_factory=Stretch)
    extent: tuple[int, int] | None = None


class Slice(NamedTuple):
    """It has the events that start after `since`, and no later than `until`."""

    since: int
    until: int
    content: Held[Content]
    """Its span covers those events and the gaps before them."""


class Slices:
    """Follows the analysis of a whole run. A slice is finished once its idle time has been explained."""

    def __init__(self, time: TimeAnalysis, places: Places, members: Members) -> None:
        self.steps: list[Held[FoundSteps]] = []
        self.events: list[Held[Batch[Event]]] = []
        """The events that are in no slice's totals, each batch with the span of its starts."""
        self._bytes = 0
        self._time, self._places, self._members = time, places, members
        self._finished: list[Slice] = []
        self._edges = [0]
        """The start of each unfinished slice."""
        self._unfinished = deque([Content()])
        self._earlier_devices, self._earlier_members = Devices(whole_run=False), Members()
        """The sums of the finished slices."""
        self._late_work: list[tuple[int, int]] = []
        self._latest_start = self._in_last = 0
        time.stretches.append(Stretch())

    def plan(self, batches: Sequence[Batch[Event]]) -> None:
        """Chooses the edges among some batches. Call it before they are added."""
        parts = [batch["start_ns"] for batch in batches if is_reduced(batch) and len(batch)]
        starts = np.sort(np.concatenate([np.zeros(0, np.int64), *(part[::_STRIDE] for part in parts)]))
        starts = starts[starts > max(self._latest_start, self._time.analysed_until)]
        step = SLICE_EVENTS // _STRIDE
        for edge in np.unique(starts[step - self._in_last - 1 :: step]).tolist():
            self._edges.append(edge)
            self._unfinished.append(Content())
            self._time.cuts.append(edge)
        self._in_last = (self._in_last + len(starts)) % step
        self._latest_start = max([self._latest_start, *(int(part.max()) for part in parts)])

    def add(self, batch: Batch[Event], keys: Array | None) -> None:
        """Adds timed events. GPU work must come with its keys."""
        if not is_reduced(batch):
            return self._keep_whole(batch)
        starts = batch["start_ns"]
        if keys is not None and (late := starts <= self._time.analysed_until).any():
            self._late_work.append((int(starts[late].min()), int(batch["end_ns"][late].max())))
        first, last = (bisect_left(self._edges, int(time)) for time in (starts.min(), starts.max()))
        numbers = np.searchsorted(self._edges, starts) if first < last else np.full(len(batch), first)
        for number in range(first, last + 1):
            if len(rows := np.flatnonzero(numbers == number)):
                part = batch if first == last else batch.select(rows)
                if number:
                    self._reduce(part, keys if keys is None else picked(keys, rows, len(rows)), number - 1)
                elif keys is None:
                    self._keep_whole(part)
        return None

    def finish_due(self) -> None:
        """Finishes the slices that the analysis of time has passed."""
        while len(self._time.stretches) > 1:
            content, since, until = self._unfinished.popleft(), self._edges.pop(0), self._edges[0]
            content.time = self._time.stretches.popleft()
            self.steps += (self._held(found.span, found) for found in content.time.steps)
            content.time.steps = []
            content.devices.reduce_after(self._earlier_devices)
            self._earlier_devices.update(content.devices)
            content.ranks.reduce_after(self._earlier_members, self._members)
            self._earlier_members.update(content.ranks.members)
            span = around(around(content.extent, (since, until)), content.time.extent or (since, until))
            self._finished.append(Slice(since, until, self._held(span, content)))

    @property
    def must_stop(self) -> bool:
        """Whether it has too much, or the run has ranks whose summaries take the place of their events."""
        return self._bytes > MAX_BYTES or any(member.summaries for member in self._members.all)

    def stop(self) -> None:
        """Call it before discarding this."""
        self._time.cuts.clear()
        self._time.stretches.clear()

    def inside(self, since: int, until: int) -> Iterator[Slice]:
        """Yields the finished slices whose totals are right, and hold nothing from outside a span."""
        for one in self._finished:
            start, end = one.content.span
            if since <= start and end < until and not any(a <= end and start <= b for a, b in self._late_work):
                yield one

    def _reduce(self, batch: Batch[Event], keys: Array | None, number: int) -> None:
        content = self._unfinished[number]
        content.extent = around(content.extent, (int(batch["start_ns"].min()), int(batch["end_ns"].max())))
        content.totals.add(batch, keys=keys)
        content.ranks.members.threads = self._members.threads
        content.ranks.add(batch)
        if keys is not None:
            content.devices.add_work(batch, batch["start_ns"], batch["end_ns"])
        elif batch.type is HostSample:
            content.totals.add_fetching(batch, self._places)

    def _keep_whole(self, batch: Batch[Event]) -> None:
        self.events.append(self._held((int(batch["start_ns"].min()), int(batch["start_ns"].max())), batch))

    def _held(self, span: tuple[int, int], value: T) -> Held[T]:
        held = Held(span, value)
        self._bytes += len(held.data)
        return held
