"""The details of one event of the timeline: its fields, what it holds or is part of, and its launch or its work."""

from itertools import chain, islice
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta, Struct, structs

from streamprof.analysis.collectives.libraries import is_communication
from streamprof.analysis.names import short_name, short_site
from streamprof.model.batch import Batch, events_of
from streamprof.model.calls import SUBMITTING
from streamprof.model.events import ApiCall, Collective, Event, GpuWork, Graph, Kernel, Trait
from streamprof.model.stacks import REASONS
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.frames import StackFrame, shortened, stack_for_page
from streamprof.net.dashboard.places import ALL_TIME, EpochPlace, drawn_batches, event_at
from streamprof.net.dashboard.questions import LaneKey, Place, Span, Time
from streamprof.timeline.history import History
from streamprof.timeline.marks import Lane, shown_reason

_MAX_LINKS = 20
_ORIGIN_FIELDS = ("site", "operator", "stage", "reason", "gil_site")
_NOT_LISTED = {"name", "stack", "nodes", *_ORIGIN_FIELDS}
_LISTED_LAST = {*Event.__struct_fields__, *GpuWork.__struct_fields__, "raw_name"} - {"range"}


class LinkedEvent(Place, frozen=True):
    name: str


class Node(Struct):
    """A `GraphNode`, with short names."""

    name: str
    count: int
    site: str


class CollectiveCall(Struct):
    """These are the fields of a `Collective`."""

    name: str
    bytes: int
    communicator: str
    rank: int
    size: int
    sequence: int
    peer: int


class Details(Place, frozen=True):
    kind: str
    name: str
    origin: dict[str, str]
    """What is known of its site, operator and stage or, for a host sample, of what the thread was doing."""
    stack: list[StackFrame]
    """Its Python stack, innermost first."""
    fields: dict[str, str]
    """The other fields that differ from their defaults. They are text, because ids and epoch times are too large."""
    delay: int | None
    """For GPU work, the time from its launch to its start."""
    links: list[LinkedEvent]
    """The call that launched it or, for a call, the first of the `link_count` pieces of work that it launched."""
    link_count: int
    nodes: list[Node]
    """For a graph that was traced whole, what was captured into it."""
    collectives: list[CollectiveCall]
    """For a communication kernel, the first of the `collective_count` that it ran. A group has several."""
    collective_count: int


class DetailsQuestion(Question, tag="details", frozen=True):
    """Describes the event at a `Place`."""

    lane: LaneKey
    span: Span
    """It begins at the event's start."""
    end: Time
    twin: Annotated[int, Meta(ge=0)] = 0

    async def answer(self, client: Client) -> Details | None:
        return await anyio.to_thread.run_sync(self._describe, client.feed, limiter=client.feed.quick)

    def _describe(self, feed: Feed) -> Details | None:
        start, end = feed.absolute(self.span)
        history, origin = feed.in_detail(start, end), feed.origin
        place = EpochPlace(start, Lane(*self.lane), origin + round(self.end), self.twin)
        if (event := event_at(history, place)) is None:
            return None
        linked, launch_ns = _linked(history, event), _launch_ns(event)
        collectives = _collectives(history, event)
        return Details(
            **structs.asdict(place.for_page(origin)),
            kind=event.kind,
            name=event.name,
            origin=_origin(event),
            stack=stack_for_page(getattr(event, "stack", ())),
            fields=_fields(event),
            delay=event.start_ns - launch_ns if launch_ns else None,
            links=[
                LinkedEvent(**structs.asdict(EpochPlace.of(other).for_page(origin)), name=short_name(other.name))
                for other in islice(chain.from_iterable(linked), _MAX_LINKS)
            ],
            link_count=sum(map(len, linked)),
            nodes=_nodes(event),
            collectives=[
                msgspec.convert(one, CollectiveCall, from_attributes=True) for one in collectives[:_MAX_LINKS]
            ],
            collective_count=len(collectives),
        )


def _launch_ns(event: Event) -> int:
    """Returns when GPU work was launched, or 0 if that is not known or the event is not GPU work."""
    return getattr(event, "launch_ns", 0)


def _origin(event: Event) -> dict[str, str]:
    known = {name: value for name in _ORIGIN_FIELDS if (value := getattr(event, name, ""))}
    if reason := shown_reason(known.get("reason", ""), in_worker=getattr(event, "worker", -1) >= 0):
        known["reason"] = REASONS.get(reason, reason)
    return known


def _fields(event: Event) -> dict[str, str]:
    blank = type(event)()
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in sorted(structs.asdict(event).items(), key=lambda item: item[0] in _LISTED_LAST)
        if name not in _NOT_LISTED and (value != getattr(blank, name) or name == "result")
    }


def _nodes(event: Event) -> list[Node]:
    nodes = sorted(event.nodes, key=lambda node: -node.count) if isinstance(event, Graph) else []
    return [Node(shortened(short_name(node.name)), node.count, short_site(node.site)) for node in nodes]


def _collectives(history: History, event: Event) -> list[Collective]:
    if not (isinstance(event, Kernel) and is_communication(event.name)):
        return []
    batches = (batch for leaf in history.leaves(event.start_ns, event.start_ns) for batch in leaf.batches())
    return [
        one
        for one in events_of(Collective, batches)
        if (one.pid, one.gpu, one.stream) == (event.pid, event.gpu, event.stream)
        and one.start_ns <= event.start_ns
        and event.end_ns <= one.end_ns
    ]


def _linked(history: History, event: Event) -> list[Batch[Event]]:
    """Returns the call that launched some GPU work, or the work that a call launched."""
    if Trait.GPU_WORK in event.traits:
        launch_ns = _launch_ns(event)
        batches = (batch for batch in drawn_batches(history, launch_ns, launch_ns) if batch.type is ApiCall)
    elif isinstance(event, ApiCall) and event.group in SUBMITTING:
        leaves = (
            leaf
            for leaf in history.leaves(event.start_ns - 10**9, ALL_TIME[1])
            if leaf.work_ids[0] <= event.correlation_id <= leaf.work_ids[1]
        )
        batches = (batch for leaf in leaves for batch in leaf.batches() if batch.has(Trait.GPU_WORK))
    else:
        return []
    return [
        batch.select((batch["pid"] == event.pid) & (batch["correlation_id"] == event.correlation_id))
        for batch in batches
    ]
