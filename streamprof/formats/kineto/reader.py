"""Reads Kineto traces.

A trace's events are in no order, and the base of their times may come last. So a first pass writes batches to a spill
file, a second pass fills in their missing columns, and they are then yielded in time order.
"""

import gzip
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamprof.formats.base import LazyBatch, TraceReader
from streamprof.formats.fingerprints import checksum, fingerprints
from streamprof.formats.kineto.attribution import Attribution
from streamprof.formats.kineto.collectives import Collectives
from streamprof.formats.kineto.convert import is_unknown, own_batches, to_batch
from streamprof.formats.kineto.document import Distributed, Document, DocumentStream, NotATrace
from streamprof.formats.kineto.phases import COUNTERS, ByCategory, Phases
from streamprof.formats.kineto.ranks import by_label, ranks_of
from streamprof.formats.kineto.stack_table import StackReader
from streamprof.formats.recognition import GZIP_SIGNATURE
from streamprof.formats.spill import SpillFile
from streamprof.model.batch import Batch, Texts, merge_by_kind
from streamprof.model.errors import RecordingError
from streamprof.model.events import Collective, Event, Gpu, Kernel, Process, Trait
from streamprof.model.notices import Code, Notice
from streamprof.model.pids import DistinctPids, with_pids

_BATCH_ROWS = 16_384
_MAX_WAITING_ROWS = 16 * _BATCH_ROWS

# A rank's label in a merged trace, "" in any other trace, or None for events that streamprof exported.
Label = str | None


class _Part:
    """The events that one profiler wrote: a whole trace, or one rank of a merged trace."""

    def __init__(self, spill: SpillFile) -> None:
        self.attribution = Attribution(spill)
        self.collectives = Collectives()
        self.rank = self.world_size = -1
        self.title = ""
        self.pids: dict[int, int] = {}
        """Maps the pids in the trace to those that the events are given."""
        self._devices: set[int] = set()
        self._span: tuple[int, ...] = ()
        self._checksum = 0

    def linked(self, batch: Batch[Event]) -> Batch[Event]:
        """Returns the batch with its launches, ranges and GPUs filled in."""
        columns = self.attribution.complete(batch, next(iter(self.pids)))
        if batch.type is Collective:
            columns |= self.collectives.complete(batch, self.rank, self.world_size)
        if batch.has(Trait.GPU_WORK) or batch.type is Collective:
            self._devices.update(np.unique(batch["device"]).tolist())
            columns["gpu"] = Texts.from_numbers(batch["device"], self._gpu)
        return batch.replace(**columns)

    def counted(self, batch: Batch[Event]) -> Batch[Event]:
        """Adds a rebased batch to the checksum and span of the processes, and returns it with its final pids."""
        # A collective only repeats its kernel, and an export that lacks it is still of the same process.
        if batch.type is not Collective:
            self._checksum = (self._checksum + int(fingerprints(batch).sum())) % 2**64
        if span := batch.span():
            self._span = min(span + self._span), max(span + self._span)
        return with_pids(batch, self.pids)

    def processes(self, name: str, gpu_names: dict[int, str]) -> Iterator[Process]:
        gpus = tuple(Gpu(device, self._gpu(device), gpu_names.get(device, "GPU")) for device in sorted(self._devices))
        start_ns, end_ns = self._span or (0, 0)
        for written, pid in self.pids.items():
            identity = checksum(f"{self._checksum} {written}")
            yield Process(
                name,
                start_ns,
                end_ns,
                pid,
                correlation_id=identity,
                state="ended",
                rank=self.rank,
                world_size=self.world_size,
                gpus=gpus,
            )

    def _gpu(self, device: int) -> str:
        """Returns a name for a GPU. A trace has no UUIDs, so each rank is assumed to have GPUs of its own."""
        return f"{f'rank {self.rank}' if self.rank >= 0 else self.title}: GPU {device}"


class KinetoReader(TraceReader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        super().__init__(path, span)
        self.title = os.path.basename(path)
        self._document = Document()

    def __iter__(self) -> Iterator[Batch[Event] | None]:
        for lazy in self.spill_batches(self._cleanup.enter_context(closing(SpillFile()))):
            yield lazy and lazy.load()

    def spill_batches(self, spill: SpillFile) -> Iterator[LazyBatch | None]:
        parts: defaultdict[str, _Part] = defaultdict(partial(_Part, spill))
        places: list[tuple[int, Label]] = []
        for batch, label in self._parse(parts):
            if label is not None:
                parts[label].attribution.add(batch)
            places.append((spill.put(batch), label))
            yield None
        yield from self._solve(parts)

        ready: list[tuple[bool, tuple[int, int], int]] = []
        for place, label in places:
            batch = spill.get(place)
            if label is None:
                batch = self._rebased(batch)
            else:
                batch = parts[label].counted(self._rebased(parts[label].linked(batch)))
            ready.append((batch.type is not Process, batch.span() or (0, 0), spill.put(batch)))
            yield None
        if parts:
            batch = self._processes(list(parts.values()))
            ready.append((False, batch.span() or (0, 0), spill.put(batch)))
        yield from (LazyBatch(start, partial(spill.get, place)) for _, (start, _), place in sorted(ready))

    def _parse(self, parts: dict[str, _Part]) -> Iterator[tuple[Batch[Event], Label]]:
        """Yields the file's batches with their labels, after merging small ones."""
        waiting: defaultdict[Label, list[Batch[Event]]] = defaultdict(list)
        rows: defaultdict[Label, int] = defaultdict(int)
        try:
            for batch, label in self._converted(parts):
                waiting[label].append(batch)
                rows[label] += len(batch)
                if rows[label] >= _BATCH_ROWS or sum(rows.values()) >= _MAX_WAITING_ROWS:
                    del rows[label := max(rows, key=rows.__getitem__)]
                    yield from ((batch, label) for batch in merge_by_kind(waiting.pop(label)))
        except NotATrace as error:
            raise RecordingError(f"{self.path} {error}") from None
        except EOFError:
            raise RecordingError(f"{self.path} is cut off: its gzip stream does not end. Copy it again.") from None
        except (OSError, zlib.error, msgspec.DecodeError) as error:
            raise RecordingError(f"cannot read {self.path}: {error}") from error
        yield from ((batch, label) for label, batches in waiting.items() for batch in merge_by_kind(batches))

    def _converted(self, parts: dict[str, _Part]) -> Iterator[tuple[Batch[Event], Label]]:
        phases, stacks, is_export, is_trace = Phases(), StackReader(), False, False

        def converted(groups: ByCategory) -> Iterator[tuple[Batch[Event], Label]]:
            for category, events in groups.items():
                if is_unknown(category):
                    phases.leave_out(f"of {category[:40]!r}" if category else "with no category", len(events))
                for label, some in by_label(events).items():
                    if batch := to_batch(category, some):
                        yield batch, label
                        if batch.type is Kernel and (collectives := parts[label].collectives.extract(some, batch)):
                            yield collectives, label

        with self._cleanup.enter_context(open(self.path, "rb")) as file:
            # Kineto does not check the encoding of names, so they may not be UTF-8.
            binary: Any = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_SIGNATURE) else file
            with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace", newline="") as text:
                for entries in (stream := DocumentStream(text)):
                    self.bytes_read = file.tell()
                    own, complete = phases.split(entries)
                    is_export, is_trace = is_export or bool(own), is_trace or any(entry.ph for entry in entries)
                    yield from ((batch, None) for batch in own_batches(own, stacks, self.notify))
                    yield from converted(complete)
        yield from converted(phases.unfinished())
        if stream.events and not (is_trace or is_export):
            raise NotATrace('is JSON, but not a Kineto trace: none of its entries has a "ph"')
        self._document = stream.document
        if is_export:
            del phases.left_out[COUNTERS]  # They only repeat the export's own events, for viewers.
        if phases.left_out:
            listed = ", ".join(f"{count:,} {reason}" for reason, count in phases.left_out.most_common())
            self.notices.append(
                Notice(
                    Code.UNUSED_TRACE_EVENTS,
                    f"{self.path} has events that streamprof does not use, which are left out: {listed}",
                )
            )
        if stream.unclosed:
            self.notices.append(
                Notice(
                    Code.FILE_CUT_OFF,
                    f"{self.path} does not close its array of events, so it may be cut off: "
                    f"it has {stream.events:,} entries",
                )
            )

    def _solve(self, parts: dict[str, _Part]) -> Iterator[None]:
        ranks, pids = ranks_of(parts), DistinctPids()
        distributed = self._document.distributed_info or Distributed()
        ranks[""] = distributed.rank
        for label, part in parts.items():
            part.rank, part.title = ranks.get(label, -1), f"{self.title} {label}".rstrip()
            part.world_size = distributed.world_size
            part.pids = {pid: pids.of(pid, label) for pid in part.attribution.pids or [0]}
            yield from part.attribution.solve()
        if ambiguous := sum(part.attribution.ambiguous for part in parts.values()):
            self.notices.append(
                Notice(
                    Code.AMBIGUOUS_LAUNCHES,
                    f"{self.path} has processes that use the same correlation ids, so {ambiguous:,} GPU events have no "
                    "launch or range. If it was merged from several traces, open those instead.",
                )
            )

    def _rebased(self, batch: Batch[Event]) -> Batch[Event]:
        """Adds the trace's base to the batch's times. A time of 0 means none, and stays 0."""
        base = self._document.base_time_nanoseconds or 0
        if not 0 <= base < 2**62:
            raise RecordingError(f"{self.path} has a baseTimeNanoseconds that is no time: {base}")
        shift = np.where(batch["start_ns"] != 0, base, 0)
        batch = batch.replace(start_ns=batch["start_ns"] + shift, end_ns=batch["end_ns"] + shift)
        if "launch_ns" in batch.columns:
            batch = batch.replace(launch_ns=batch["launch_ns"] + np.where(batch["launch_ns"] != 0, base, 0))
        return batch

    def _processes(self, parts: list[_Part]) -> Batch[Event]:
        document = self._document
        names = {device.id: device.name for device in document.device_properties or document.compute_properties or []}
        return Batch.of([process for part in parts for process in part.processes(self.title, names)])
