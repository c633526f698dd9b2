"""Events that wait, as plain columns, until enough later ones have arrived for their order not to matter."""

from collections import defaultdict

import numpy as np

from streamprof.analysis.names import range_group
from streamprof.analysis.results import Cause
from streamprof.analysis.tables import OTHER
from streamprof.analysis.work_keys import WorkKeys
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, intern, joined, looked_up, picked, squeezed
from streamprof.model.events import ApiCall, Event, HostSample, Loss, Pause, Range, Resource, Trait

Columns = dict[str, Array]

HOST, QUEUED, UNKNOWN, LOST = range(4)
"""The labels that are not a call's or a range's."""
_MAX_LABELS = 10_000


def rows_of(columns: Columns, rows: Array) -> Columns:
    """Returns the rows that a mask or an array of positions picks. A column that the table lacks is empty.

    If a mask picks consecutive rows, they are not copied.
    """
    if rows.dtype != bool:
        return _copied(columns, rows)
    first, count = int(rows.argmax()) if len(rows) else 0, np.count_nonzero(rows)
    if not rows[first : first + count].all():
        return _copied(columns, np.flatnonzero(rows))
    return _empty() | {name: column[first : first + count] for name, column in columns.items()}


def _copied(columns: Columns, rows: Array) -> Columns:
    return _empty() | {name: picked(column, rows, len(rows)) for name, column in columns.items()}


def _empty() -> Columns:
    return defaultdict(lambda: np.zeros(0, np.int64))


def pids_of(columns: Columns) -> Array:
    return squeezed(columns["thread"]) >> 32


class Backlog:
    """Its tables are "work", "call", "range", "sample", "module", "lost" and "pause". Each has a start and an end."""

    def __init__(self, keys: WorkKeys) -> None:
        self.keys = keys
        self.labels = {Cause(cause): code for code, cause in enumerate(("host", "queued", "unknown", "lost"))}
        self.gpus: dict[str, int] = {}
        self.count = 0
        self._held: defaultdict[str, list[Columns]] = defaultdict(list)

    def add(self, batch: Batch[Event], keys: Array | None = None) -> None:
        """Adds events, which must be timed. For GPU work, `keys` may give what `WorkKeys.of` would."""
        if batch.type is HostSample:
            batch = batch.where(batch["worker"] < 0)
        elif batch.type is Resource:
            batch = batch.where(batch.texts("name").equals("module") & batch.texts("action").equals("created"))
        if not len(batch):
            return
        columns = {"start": batch["start_ns"], "end": batch["end_ns"]}
        if batch.type in (Loss, Pause, Resource):
            table = {Loss: "lost", Pause: "pause", Resource: "module"}[batch.type]
        elif batch.has(Trait.GPU_WORK):
            table, (codes, gpus) = "work", batch.texts("gpu")
            columns |= {"gpu": looked_up(intern(self.gpus, gpus), codes), "launch": batch["launch_ns"]}
            columns["in_graph"] = squeezed(batch["graph_id"] != 0)
            columns["key"] = self.keys.of(batch) if keys is None else keys
        elif batch.type in (ApiCall, Range):
            table, (codes, names) = "call" if batch.type is ApiCall else "range", batch.texts("name")
            columns["label"] = looked_up(np.array([self._label(table, name) for name in names], np.int32), codes)
        elif batch.type is HostSample:
            table, columns["samples"] = "sample", batch["samples"]
        else:
            return
        if table in ("call", "sample"):
            columns["place"] = self.keys.places.of(batch)
        tids = batch["tid"] & 0xFFFFFFFF if "tid" in batch.columns else 0
        columns["thread"] = squeezed(batch["pid"].astype(np.int64) << 32 | tids)
        self._held[table].append(columns)
        self.count += len(batch)

    def table(self, name: str) -> Columns:
        parts = self._held[name]
        if len(parts) > 1:
            parts[:] = [{column: joined([part[column] for part in parts]) for column in parts[0]}]
        return parts[0] if parts else _empty()

    def ends(self) -> Array:
        """Returns the end of every event."""
        return np.concatenate([self.table(name)["end"] for name in ("work", *self._held.keys() - {"work"})])

    def latest_ends(self, *places: int) -> list[int]:
        """For each n, returns the nth latest of the events' ends, or 0 unless there are more events than that."""
        ends = self.ends()
        return [int(np.partition(ends, -place)[-place]) if place < len(ends) else 0 for place in places]

    def work_until(self, time_ns: int) -> Columns:
        """Returns the work that started by then."""
        work = self.table("work")
        return rows_of(work, work["start"] <= time_ns)

    def drop(self, work_until: int, others_until: int) -> None:
        """Removes the work that started by the first time, and the other events that ended by the second."""
        for name in [name for name, parts in self._held.items() if parts]:
            table = self.table(name)
            keep = table["start"] > work_until if name == "work" else table["end"] > others_until
            self._held[name] = [dict(_copied(table, np.flatnonzero(keep)))]
        self.count = sum(len(parts[0]["end"]) for parts in self._held.values() if parts)

    def _label(self, table: str, name: str) -> int:
        label = Cause(table, range_group(name) if table == "range" else name)
        if label not in self.labels and len(self.labels) >= _MAX_LABELS:
            label = Cause(table, OTHER)
        return self.labels.setdefault(label, len(self.labels))
