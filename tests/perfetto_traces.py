"""Reads a Perfetto trace with Perfetto's own protos, and resolves its interned strings as a viewer does."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


class Slice(NamedTuple):
    track: str
    category: str
    name: str
    details: dict
    flows: list
    start_ns: int
    end_ns: int = 0


def slices_of(path):
    """Returns the slices that have a duration. It checks that no two overlap on a track."""
    tracks, opened, free_from, slices = {}, {}, defaultdict(int), []
    for packet in Trace.FromString(Path(path).read_bytes()).packet:
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            tables = defaultdict(dict)
        for table, entries in packet.interned_data.ListFields():
            is_value = table.name == "debug_annotation_string_values"
            tables[table.name] |= {entry.iid: entry.str.decode() if is_value else entry.name for entry in entries}
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        event = packet.track_event
        track = tracks[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert packet.timestamp >= free_from[event.track_uuid]
            keys, values = tables["debug_annotation_names"], tables["debug_annotation_string_values"]
            details = {
                keys[one.name_iid]: values[one.string_value_iid] if one.string_value_iid else one.int_value
                for one in event.debug_annotations
            }
            names = tables["event_categories"][event.category_iids[0]], tables["event_names"][event.name_iid]
            opened[event.track_uuid] = Slice(track, *names, details, list(event.flow_ids), packet.timestamp)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            slices.append(opened.pop(event.track_uuid)._replace(end_ns=packet.timestamp))
            free_from[event.track_uuid] = packet.timestamp
    assert not opened
    return slices
