"""Writes Perfetto's protobuf traces, without depending on a protobuf library."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from streamprof.formats.counters import counter_tracks
from streamprof.formats.perfetto_details import Details
from streamprof.formats.perfetto_fields import ProcessDescriptor, Trace, TracePacket, TrackDescriptor, TrackEvent
from streamprof.formats.protobuf import nested, number
from streamprof.formats.protobuf_columns import each_fixed, each_nested, each_number
from streamprof.formats.rows import Piece, distinct, encoded, in_parts, only, pick
from streamprof.model.batch import Batch, events_of, without_entries
from streamprof.model.calls import SUBMITTING
from streamprof.model.columns import Array, distinct_rows, rows_by_code
from streamprof.model.events import ApiCall, Collective, Event, Memory, Process, Trait

# Other counters' tracks are titled with their name and unit.
_COUNTER_TITLES = {Memory.kind: "live bytes"}
_TRACK_COLUMNS = ("pid", "device", "gpu", "stream", "tid", "worker")

_SEQUENCE = number(TracePacket.trusted_packet_sequence_id, 1)
_USES_INTERNED_NAMES = number(TracePacket.sequence_flags, TracePacket.SEQ_NEEDS_INCREMENTAL_STATE)
_CLEAR_INTERNED_NAMES = nested(
    Trace.packet, _SEQUENCE, number(TracePacket.sequence_flags, TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)
)


def _event_packets(times: Array, fields: Sequence[Piece], flags: bytes = b"") -> tuple[Piece, ...]:
    """Returns a packet for each row, with these fields of `TrackEvent`."""
    event = each_nested(TracePacket.track_event, *fields)
    return each_nested(Trace.packet, _SEQUENCE, flags, *each_number(TracePacket.timestamp, times), *event)


def _rows_of_slices(starts: Array, ends: Array, row_ends: list[int]) -> Array | int:
    """Puts each slice, in order, in the first row that is free by its start. It updates when each row is next free."""
    if row_ends[0] <= starts[0] and (ends[:-1] <= starts[1:]).all():
        row_ends[0] = int(ends[-1])
        return 0
    rows = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        row = 0
        for free_from in row_ends:
            if free_from <= start:
                row_ends[row] = end
                break
            row += 1
        else:
            row_ends.append(end)
        rows.append(row)
    return np.array(rows)


class PerfettoWriter:
    """Writes counters as counter tracks, and other timed events as slices. Untimed events are left out."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._details = Details()
        self._tracks: dict[Hashable, int] = {}
        self._row_ends: dict[tuple[int, str], list[int]] = {}
        self._first_gpus: dict[tuple[int, int], str] = {}
        file.write(_CLEAR_INTERNED_NAMES)

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        for batch in map(without_entries, batches):
            timed = batch.where(batch.timed)
            if batch.type is Process:
                for process in events_of(Process, [timed]):
                    self._describe_process(process)
                continue
            if (timed["start_ns"][:-1] >= timed["start_ns"][1:]).any():
                timed = timed.select(np.lexsort((-timed["end_ns"], timed["start_ns"])))
            for part in in_parts(timed):
                packets = self._counters(part) if batch.has(Trait.COUNTER) else self._slices(part)
                self._file.write(encoded(len(part), *packets))

    def close(self) -> None:
        self._file.close()

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _describe(self, key: Hashable, *fields: bytes) -> int:
        """Writes a track's descriptor, and returns its uuid."""
        uuid = self._tracks.setdefault(key, len(self._tracks) + 1)
        descriptor = nested(TracePacket.track_descriptor, number(TrackDescriptor.uuid, uuid), *fields)
        self._file.write(nested(Trace.packet, _SEQUENCE, descriptor))
        return uuid

    def _describe_process(self, process: Process) -> None:
        title = f"{process.name} (rank {process.rank})" if process.rank >= 0 else process.name
        fields = number(ProcessDescriptor.pid, process.pid), nested(ProcessDescriptor.process_name, title)
        self._describe(process.pid, nested(TrackDescriptor.process, *fields))

    def _track(self, pid: int, title: str, row: int = 0, *extra: bytes) -> bytes:
        """Returns the field that puts an event on a track. It describes the track and its process if they are new."""
        if pid not in self._tracks:
            process = nested(TrackDescriptor.process, number(ProcessDescriptor.pid, pid))
            self._describe(pid, process if pid > 0 else nested(TrackDescriptor.name, "Whole machine"))
        if (key := (pid, title, row)) not in self._tracks:
            parent = number(TrackDescriptor.parent_uuid, self._tracks[pid])
            self._describe(key, nested(TrackDescriptor.name, title), parent, *extra)
        return number(TrackEvent.track_uuid, self._tracks[key])

    def _gpu_title(self, pid: int, device: int, gpu: str) -> str:
        """Names a GPU by its number, and adds its UUID if another GPU has that number, as on several hosts."""
        first = self._first_gpus.setdefault((pid, device), gpu)
        return f"GPU {device}" if gpu == first else f"GPU {device} ({gpu})"

    def _title(self, kind: type[Event], row: dict[str, Any]) -> str:
        if Trait.GPU_WORK in kind.traits or kind is Collective:
            lane = "collectives" if kind is Collective else f"stream {row['stream']}"
            return f"{self._gpu_title(row['pid'], row['device'], row['gpu'])} {lane}"
        if Trait.THREAD_LANE not in kind.traits:
            return kind.kind
        if row.get("worker", -1) >= 0:
            return f"Worker {row['worker']} thread {row['tid']} {kind.lane}"
        return f"Thread {row['tid']} {kind.lane}"

    def _counters(self, batch: Batch[Event]) -> tuple[Piece, ...]:
        codes, counters = counter_tracks(batch)
        tracks = []
        for pid, device, gpu, name, unit in counters:
            title = f"{self._gpu_title(pid, device, gpu)} {_COUNTER_TITLES.get(batch.kind) or f'{name} ({unit})'}"
            tracks.append(self._track(pid, title, 0, nested(TrackDescriptor.counter)))
        values = each_fixed(TrackEvent.double_counter_value, batch[batch.type.series.value].astype(np.float64))
        fields = number(TrackEvent.type, TrackEvent.TYPE_COUNTER), pick(tracks, codes), *values
        return _event_packets(batch["start_ns"], fields)

    def _slice_tracks(self, batch: Batch[Event]) -> Piece:
        """The slices of a track must nest. So each goes on the first free one of several tracks with the same title,
        which Perfetto shows as one.
        """
        codes, places = distinct(batch, _TRACK_COLUMNS)
        numbers: dict[tuple[int, str], int] = {}
        lane_of_place = [numbers.setdefault((row["pid"], self._title(batch.type, row)), len(numbers)) for row in places]
        lanes, lane_codes, rows = list(numbers), np.array(lane_of_place)[codes], np.zeros(len(batch), np.int64)
        for lane, own in zip(lanes, rows_by_code(lane_codes, len(lanes)), strict=True):
            row_ends = self._row_ends.setdefault(lane, [0])
            rows[own] = _rows_of_slices(batch["start_ns"][own], batch["end_ns"][own], row_ends)
        codes, tracks = distinct_rows([lane_codes, rows])
        return pick([self._track(*lanes[lane], row) for lane, row in tracks], codes)

    def _slices(self, batch: Batch[Event]) -> tuple[Piece, ...]:
        if self._details.full:
            self._details = Details()
            self._file.write(_CLEAR_INTERNED_NAMES)
        track, lasts = self._slice_tracks(batch), batch.duration_ns > 0
        types = np.where(lasts, TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT)
        fields = [*each_number(TrackEvent.type, types), track, *self._details.of(batch)]
        if batch.has(Trait.GPU_WORK) or batch.type is ApiCall:
            linked = batch["correlation_id"] >= 0
            if batch.type is ApiCall:
                linked &= batch.texts("group").test(SUBMITTING.__contains__)
            flows = batch["pid"].astype(np.int64) << 40 ^ batch["correlation_id"]
            fields.append(only(linked, *each_fixed(TrackEvent.flow_ids, flows)))
        for definition in self._details.take_definitions():
            interned = nested(TracePacket.interned_data, definition)
            self._file.write(nested(Trace.packet, _SEQUENCE, _USES_INTERNED_NAMES, interned))
        ends = _event_packets(batch["end_ns"], [number(TrackEvent.type, TrackEvent.TYPE_SLICE_END), track])
        return *_event_packets(batch["start_ns"], fields, _USES_INTERNED_NAMES), only(lasts, *ends)
