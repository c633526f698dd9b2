"""Parses a trace's JSON with msgspec, one slice of events at a time.

This module only guesses where one event ends and the next begins. Parsing verifies each guess, since a cut anywhere
else leaves a string or a bracket open.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TextIO, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from streamprof.formats.kineto.repair import LONGEST_RAW_NAME, Repaired

T = TypeVar("T")

SLICE = 1 << 20
LONGEST_VALUE = 32 << 20

_EVENTS_KEY = re.compile(r'"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(r"\}\s*,\s*\{")
_ERROR_OFFSET = re.compile(r"(?:JSON is malformed: )?(.*) \(byte (\d+)\)")
_EVENT_INDEX = re.compile(r"`\$(?:\.traceEvents)?\[(\d+)\]\.?([^`]*)`")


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
    sequence: Any = field(default=-1, name="Sequence number")
    # PyTorch gives these to the kernels of a collective.
    collective: Any = field(default=None, name="Collective name")
    collective_number: Any = field(default=None, name="Seq")
    elements_in: Any = field(default=None, name="In msg nelems")
    elements_out: Any = field(default=None, name="Out msg nelems")
    dtype: Any = None
    group: Any = field(default=None, name="Process Group Name")
    group_size: Any = field(default=None, name="Group size")
    group_ranks: Any = field(default=None, name="Process Group Ranks")
    group_rank: Any = field(default=None, name="Rank")
    source: Any = field(default=None, name="Src Rank")
    destination: Any = field(default=None, name="Dst Rank")
    streamprof: Raw = Raw()
    """In streamprof's exports, the event's original fields."""
    stack_id: Any = ""
    """In streamprof's exports, the id of the event's Python stack, or of the stack that the next field defines."""
    streamprof_stack: Raw = Raw()
    name: Any = None
    """In metadata, the name of a process or a thread."""
    # XLA's traces use these keys instead.
    correlation_id: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None


class TraceEvent(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    # These are kept as text, since a float would lose the last digits of an epoch time.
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
    """The file is not a valid trace. The message is worded to follow the file's name."""


class _Malformed(Exception):
    def __init__(self, problem: str, offset: int | None) -> None:
        """`offset` counts characters, and is None if the text ends too soon."""
        self.problem = problem
        self.offset = offset


# The decoders are not strict, since scripts that rewrite a trace may give its integers as "3" or 3.0.
_decode_events = msgspec.json.Decoder(list[TraceEvent], strict=False).decode
_decode_document = msgspec.json.Decoder(Document, strict=False).decode


class DocumentStream:
    """Iterating yields lists of events. Afterwards, `document` has the trace's other keys, wherever they were."""

    def __init__(self, text: TextIO) -> None:
        self.document = Document()
        self.events = 0
        self.unclosed = False
        """Whether the text ended after a whole event, with the array still open, as Chrome's format allows."""
        self._text = text
        self._buffer = ""
        self._consumed = 0

    def __iter__(self) -> Iterator[list[TraceEvent]]:
        try:
            head = self._skip_to_events()
            while (events := self._next_slice()) is not None:
                self.events += len(events)
                yield events
            while len(self._buffer) <= LONGEST_VALUE and self._read():
                pass
            events = self._last_slice(head)
            self.events += len(events)
            yield events
        except RecursionError:
            raise NotATrace("is nested too deeply to be a trace") from None
        except msgspec.ValidationError as error:
            problem = _EVENT_INDEX.sub(
                lambda found: f"event {self.events + int(found[1]) + 1:,}" + (found[2] and f", in {found[2]}"),
                str(error)[:200],
            )
            raise NotATrace(f"is not a Kineto trace: {problem}") from None
        except _Malformed as error:
            raise self._explained(error) from None

    def _explained(self, error: _Malformed) -> NotATrace:
        if error.offset is None and len(self._buffer) > LONGEST_VALUE:
            return NotATrace(f"has a value over {LONGEST_VALUE >> 20} MB long, which no trace has")
        position = self._position(self._consumed + (len(self._buffer) if error.offset is None else error.offset))
        if error.offset is None:
            return NotATrace(f"is cut off at {position}: its JSON does not end. Export the trace again.")
        return NotATrace(f"is not valid JSON at {position}: {error.problem}")

    def _position(self, offset: int) -> str:
        """Returns an offset's line and column. It rereads the text, since counting lines would slow valid traces."""
        line = column = 1
        self._text.seek(0)
        while offset and (part := self._text.read(min(offset, SLICE))):
            offset -= len(part)
            line += part.count("\n")
            column = len(part) - part.rindex("\n") if "\n" in part else column + len(part)
        return f"line {line:,}, column {column:,}"

    def _read(self) -> bool:
        more = self._text.read(max(SLICE, len(self._buffer)))
        self._buffer += more
        return bool(more)

    def _consume(self, length: int) -> None:
        self._consumed += length
        self._buffer = self._buffer[length:]

    def _skip_to_events(self) -> str:
        """Returns the text up to the bracket that opens the events."""
        self._read()
        self._consume(len(self._buffer) - len(self._buffer.lstrip()))
        if not self._buffer:
            raise NotATrace("is empty")
        if self._buffer[0] == "[":
            self._consume(1)
            return "["
        if self._buffer[0] != "{":
            raise NotATrace("is neither a streamprof recording nor a Kineto trace in UTF-8")
        while True:
            for key in _EVENTS_KEY.finditer(self._buffer):
                with suppress(_Malformed):
                    _decode(_decode_document, "", head := self._buffer[: key.end()], "]}")
                    self._consume(key.end())
                    return head
            if (too_long := len(self._buffer) > LONGEST_VALUE) or not self._read():
                try:
                    _decode(_decode_document, "", self._buffer)
                except _Malformed as error:
                    if error.offset is not None or not too_long:
                        raise
                raise NotATrace('is JSON, but not a Kineto trace: it has no "traceEvents"')

    def _next_slice(self) -> list[TraceEvent] | None:
        """Returns the next slice of events, or None if the rest must be parsed as the end of the document."""
        while len(self._buffer) <= LONGEST_VALUE and self._read():
            window = max(len(self._buffer) - SLICE // 32, 0)
            cuts = list(_BETWEEN_OBJECTS.finditer(self._buffer, window)) or list(
                _BETWEEN_OBJECTS.finditer(self._buffer)
            )
            # An event's arguments may also hold lists of objects, so several cuts are tried, each further back.
            for cut in (cuts[-back] for back in (1, 2, 3, 5, 8, 13, 34, 89, 233, 610) if back <= len(cuts)):
                try:
                    events = _decode(_decode_events, "[", self._buffer[: cut.start() + 1], "]")
                except _Malformed as error:
                    if "trailing characters" in error.problem:  # The events end before this cut.
                        return None
                    # A wrong cut can only cause an error in the name that it falls in. An earlier error is the file's
                    # own.
                    if error.offset is not None and error.offset < cut.start() - LONGEST_RAW_NAME:
                        raise
                else:
                    self._consume(cut.end() - 1)
                    return events
        return None

    def _last_slice(self, head: str) -> list[TraceEvent]:
        def parse(text: str, ending: str) -> list[TraceEvent]:
            if head == "[":
                return _decode(_decode_events, head, text, ending[:1])
            self.document = _decode(_decode_document, head, text, ending)
            return self.document.trace_events or []

        try:
            return parse(self._buffer, "")
        except _Malformed as error:
            if error.offset is None and len(self._buffer) <= LONGEST_VALUE:
                with suppress(_Malformed):
                    events = parse(self._buffer.rstrip().removesuffix(","), "]}")
                    self.unclosed = True
                    return events
            raise


def _decode(decode: Callable[[str], T], head: str, text: str, ending: str = "") -> T:
    """Decodes `head + text + ending`, repairing it if necessary. An error's offset counts from the start of `text`."""
    try:
        return decode(whole := f"{head}{text}{ending}")
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        if len(text) > LONGEST_VALUE and "truncated" in str(error):
            raise _Malformed(str(error), None) from None
    # Kineto writes a copy's bandwidth as inf if it took no time. That is too common to leave to the slower repair.
    if (finite := whole.replace('GB/s)": inf', 'GB/s)": 0  ')) != whole:
        with suppress(msgspec.DecodeError):
            return decode(finite)
    repaired = Repaired(whole)
    try:
        return decode(repaired.text)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        if not (found := _ERROR_OFFSET.match(str(error))):
            raise _Malformed(str(error), None) from None
        characters = len(repaired.text.encode()[: int(found[2])].decode(errors="ignore"))
        raise _Malformed(found[1], max(repaired.original_offset(characters) - len(head), 0)) from None
