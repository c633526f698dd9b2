"""What the page may ask. web/src/protocol.ts mirrors these, and describes the answers.

Epoch nanoseconds do not fit a JavaScript number, so all times are counted from the stream's origin.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Time = Annotated[float, Meta(ge=-1e18, le=1e18)]
Span = tuple[Time, Time]
Width = Annotated[int, Meta(ge=1, le=8192)]


class Question(Struct, tag_field="ask", forbid_unknown_fields=True, frozen=True):
    pass


class Status(Question, tag="status", frozen=True):
    pass


class Overview(Question, tag="overview", frozen=True):
    width: Width


class Timeline(Question, tag="timeline", frozen=True):
    width: Width
    span: Annotated[float, Meta(ge=1, le=1e18)] | None = None
    """None leaves it to the server: the last seconds of a live source, or all of a finished one."""
    end: Time | None = None
    """None follows the newest events."""
    first_lane: Annotated[int, Meta(ge=0)] = 0


class Figures(Question, tag="figures", frozen=True):
    span: Span | None = None
    """None is the whole run."""
    containing: str = ""


class Details(Question, tag="details", frozen=True):
    """The longest event of a lane that starts in a span."""

    lane: tuple[int, int, int, int]
    span: Span


class Search(Question, tag="search", frozen=True):
    text: str
    after: Time
    backwards: bool = False
    recall: bool = False
    """Looks only near that time, in the recording if need be."""


class Ranks(Question, tag="ranks", frozen=True):
    span: Span | None = None
    step: str = ""
    """The range whose repeats are the columns. With none, they are slices of time."""


class Compare(Question, tag="compare", frozen=True):
    baseline: Span
    span: Span | None = None
    """None is the latest span as long as the baseline."""


class Download(Question, tag="download", frozen=True):
    span: Span | None
    format: Literal[".json.gz", ".pftrace", ".arrows", ".parquet"]


class SetPaused(Question, tag="pause", frozen=True):
    """Pauses or resumes the job's tracing."""

    paused: bool


AnyQuestion = SetPaused | Status | Overview | Timeline | Figures | Details | Search | Ranks | Compare | Download


class Unanswerable(Exception):
    """The message is shown on the page."""
