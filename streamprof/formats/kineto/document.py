"""Streams a trace's JSON through msgspec, a slice of events at a time.

msgspec does all the parsing. This only guesses where one event ends and the next begins, and msgspec proves each guess:
a cut anywhere else leaves a string or a bracket open, and does not parse.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO, TypeVar

import msgspec
from msgspec import Raw, Struct, field

T = TypeVar("T")

SLICE = 1 << 20
LONGEST_VALUE = 32 << 20

_EVENTS_KEY = re.compile(r'"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(r"\}\s*,\s*\{")


class Args(Struct, gc=False):
    correlation: Any = -1
    device: Any = None
    context: Any = -1
    stream: Any = None
    grid: Any = None
    block: Any = None
    bytes: Any = 0
    registers: Any = field(default=0, name="registers per thread")
    shared: Any = field(default=0, name="shared memory")
    graph_id: Any = field(default=0, name="graph id")
    graph_node_id: Any = field(default=0, name="graph node id")
    streamprof: Raw = Raw()
    """In our own exports, the event's fields as they were."""


class TraceEvent(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    # As written, since a float loses the last digits of an epoch time.
    ts: Raw = Raw(b"null")
    dur: Raw = Raw(b"null")
    args: Args | None = None


class Distributed(Struct):
    rank: int = -1
    world_size: int = -1


class DeviceProperties(Struct):
    id: int = -1
    name: str = "GPU"


class Document(Struct, rename="camel"):
    trace_events: list[TraceEvent] | None = None
    base_time_nanoseconds: int | None = None
    distributed_info: Distributed | None = None
    device_properties: list[DeviceProperties] | None = None
    compute_properties: list[DeviceProperties] | None = None


class NotATrace(ValueError):
    """The message completes "The file ..."."""


_decode_events = msgspec.json.Decoder(list[TraceEvent]).decode
_decode_document = msgspec.json.Decoder(Document).decode


class DocumentStream:
    """Iterating gives the events. After that, `document` has everything else, from before them and after."""

    def __init__(self, text: TextIO) -> None:
        self.document = Document()
        self._text = text
        self._buffer = ""
        self._events = 0

    def __iter__(self) -> Iterator[list[TraceEvent]]:
        try:
            head = self._skip_to_events()
            while (events := self._next_slice()) is not None:
                self._events += len(events)
                yield events
            while len(self._buffer) <= LONGEST_VALUE and self._read():
                pass
            if head == "[":
                yield _decode_events(head + self._buffer)
            else:
                self.document = _decode_document(head + self._buffer)
                yield self.document.trace_events or []
        except RecursionError:
            raise NotATrace("is nested too deeply to be a trace") from None
        except msgspec.ValidationError as error:
            raise NotATrace(f"is not a Kineto trace: {str(error)[:200]}, after {self._events:,} events") from None
        except msgspec.DecodeError as error:
            if "truncated" not in str(error):
                problem = str(error).partition(" (byte")[0].removeprefix("JSON is malformed: ")
                raise NotATrace(f"is not valid JSON after {self._events:,} events: {problem}") from None
            if len(self._buffer) > LONGEST_VALUE:
                raise NotATrace(f"has a value over {LONGEST_VALUE >> 20} MB long, which no trace has") from None
            raise NotATrace("is cut off: its JSON does not end. Export the trace again.") from None

    def _read(self) -> bool:
        more = self._text.read(max(SLICE, len(self._buffer)))
        # Kineto writes a copy's bandwidth as inf if it took no time, which is not JSON.
        self._buffer = (self._buffer + more).replace('GB/s)": inf', 'GB/s)": 0')
        return bool(more)

    def _skip_to_events(self) -> str:
        """Returns the text up to the bracket that opens the events."""
        self._read()
        self._buffer = self._buffer.lstrip()
        if not self._buffer:
            raise NotATrace("is empty")
        if self._buffer[0] == "[":
            self._buffer = self._buffer[1:]
            return "["
        if self._buffer[0] != "{":
            raise NotATrace("is neither a streamprof recording nor a Kineto trace in UTF-8")
        while True:
            for key in _EVENTS_KEY.finditer(self._buffer):
                head = self._buffer[: key.end()]
                if _parses(_decode_document, head + "]}") is not None:
                    self._buffer = self._buffer[key.end() :]
                    return head
            if len(self._buffer) > LONGEST_VALUE or not self._read():
                _decode_document(self._buffer)
                raise NotATrace('is JSON, but not a Kineto trace: it has no "traceEvents"')

    def _next_slice(self) -> list[TraceEvent] | None:
        """None once what is left must be parsed as the end of the document."""
        while len(self._buffer) <= LONGEST_VALUE and self._read():
            window = max(len(self._buffer) - SLICE // 8, 0)
            cuts = list(_BETWEEN_OBJECTS.finditer(self._buffer, window)) or list(
                _BETWEEN_OBJECTS.finditer(self._buffer)
            )
            # Arguments may hold lists of objects too, so there are several tries, each further back.
            for cut in (cuts[-back] for back in (1, 2, 3, 5, 8, 13, 34, 89, 233, 610) if back <= len(cuts)):
                if (events := _parses(_decode_events, f"[{self._buffer[: cut.start() + 1]}]")) is not None:
                    self._buffer = self._buffer[cut.end() - 1 :]
                    return events
        return None


def _parses(decode: Callable[[str], T], text: str) -> T | None:
    try:
        return decode(text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return None
