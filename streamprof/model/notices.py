"""Notices: messages about something that limits what the user sees. Programs go by the code, never by the text."""

from enum import StrEnum, auto

import msgspec


class Code(StrEnum):
    """What a notice is about. docs/troubleshooting.md explains each code."""

    # Tracing a process
    NOT_PROFILING = auto()
    CANNOT_RESUME = auto()
    NO_CUDA = auto()
    NVTX_TAKEN = auto()
    NO_COUNTERS = auto()
    NO_NVML = auto()
    DAMAGED_MESSAGE = auto()
    PROCESS_STOPPED = auto()
    PROCESS_VANISHED = auto()
    PROCESS_OUTLIVES = auto()
    STOP_TIMED_OUT = auto()
    LOOP_BLOCKED = auto()
    BUDGET_FAILED = auto()

    # Sent only by the native collector: see collector/native/common/notice.h
    FAULTY_CUPTI = auto()
    CAPTURE_REFUSED = auto()
    GRAPHS_NOT_WHOLE = auto()
    GRAPHS_MAY_BE_MISSING = auto()
    CALLS_REFUSED = auto()
    RECORDS_UNREADABLE = auto()
    RECORDS_NOT_RETURNED = auto()
    FLUSH_FAILED = auto()
    FLUSH_FORCED = auto()
    READ_AHEAD_MISMATCH = auto()
    CLOCK_CHANGED = auto()
    NOT_DETACHED = auto()
    CUPTI_TAKEN_OVER = auto()
    TORCH_PROFILER_REFUSED = auto()
    NO_HOST_SAMPLES = auto()
    INVALID_METRICS = auto()

    # Reading files and streams
    UNKNOWN_KIND = auto()
    FILE_SKIPPED = auto()
    FILE_CUT_OFF = auto()
    FILE_TRAILING_DATA = auto()
    SEGMENT_MISSING = auto()
    DUPLICATES_SKIPPED = auto()
    UNUSED_TRACE_EVENTS = auto()
    AMBIGUOUS_LAUNCHES = auto()

    # Subscribers
    SUBSCRIBER_FAILED = auto()
    SNAPSHOT_FAILED = auto()
    EXPORT_LACKS_LAUNCHES = auto()

    # Servers and brokers
    SOURCE_FAILED = auto()
    SERVER_GONE = auto()
    CONNECTED_LATE = auto()
    BROKER_UNREACHABLE = auto()
    BROKER_REFUSED = auto()
    JETSTREAM_UNAVAILABLE = auto()
    NODE_SILENT = auto()
    OTHER_RUNS = auto()

    MORE_NOTICES = auto()
    UNCODED = auto()


class Notice(msgspec.Struct, frozen=True):
    """A message about something that limits what the user sees, such as a file that is cut off.

    `code` says what it is about, and stays the same across releases. `text` is for people, and may be reworded.
    """

    code: str
    """One of `Code`, or a newer streamprof's code if the notice came over the network."""
    text: str

    def __str__(self) -> str:
        return self.text

    def sent_by(self, sender: str) -> "Notice":
        """The same notice, with the name of the server or host that it came from."""
        return Notice(self.code, f"{sender}: {self.text}")
