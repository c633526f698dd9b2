"""A few thousand events of history: small arrays to draw from, and all their fields, packed."""

import pickle
from collections.abc import Callable, Sequence

import numpy as np

from streamprof.hub.marks import DRAWN, Label, Marks, table_bytes
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, compact
from streamprof.model.events import Event, GpuWork


def _narrow(values: Array) -> Array:
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))


def _to_differences(batch: Batch[Event]) -> Batch[Event]:
    """Small numbers pack into half the room."""
    starts = batch["start_ns"]
    columns = {name: np.diff(batch[name], prepend=0) for name in ("start_ns", "correlation_id")}
    return batch.replace(end_ns=batch["end_ns"] - starts, **columns)


def _from_differences(batch: Batch[Event]) -> Batch[Event]:
    columns = {name: np.cumsum(batch[name]) for name in ("start_ns", "correlation_id")}
    return batch.replace(end_ns=batch["end_ns"] + columns["start_ns"], **columns)


class Leaf:
    """It never changes, so queries can read it from any thread."""

    def __init__(self, batches: Sequence[Batch[Event]], *, pack: bool) -> None:
        """The events must be timed."""
        self.events = sum(map(len, batches))
        self.start = min(int(batch["start_ns"].min()) for batch in batches)
        self.end = max(int(batch["end_ns"].max()) for batch in batches)
        ids = [batch["correlation_id"] for batch in batches if issubclass(batch.type, GpuWork)]
        self.work_ids = (min(int(i.min()) for i in ids), max(int(i.max()) for i in ids)) if ids else (0, -1)

        empty = np.zeros(0, np.int64)
        parts = [Marks.of(batch) for batch in batches if issubclass(batch.type, DRAWN)]
        marks = Marks.concat(parts).in_order() if parts else Marks.single([], [], empty, empty, empty, empty)
        self._lanes, self.labels = marks.lanes, marks.labels
        self._lane, self._label = _narrow(marks.lane), _narrow(marks.label)
        self._offset, self._duration = _narrow(marks.start - self.start), _narrow(marks.longest)

        self._batches, self._packed, self._size = ([] if pack else batches), b"", 0
        if pack:
            import pyarrow as pa

            plain = pickle.dumps([_to_differences(batch) for batch in batches], pickle.HIGHEST_PROTOCOL)
            self._packed, self._size = pa.compress(plain, "zstd", asbytes=True), len(plain)
        arrays = (self._lane, self._label, self._offset, self._duration)
        self.nbytes = sum(array.nbytes for array in arrays) + len(self._packed) + table_bytes(self.labels) + 2000

    def batches(self) -> Sequence[Batch[Event]]:
        if not self._packed:
            return self._batches
        import pyarrow as pa

        return [_from_differences(batch) for batch in pickle.loads(pa.decompress(self._packed, self._size, "zstd"))]

    def marks(self, start: int, end: int, wanted: Callable[[Label], bool] | None = None) -> Marks:
        """One for each event that touches a span, in order."""
        starts = self._offset.astype(np.int64) + self.start
        ends = starts + self._duration.astype(np.int64)
        keep = (ends >= start) & (starts <= end)
        if wanted:
            keep &= np.array([wanted(label) for label in self.labels], bool)[self._label]
        rows = np.flatnonzero(keep)
        (lane, lanes), (label, labels) = compact(self._lane[rows], self._lanes), compact(self._label[rows], self.labels)
        return Marks.single(lanes, labels, lane, label, starts[rows], ends[rows])
