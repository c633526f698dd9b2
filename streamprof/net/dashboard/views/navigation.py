"""Going to one event of the timeline: by a click, by a search, by the arrow keys, or by a link from another view."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Annotated, Literal

import anyio
import numpy as np
from msgspec import Meta, structs

from streamprof.analysis.collectives.libraries import is_communication
from streamprof.analysis.tables import is_pageable, is_tiny
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import ApiCall, Event, Kernel, Memcpy, Memset, Range, Trait, kinds_with
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.places import ALL_TIME, EpochPlace, event_matcher, in_lane, starting_at
from streamprof.net.dashboard.questions import Id, LaneKey, Place, Span, Time
from streamprof.timeline.history import History
from streamprof.timeline.leaf import Leaf
from streamprof.timeline.marks import Label, Lane

Subject = Annotated[
    Literal["work", "kernels", "communication", "copies", "pageable_copies", "tiny_copies", "api", "ranges"],
    Meta(title="Subject", description="The sort of event that a link leads to."),
]

# A link's event is looked for in at most this many leaves of the history, the nearest first.
_MAX_LEAVES_OPENED = 64


def _longer_than_mean(batch: Batch[Event], mask: Array) -> Array:
    """Narrows a mask to the events that last at least its mean, which are the best examples of where time goes."""
    durations = batch.duration_ns
    longer: Array = mask & (durations >= durations[mask].sum() // max(mask.sum(), 1))
    return longer


# For each subject: its kinds of event, and a function that gives a mask of the events that qualify.
_SUBJECTS: dict[Subject, tuple[tuple[type[Event], ...], Callable[[Batch[Event]], Array] | None]] = {
    "work": (kinds_with(Trait.GPU_WORK), None),
    "kernels": ((Kernel,), None),
    "communication": ((Kernel,), lambda batch: _longer_than_mean(batch, batch.texts("name").test(is_communication))),
    "copies": ((Memcpy, Memset), None),
    "pageable_copies": ((Memcpy,), lambda batch: _longer_than_mean(batch, is_pageable(batch))),
    "tiny_copies": ((Memcpy,), is_tiny),
    "api": ((ApiCall,), None),
    "ranges": ((Range,), None),
}


class PickQuestion(Question, tag="pick", frozen=True):
    """Finds the longest event of a lane that starts in a span."""

    lane: LaneKey
    span: Span

    async def answer(self, client: Client) -> Place | None:
        return await anyio.to_thread.run_sync(pick, client.feed, self, limiter=client.feed.quick)


class Match(Place, frozen=True):
    number: int
    """Its position among the `matches`, from 1."""
    matches: int


class SearchQuestion(Question, tag="search", frozen=True):
    """Finds the next match after an event or a time, and wraps around at the end."""

    text: str
    after: Place | Time
    backwards: bool = False

    async def answer(self, client: Client) -> Match | None:
        return await anyio.to_thread.run_sync(search, client.feed, self, limiter=client.feed.slow)


class NeighbourQuestion(Question, tag="neighbour", frozen=True):
    """Finds the next event of the same lane."""

    after: Place
    backwards: bool = False

    async def answer(self, client: Client) -> Place | None:
        return await anyio.to_thread.run_sync(neighbour, client.feed, self, limiter=client.feed.quick)


class LocateQuestion(Question, tag="locate", frozen=True):
    """Finds the event that a link leads to: the one of its subject that starts nearest to the start of a span."""

    subject: Subject
    span: Span
    gpu: str = ""
    pid: Id | None = None
    name: str = ""
    """Among events that start together, one whose name starts with this is preferred."""

    async def answer(self, client: Client) -> Place | None:
        return await anyio.to_thread.run_sync(locate, client.feed, self, limiter=client.feed.quick)


def pick(feed: Feed, question: PickQuestion) -> Place | None:
    start, end = feed.absolute(question.span)
    lane, places = Lane(*question.lane), []
    for leaf in feed.in_detail(start, end).leaves(start, end):
        marks = leaf.marks(start, end)
        if (mask := in_lane(marks, lane) & (marks.start >= start)).any():
            row = np.where(mask, marks.longest, -1).argmax()
            places.append(EpochPlace(int(marks.start[row]), lane, int(marks.end[row])))
    return max(places, key=lambda place: place.end - place.start).for_page(feed.origin) if places else None


def search(feed: Feed, question: SearchQuestion) -> Match | None:
    matches, origin, backwards = event_matcher(question.text), feed.origin, question.backwards
    stepper = _Stepper(feed.history, lambda label: matches(label.name))
    given = question.after
    after = EpochPlace.from_page(given, origin) if isinstance(given, Place) else origin + round(given)
    place = stepper.step(after, backwards=backwards) or stepper.step(ALL_TIME[backwards], backwards=backwards)
    if place is None:
        return None
    earlier, count = sum(other < place for other in stepper.at(place.start)), 0
    for starts in map(stepper.starts, feed.history.leaves(*ALL_TIME)):
        earlier, count = earlier + int((starts < place.start).sum()), count + len(starts)
    return Match(**structs.asdict(place.for_page(origin)), number=earlier + 1, matches=count)


def neighbour(feed: Feed, question: NeighbourQuestion) -> Place | None:
    after = EpochPlace.from_page(question.after, feed.origin)
    stepper = _Stepper(feed.in_detail(after.start, after.start + 1), lambda _: True, after.lane)
    place = stepper.step(after, backwards=question.backwards)
    return place.for_page(feed.origin) if place else None


def locate(feed: Feed, question: LocateQuestion) -> Place | None:
    start, end = feed.absolute(question.span)
    history = feed.in_detail(start, start + 1)
    kinds, qualifies = _SUBJECTS[question.subject]

    def is_named(name: str) -> bool:
        return name.startswith(question.name)

    def candidates(leaf: Leaf) -> Iterator[tuple[tuple[int, ...], Event]]:
        """Yields the best event of each batch with its sort key. The lowest key is the best."""
        for batch in (batch for batch in leaf.batches() if batch.type in kinds):
            if question.gpu and batch.has(Trait.GPU_WORK):
                batch = batch.where(batch.texts("gpu").equals(question.gpu))
            if question.pid is not None:
                batch = batch.where(batch["pid"] == question.pid)
            if len(batch) and len(batch := batch.where(qualifies(batch)) if qualifies else batch):
                keys = abs(batch["start_ns"] - start), ~batch.texts("name").test(is_named), abs(batch["end_ns"] - end)
                row = np.lexsort(keys[::-1])[:1]
                yield tuple(int(key[row[0]]) for key in keys), next(iter(batch.select(row)))

    found: list[tuple[tuple[int, ...], Event]] = []
    for distance, leaf in islice(_nearest_leaves(history, start), _MAX_LEAVES_OPENED):
        if any(key[0] < distance for key, _ in found):
            break
        found += candidates(leaf)
    if not found:
        return None
    _, event = min(found, key=lambda pair: pair[0])
    own = EpochPlace.of(event)
    twins = (place for place, label in starting_at(history, own.start) if label.name == event.name)
    return next((place for place in twins if place[:3] == own[:3]), own).for_page(feed.origin)


def _nearest_leaves(history: History, time: int) -> list[tuple[int, Leaf]]:
    """Returns every leaf with its distance from a time, the nearest first."""
    leaves = ((max(leaf.start - time, time - leaf.end, 0), leaf) for leaf in history.leaves(*ALL_TIME))
    return sorted(leaves, key=lambda pair: pair[0])


class _Stepper:
    """Steps through the events that have a wanted label and, if a lane is given, are in that lane."""

    def __init__(self, history: History, wanted: Callable[[Label], bool], lane: Lane | None = None) -> None:
        self._history, self._wanted, self._lane = history, cache(wanted), lane

    def at(self, time: int) -> list[EpochPlace]:
        found = starting_at(self._history, time)
        return [place for place, label in found if self._wanted(label) and self._lane in (None, place.lane)]

    def starts(self, leaf: Leaf) -> Array:
        if not any(map(self._wanted, leaf.labels)):
            return np.zeros(0, np.int64)
        marks = leaf.marks(*ALL_TIME, self._wanted)
        return marks.start[in_lane(marks, self._lane)] if self._lane else marks.start

    def step(self, after: EpochPlace | int, *, backwards: bool) -> EpochPlace | None:
        """Returns the next event after an event or a time, or None if there is none."""
        sign, time = -1 if backwards else 1, after.start if isinstance(after, EpochPlace) else after
        if isinstance(after, EpochPlace):
            for place in self.at(time)[::sign]:
                if place < after if backwards else place > after:
                    return place
        best: int | None = None
        for distance, leaf in _nearest_leaves(self._history, time):
            if best is not None and distance >= best:
                break
            if leaf.start < time if backwards else leaf.end > time:
                ahead = (self.starts(leaf) - time) * sign
                if len(ahead := ahead[ahead > 0]):
                    best = min(int(ahead.min()), best or ALL_TIME[1])
        # On a live source, the history may have dropped the event in the meantime.
        return None if best is None else next(iter(self.at(time + best * sign)[::sign]), None)
