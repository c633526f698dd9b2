"""Reads an SQLite export of Nsight Systems.

Each kind of event has a table, and nothing links GPU work to ranges. So, as with a Kineto trace, a first pass writes
batches to a spill file, a second pass fills in their missing columns, and they are then yielded in time order.
"""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

import numpy as np

from streamprof.formats.base import LazyBatch, TraceReader
from streamprof.formats.nsight import cuda_tables, nvtx
from streamprof.formats.nsight.database import Database, MissingColumn
from streamprof.formats.nsight.process import TracedProcess
from streamprof.formats.nsight.session import ID_MASK, Session
from streamprof.formats.spill import SpillFile
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event
from streamprof.model.notices import Code, Notice
from streamprof.model.pids import DistinctPids

_BATCH_ROWS = 16_384
_MAX_PROCESSES = 10_000
# The calls come first, so that their process is known if the GPU's rows do not give one.
_TABLES = {
    "CUPTI_ACTIVITY_KIND_RUNTIME": cuda_tables.calls,
    "CUPTI_ACTIVITY_KIND_KERNEL": cuda_tables.kernels,
    "CUPTI_ACTIVITY_KIND_MEMCPY": cuda_tables.copies,
    "CUPTI_ACTIVITY_KIND_MEMSET": cuda_tables.memsets,
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": cuda_tables.graphs,
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": cuda_tables.syncs,
    "NVTX_EVENTS": nvtx.ranges,
}
# An export with no events still has one of these.
_OWN_TABLES = ("META_DATA_EXPORT", "EXPORT_META_DATA", "TARGET_INFO_SESSION_START_TIME", "ANALYSIS_DETAILS")
_EXPORT_AGAIN = "Copy it again, or make it again with `nsys export --type sqlite`."


class NsightReader(TraceReader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        super().__init__(path, span)
        self.title = os.path.basename(path)

    def __iter__(self) -> Iterator[Batch[Event] | None]:
        spill = self._cleanup.enter_context(closing(SpillFile()))
        yield from (lazy and lazy.load() for lazy in self.spill_batches(spill))

    def spill_batches(self, spill: SpillFile) -> Iterator[LazyBatch | None]:
        self._note_unfinished_writes()
        yield from self._read(self.path, spill)

    def _read(self, export: str, spill: SpillFile) -> Iterator[LazyBatch | None]:
        processes: dict[int, TracedProcess] = {}
        places: list[tuple[TracedProcess, int]] = []
        pids = DistinctPids()
        try:
            with closing(self._cleanup.enter_context(closing(Database(export)))) as database:
                self._require_export(database)
                session = Session(database, self.title)
                for key, batch in self._batches(database, session):
                    if key == cuda_tables.NO_PROCESS:
                        key = next(iter(processes)) if len(processes) == 1 else 0
                    if key not in processes:
                        if len(processes) == _MAX_PROCESSES:
                            raise sqlite3.DatabaseError(f"it has over {_MAX_PROCESSES:,} processes")
                        processes[key] = TracedProcess(session, key, pids.of(key & ID_MASK, key), spill)
                    places.append((processes[key], spill.put(processes[key].add(batch))))
                    yield None
        except MissingColumn as error:
            raise RecordingError(f"{self.path} is not an export that streamprof can read: {error}.") from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise RecordingError(f"{self.path} is damaged or cut off: {error}. {_EXPORT_AGAIN}") from None

        for process in processes.values():
            yield from process.solve()
        ready: list[tuple[tuple[int, int], int]] = []
        for process, place in places:
            batch = process.complete(spill.get(place))
            ready.append((batch.span() or (0, 0), spill.put(batch)))
            yield None
        self._note_limits(session, list(processes.values()))
        if processes:
            described = Batch.of([process.describe(self.title) for process in processes.values()])
            yield LazyBatch((described.span() or (0, 0))[0], lambda: described)
        yield from (LazyBatch(start, partial(spill.get, place)) for (start, _), place in sorted(ready))

    def _require_export(self, database: Database) -> None:
        if not any(map(database.columns, (*_TABLES, *_OWN_TABLES))):
            raise RecordingError(
                f"{self.path} is an SQLite database, but not an export of Nsight Systems. "
                "Make one with `nsys export --type sqlite`, or record the job with `streamprof run --record`."
            )

    def _batches(self, database: Database, session: Session) -> Iterator[tuple[int, Batch[Event]]]:
        """Yields batches of one process each, with its key."""
        size, all_rows, rows_read = os.path.getsize(self.path), sum(map(database.estimate_rows, _TABLES)), 0
        for table, convert in _TABLES.items():
            for keys, batch in convert(database, session, table):
                rows_read += len(batch)
                self.bytes_read = size * rows_read // max(all_rows, rows_read)
                order = np.lexsort((batch["start_ns"], keys))
                batch = batch.squeezed()
                for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
                    for start in range(0, len(rows), _BATCH_ROWS):
                        yield int(keys[rows[0]]), batch.select(rows[start : start + _BATCH_ROWS])
        self.bytes_read = size

    def _note_unfinished_writes(self) -> None:
        for suffix in ("-wal", "-journal"):
            with suppress(OSError):
                if os.path.getsize(self.path + suffix):
                    text = f"{self.path} has a {suffix} file beside it, so it may be incomplete. That file is not read."
                    self.notify(Notice(Code.FILE_CUT_OFF, text))

    def _note_limits(self, session: Session, processes: list[TracedProcess]) -> None:
        if not processes:
            text = f"{self.path} has no CUDA or NVTX events. Trace them with `nsys profile --trace cuda,nvtx`."
            self.notify(Notice(Code.NO_CUDA, text))
        if session.may_lack_events:
            text = f"Nsight Systems warns that {self.path} may lack some events, so counts and busy time may be too low"
            self.notify(Notice(Code.FILE_CUT_OFF, text))
        users = Counter(device for process in processes for device in process.devices)
        if session.has_unclear_devices and max(users.values(), default=0) > 1:
            text = (
                f"{self.path} does not say which GPU each process used, so equal device numbers are taken for one GPU. "
                "If the processes had different CUDA_VISIBLE_DEVICES, use a newer Nsight Systems."
            )
            self.notify(Notice(Code.AMBIGUOUS_LAUNCHES, text))
