"""The JSON frames that a server sends."""

import inspect
from functools import cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from msgspec import Struct

from streamprof.analysis.collectives.results import Hang
from streamprof.analysis.report import Report
from streamprof.model.events import KINDS, Process

PROTOCOL = 1

if TYPE_CHECKING:
    AnyEvent = Any
else:
    AnyEvent = reduce(or_, KINDS.values())


class Frame(Struct, tag_field="type"):
    seq: int
    """How many events the stream has had up to here, whether or not they were sent to this client."""


class Hello(Frame, tag="hello"):
    """The first frame. To resume, reconnect with resume=<id>&after=<the last seq>."""

    protocol: int
    id: str
    title: str
    mode: str
    origin_ns: str
    """What times are counted from with relative=true. It is text because it does not fit a double."""
    processes: list[Process]


class Events(Frame, tag="events"):
    """Events of one kind."""

    events: list[AnyEvent]


class Missed(Frame, tag="missed"):
    """The server no longer holds the `count` events before `seq`, of which any number may have matched the filter."""

    count: int


class Window(Frame, tag="window"):
    """With windows=SECONDS, these come in place of events, and `seq` counts them."""

    report: Report


class Hangs(Frame, tag="hangs"):
    """The hangs of a live source. One comes whenever they change, whatever the filter, and an empty one ends them."""

    hangs: list[Hang]


class Progress(Frame, tag="progress"):
    """Nothing has matched up to here. One also answers each change of filter, and one carries new notices."""

    filter_changed: bool = False
    """Whether a new filter holds from this `seq` on."""
    notices: list[str] = []
    """What limits the server's events, such as a file that is cut off. Each is sent once on a connection."""
    notice_codes: list[str] = []
    """The code of each of the notices, in the same order."""


class Error(Frame, tag="error"):
    """A change of filter was refused, and the old one holds."""

    message: str


class End(Frame, tag="end"):
    """The source has ended, and everything has been sent."""

    exit_status: int | None
    error: str | None = None
    """If the source failed, why. Its events are then incomplete."""


AnyFrame = Hello | Events | Missed | Window | Hangs | Progress | Error | End

_TYPES = frozenset(frame.__struct_config__.tag for frame in get_args(AnyFrame))
_decode_frame = msgspec.json.Decoder(AnyFrame).decode


class _Header(Struct):
    type: str


def decode(message: str) -> Frame | None:
    """Returns the frame, or None if its type is one that a newer streamprof has added.

    Raises `msgspec.DecodeError` if it is malformed.
    """
    return _decode_frame(message) if msgspec.json.decode(message, type=_Header).type in _TYPES else None


def _normalized(node: Any) -> Any:
    """Versions of msgspec differ in how they indent descriptions, and in where they put null in a union."""
    if isinstance(node, list):
        return sorted(map(_normalized, node), key=lambda item: item == {"type": "null"})
    if isinstance(node, dict):
        return {
            key: inspect.cleandoc(value) if key == "description" and isinstance(value, str) else _normalized(value)
            for key, value in node.items()
        }
    return node


@cache
def schema() -> bytes:
    header = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"streamprof stream, protocol {PROTOCOL}",
    }
    document = header | _normalized(msgspec.json.schema(AnyFrame))
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
