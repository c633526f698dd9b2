"""The field numbers and enum values of perfetto_trace.proto that the writer uses, under their names there.

Each class is a protobuf message. A test checks every value against the `perfetto` package.
"""


class Trace:
    packet = 1


class TracePacket:
    timestamp = 8
    trusted_packet_sequence_id = 10
    track_event = 11
    interned_data = 12
    sequence_flags = 13
    track_descriptor = 60

    SEQ_INCREMENTAL_STATE_CLEARED = 1
    SEQ_NEEDS_INCREMENTAL_STATE = 2


class TrackDescriptor:
    uuid = 1
    name = 2
    process = 3
    parent_uuid = 5
    counter = 8


class ProcessDescriptor:
    pid = 1
    process_name = 6


class TrackEvent:
    category_iids = 3
    debug_annotations = 4
    type = 9
    name_iid = 10
    track_uuid = 11
    double_counter_value = 44
    flow_ids = 47

    TYPE_SLICE_BEGIN = 1
    TYPE_SLICE_END = 2
    TYPE_INSTANT = 3
    TYPE_COUNTER = 4


class DebugAnnotation:
    name_iid = 1
    int_value = 4
    string_value_iid = 17


class InternedData:
    event_categories = 1
    event_names = 2
    debug_annotation_names = 3
    debug_annotation_string_values = 29


class InternedString:
    iid = 1
    str = 2
