"""The timeline's index of one chunk of the store."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from streamprof.hub.chunks import Chunk
from streamprof.hub.packing import narrowed
from streamprof.model.batch import Batch, without_entries
from streamprof.model.columns import Array, compact
from streamprof.model.events import Event, HostSample, Trait
from streamprof.timeline.marks import DRAWN_TRAITS, Label, Marks, table_bytes

# The memory of a leaf's own Python objects, and of its node in the tree.
_OVERHEAD_BYTES = 2500


def enclosing(spans: Iterable[tuple[int, int] | None]) -> tuple[int, int] | None:
    """Returns the span from the first start to the last end, or None if there are no spans."""
    given = [span for span in spans if span]
    return (min(start for start, _ in given), max(end for _, end in given)) if given else None


def timeline_events(batches: Iterable[Batch[Event]]) -> list[Batch[Event]]:
    """Returns the events that the timeline covers: those that are timed and not a state, with each call once."""
    timed = (batch.where(batch.timed) for batch in map(without_entries, batches) if not batch.has(Trait.STATE))
    return [batch for batch in timed if len(batch)]


class _ShortColumn:
    """Integers of which most fit 16 bits. The others are listed apart. This decodes several times faster than zstd."""

    def __init__(self, values: Array) -> None:
        self._values: Array = values.astype(np.uint16)
        rows = np.flatnonzero(self._values != values)
        if len(rows) * 3 > len(values):
            self._values, rows = narrowed(values), rows[:0]
        self._rows, self._outliers = narrowed(rows), narrowed(values.take(rows))
        self.nbytes = self._values.nbytes + self._rows.nbytes + self._outliers.nbytes

    def decoded(self) -> Array:
        values = self._values.astype(np.int64)
        values.put(self._rows, self._outliers)
        return values


class _PackedMarks:
    """One mark for each drawn event, by lane and then by start, in about five bytes each."""

    def __init__(self, batches: Sequence[Batch[Event]]) -> None:
        empty = np.zeros(0, np.int64)
        parts = [Marks.of(batch) for batch in batches if batch.has(DRAWN_TRAITS)]
        marks = Marks.concat(parts).in_order() if parts else Marks.single([], [], empty, empty, empty, empty)
        # The garbage collector stops visiting a tuple of labels, but never a list.
        self._lanes, self.labels = marks.lanes, tuple(marks.labels)
        self._lane_bounds = np.searchsorted(marks.lane, np.arange(len(marks.lanes) + 1))
        self._label, self._durations = narrowed(marks.label), _ShortColumn(marks.longest)
        self._gaps = _ShortColumn(marks.start - np.append(np.int64(0), marks.end[:-1]))
        """Each mark's start, minus the end of the mark before it."""
        self.nbytes = self._label.nbytes + self._durations.nbytes + self._gaps.nbytes + 8 * len(self.labels)
        """Its memory, without that of the labels themselves."""

    def select(self, start: int, end: int, wanted: Callable[[Label], bool] | None) -> Marks:
        ends, durations, label = self._gaps.decoded(), self._durations.decoded(), self._label
        ends += durations
        starts = ends.cumsum(out=ends) - durations
        keep = (ends >= start) & (starts <= end)
        if wanted:
            keep &= np.array([wanted(label) for label in self.labels], bool).take(label)
        bounds = self._lane_bounds
        if not keep.all():
            rows = keep.nonzero()[0]
            bounds = rows.searchsorted(bounds)
            starts, ends, durations, label = (column.take(rows) for column in (starts, ends, durations, label))
        counts = bounds[1:] - bounds[:-1]
        lanes = list(compress(self._lanes, counts.tolist()))
        lane = np.arange(len(lanes), dtype=np.int32).repeat(counts[counts > 0])
        label, labels = compact(label, self.labels)
        return Marks(lanes, labels, lane, label, starts, ends, np.ones(len(starts), np.int64), durations, durations)


class Leaf:
    """A chunk, with the marks that draw it. It never changes, so queries can read it from any thread."""

    def __init__(
        self, chunk: Chunk, batches: Sequence[Batch[Event]], *, sealed: bool, shared: Iterable[Label] = ()
    ) -> None:
        """`batches` are the chunk's `timeline_events`, of which there must be some.

        `shared` are the labels of the leaf before it. Those that recur are stored once, so they are not counted again.
        The open chunk is replaced many times a second, so its marks are made only if a query needs them.
        """
        self._chunk = chunk
        self.events = sum(map(len, batches))
        spans = [batch.span() for batch in batches]
        self.start, self.end = enclosing(spans) or (0, 0)
        self.active = enclosing(span for one, span in zip(batches, spans, strict=True) if one.type is not HostSample)
        """The span of its events without host samples, as a report's is, or None if it has only those."""
        ids = [batch["correlation_id"] for batch in batches if batch.has(Trait.GPU_WORK)]
        self.work_ids = (min(int(i.min()) for i in ids), max(int(i.max()) for i in ids)) if ids else (0, -1)
        """The least and the greatest correlation id of its GPU work."""
        self.chunk_bytes, self.index_bytes = chunk.nbytes, 0
        if sealed:
            self._marks = _PackedMarks(batches)
            self.index_bytes = self._marks.nbytes + table_bytes(set(self.labels).difference(shared)) + _OVERHEAD_BYTES

    @cached_property
    def _marks(self) -> _PackedMarks:
        return _PackedMarks(self.batches())

    @property
    def labels(self) -> Sequence[Label]:
        return self._marks.labels

    def batches(self) -> Sequence[Batch[Event]]:
        """Unpacks its events, with all their fields."""
        batches = self._chunk.batches()
        return batches if self.events == self._chunk.events else timeline_events(batches)

    def marks(self, start: int, end: int, wanted: Callable[[Label], bool] | None = None) -> Marks:
        """Returns a mark for each event that overlaps a span and has a wanted label, by lane and then by start."""
        return self._marks.select(start, end, wanted)
