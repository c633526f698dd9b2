"""Writes Kineto-style JSON, which Perfetto, chrome://tracing and HolisticTraceAnalysis read."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np

from streamprof.formats.counters import counter_tracks
from streamprof.formats.kineto import stack_table
from streamprof.formats.kineto.entry_fields import gpu_args, member, microseconds, numbers, own_fields
from streamprof.formats.kineto.stack_table import StackWriter
from streamprof.formats.rows import Piece, digits, distinct, each_text, encoded, in_parts, join, only, pick
from streamprof.model.batch import Batch, events_of
from streamprof.model.events import ApiCall, Collective, Event, Kernel, Memcpy, Memory, Memset, Process, Range, Trait
from streamprof.model.pids import FIRST_SPARE, DistinctPids
from streamprof.model.stacks import NO_STACK

_CATEGORIES: dict[type[Event], str] = {Kernel: "kernel", Memcpy: "gpu_memcpy", Memset: "gpu_memset"}
# These decide an entry's phase, category, pid and tid.
_PLACE_COLUMNS = ("pid", "tid", "gpu", "device", "stream", "domain", "phase", "form", "communicator")
_DAY_NS = 86_400 * 10**9
# The pid for events that have none. Perfetto reads any negative pid as 0, which is the pid of GPU 0.
_NO_PID = (1 << 23) - 1
# An untimed event would be drawn at the base, days before the rest, so it is marked as metadata.
_UNTIMED = {"ph": "M", "cat": "streamprof_untimed"}

_encode = msgspec.json.encode


def _opening(members: dict[str, Any]) -> bytes:
    """Returns the start of an entry, after the separator from the one before."""
    return b",\n" + _encode(members)[:-1]


def _with_few_stacks(batch: Batch[Event]) -> Iterator[Batch[Event]]:
    """Splits a batch until a reader can hold all the stacks of each part at once."""
    stacks = batch.texts("stack").values if "stack" in batch.columns else ()
    if len(batch) == 1 or sum(map(len, stacks)) + 200 * len(stacks) <= stack_table.MAX_CHARACTERS // 2:
        yield batch
    else:
        yield from (part for half in batch.split((len(batch) + 1) // 2) for part in _with_few_stacks(half))


class KinetoWriter:
    """Writes a trace. Each entry has its event's fields under args.streamprof, so reading it back loses nothing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._output: Any = file
        self._base: int | None = None
        self._gpus: dict[str, int] = {}
        self._tracks: dict[int | str, int] = {}
        self._lanes: dict[tuple[int, str], int] = {}
        self._pids = DistinctPids()
        self._processes: dict[int, Process] = {}
        self._is_empty = True
        self._flow_count = 0
        self._stacks = StackWriter()

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        if self._base is None:
            self._begin(batches)
        for process in events_of(Process, batches):
            self._processes[process.pid] = process
        for part in (part for batch in batches for some in in_parts(batch) for part in _with_few_stacks(some)):
            self._append_encoded(encoded(len(part), *self._entries(part)))

    def close(self) -> None:
        if self._base is None:
            self._begin([])
        names = {self._tracks[-1]: "Whole machine"} if -1 in self._tracks else {}
        names |= {self._tracks[pid]: f"{process.name} (pid {pid})" for pid, process in self._processes.items()}
        names |= {self._tracks[uuid]: f"GPU {device} ({uuid})" for uuid, device in self._gpus.items()}
        self._append(
            [
                {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
                for pid, name in names.items()
            ]
        )
        self._append(
            [
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": own, "args": {"name": title}}
                for (pid, title), own in self._lanes.items()
            ]
        )
        self._output.write(b"\n]}\n")
        self._output.close()
        self._file.close()

    def abandon(self) -> None:
        for closable in (self._output, self._file):
            with suppress(OSError, ValueError):
                closable.close()

    def _begin(self, batches: Sequence[Batch[Event]]) -> None:
        # Viewers hold times as floats, which keep nanoseconds only near the base. The base is at least a day before the
        # first event, so that an earlier event that arrives later cannot get the time 0, which means untimed.
        first = min((span[0] for batch in batches if (span := batch.span())), default=0)
        self._base = max(first // _DAY_NS - 1, 0) * _DAY_NS
        processes = list(events_of(Process, batches))
        ranked = {process.rank: process for process in processes if process.rank >= 0}
        only = next(iter(ranked.values())) if len(ranked) == 1 else Process(rank=0, world_size=1)
        gpus = {gpu.device: gpu.name for process in processes for gpu in process.gpus}
        # HolisticTraceAnalysis finds the rank by searching for this exact text, including the space.
        self._output.write(
            b'{\n"schemaVersion": 1,\n"distributedInfo": {"rank": %d, "world_size": %d},\n"deviceProperties": %s,\n'
            b'"displayTimeUnit": "ms",\n"baseTimeNanoseconds": %d,\n"traceEvents": ['
            % (only.rank, only.world_size, _encode([{"id": id, "name": name} for id, name in gpus.items()]), self._base)
        )

    def _append(self, entries: list[dict[str, Any]]) -> None:
        self._append_encoded(memoryview(b"".join(b",\n" + _encode(entry) for entry in entries)))

    def _append_encoded(self, entries: memoryview) -> None:
        """Each entry must start with a comma."""
        if entries:
            self._output.write(entries[1:] if self._is_empty else entries)
            self._is_empty = False

    def _track(self, owner: int | str, number: int) -> int:
        """Returns the pid under which viewers show a process or a GPU. Each owner gets a different one."""
        if owner not in self._tracks:
            self._tracks[owner] = self._pids.of(number if number >= 0 else _NO_PID, owner)
        return self._tracks[owner]

    def _gpu_track(self, uuid: str, device: int) -> int:
        """Returns the pid for a GPU's events. As in Kineto, it is the GPU's number, unless that is taken."""
        self._gpus.setdefault(uuid, device)
        return self._track(uuid, device)

    def _lane(self, pid: int, title: str) -> int:
        """Returns a tid for slices that need not nest among those of a thread or a stream."""
        return self._lanes.setdefault((pid, title), FIRST_SPARE + len(self._lanes))

    def _place(self, kind: type[Event], row: dict[str, Any]) -> dict[str, Any]:
        """Returns the members that say how and where an event is drawn, given its `_PLACE_COLUMNS`."""
        pid, tid = self._track(row["pid"], row["pid"]), max(row.get("tid", 0), 0)
        place = {"ph": "X", "cat": _CATEGORIES.get(kind, f"streamprof_{kind.kind}"), "pid": pid, "tid": tid}
        if Trait.GPU_WORK in kind.traits:
            return place | {"pid": self._gpu_track(row["gpu"], row["device"]), "tid": max(row["stream"], 0)}
        if kind is Collective:
            # Those of different communicators may overlap.
            gpu = self._gpu_track(row["gpu"], row["device"])
            return place | {"pid": gpu, "tid": self._lane(gpu, f"Collectives {row['communicator']}".rstrip())}
        if kind is ApiCall and row["phase"] != "enter":
            return place | {"cat": "cuda_driver" if row["domain"] == "driver" else "cuda_runtime"}
        if kind is Range:
            return place | {"cat": "cpu_op" if row["form"] == "operator" else "user_annotation"}
        if Trait.THREAD_LANE in kind.traits and kind is not ApiCall:
            return place | {"tid": self._lane(pid, f"Thread {tid} {kind.lane}")}
        # Other kinds are instants, since they would not nest among a thread's slices. They keep "dur" so that they can
        # be read back.
        return place | {"ph": "i", "s": "t"}

    def _entries(self, batch: Batch[Event]) -> Iterator[Piece]:
        """Yields the pieces of each event's entries. It first writes the stacks that they refer to."""
        assert self._base is not None
        codes, rows = distinct(batch, _PLACE_COLUMNS)
        places = [self._place(batch.type, row) for row in rows]
        start = join(b',"ts":', *microseconds((batch["start_ns"] - self._base) * batch.timed))
        if batch.has(Trait.GPU_WORK):
            threads = [{"pid": self._tracks[row["pid"]], "tid": max(row["tid"], 0)} for row in rows]
            streams = [{"pid": place["pid"], "tid": place["tid"], "bp": "e"} for place in places]
            ends = (
                pick([_opening({"ph": phase, "cat": "ac2g", "name": "ac2g"} | track) for track in tracks], codes)
                for phase, tracks in (("s", threads), ("f", streams))
            )
            yield self._flows(batch, *ends, start=start)
        # A memory event gets only its instant. Its value is per process, and these counters are per GPU.
        elif batch.has(Trait.COUNTER) and batch.type is not Memory:
            yield from self._counters(batch, start)

        yield only(batch.timed, pick(list(map(_opening, places)), codes))
        if not batch.timed.all():
            yield only(~batch.timed, pick([_opening(place | _UNTIMED) for place in places], codes))
        yield each_text(batch.texts("name"), lambda name: member("name", name))
        yield from (start, b',"dur":', *microseconds(batch.duration_ns), b',"args":{"streamprof":')
        yield from own_fields(batch, self._base)
        if batch.has(Trait.GPU_WORK):
            yield from gpu_args(batch)
        elif batch.type is ApiCall:
            yield only(~batch.texts("phase").equals("enter"), b',"correlation":', digits(batch["correlation_id"]))
        if "stack" in batch.columns:
            yield self._stack_ids(batch)
        yield b"}}"

    def _flows(self, work: Batch[Event], launches: Piece, arrivals: Piece, *, start: Piece) -> Piece:
        """Returns the arrow from each launch to its work. Each has its own id, since a graph's nodes share a launch."""
        assert self._base is not None
        launched = work.timed & (work["launch_ns"] != 0)
        ids = digits(self._flow_count + np.cumsum(launched))
        self._flow_count += int(launched.sum())
        time = microseconds(work["launch_ns"] - self._base)
        return only(launched, launches, b',"ts":', *time, b',"id":', ids, b"}", arrivals, start, b',"id":', ids, b"}")

    def _counters(self, batch: Batch[Event], start: Piece) -> tuple[Piece, ...]:
        codes, tracks = counter_tracks(batch)
        openings = [
            _opening({"ph": "C", "name": track.name, "pid": self._gpu_track(track.gpu, track.device)})
            + b',"args":{%s:' % _encode(track.unit or "value")
            for track in tracks
        ]
        return pick(openings, codes), numbers(batch[batch.type.series.value]), b"}", start, b"}"

    def _stack_ids(self, batch: Batch[Event]) -> Piece:
        texts = batch.texts("stack")
        ids = {text: self._stacks.id_of(text) for text in texts.values if text != NO_STACK}
        # If the table of stacks starts afresh during the first pass, the second defines again those that it dropped.
        for _ in range(2):
            self._append([entry for text, own in ids.items() for entry in self._stacks.definition(own, text)])
        return each_text(texts, lambda text: member("stack_id", ids[text]) if text in ids else b"")


class GzippedKinetoWriter(KinetoWriter):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._output = gzip.GzipFile("", "wb", 3, file, mtime=0)
