"""What the dashboard asks for and is told. web/src/protocol.ts mirrors these types.

Epoch nanoseconds do not fit a JavaScript number, so times are counted from the origin, the first time seen.
"""

from typing import Annotated

from msgspec import Meta, Struct

_Time = Annotated[float, Meta(ge=-1e18, le=1e18)]


class Query(Struct, forbid_unknown_fields=True):
    width: Annotated[int, Meta(ge=1, le=8192)]
    span: Annotated[float, Meta(ge=1, le=1e18)] | None = None
    """None leaves it to the server: the last seconds of a live source, or all of a finished one."""
    end: _Time | None = None
    """None follows the newest events."""


class Row(Struct):
    name: str
    short: str
    count: int
    total_ns: int
    max_ns: int
    failed: int


class Table(Struct):
    """The rows with the most time. The other fields cover all rows, shown or not."""

    rows: list[Row]
    names: int
    count: int
    total_ns: int


class GpuState(Struct):
    uuid: str
    name: str
    busy: float | None
    """The share of the time from its first work to its last."""
    busy_in_view: float | None


class Label(Struct):
    kind: str
    name: str
    short: str


class Lane(Struct):
    """A lane's marks, in columns. A mark stands for `count` events, and is labelled by the longest."""

    group: str
    title: str
    start: list[int]
    end: list[int]
    label: list[int]
    count: list[int]
    total_ns: list[int]
    longest_ns: list[int]


class Timeline(Struct):
    start: int
    end: int
    lanes: list[Lane]
    hidden_lanes: int
    labels: list[Label]
    lost: list[tuple[int, int]]
    forgotten_until: int | None


class View(Struct):
    title: str
    mode: str
    ended: bool
    exit_status: int | None
    notices: list[str]
    events: int
    rate: float
    lost: int
    untimed: int
    gpus: list[GpuState]
    tables: dict[str, Table]
    timeline: Timeline | None
