"""Answers about the timeline: its lanes, one event in full, and the next match of a search."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import anyio
import msgspec
import numpy as np

from streamprof.analysis.names import short_name
from streamprof.hub.history import History
from streamprof.hub.marks import CALLS, DRAWN, STREAM, Label, Lane, Marks, lane_columns
from streamprof.model.batch import Batch
from streamprof.model.calls import SUBMITTING
from streamprof.model.events import ApiCall, Event, GpuWork, Pending
from streamprof.net.dashboard import questions
from streamprof.net.dashboard.feed import Feed

_LIVE_SPAN_NS = 2_000_000_000
_LANES_A_PAGE = 48
_LONGEST_LABEL = 400
_MAX_LINKS = 20
_LEAST_TELLING = {*Event.__struct_fields__, *GpuWork.__struct_fields__, "raw_name"} - {"range"}
_EVER = (0, 1 << 62)


def _lane_of(event: Event) -> Lane:
    return Lane(*(int(column[0]) for column in lane_columns(Batch.of([event]))))


def pending_lane(event: Pending) -> Lane:
    return (
        Lane(event.pid, CALLS, event.tid, 0)
        if event.what == "call"
        else Lane(event.pid, STREAM, event.device, event.stream)
    )


async def timeline(feed: Feed, question: questions.Timeline) -> dict[str, Any] | None:
    if (extent := feed.extent) is None:
        return None
    if question.end is None and (window := feed.latest_window):
        end, usual = window[1], min(window[1] - window[0], _LIVE_SPAN_NS)
    else:
        end = extent[1] if question.end is None else feed.origin + round(question.end)
        usual = _LIVE_SPAN_NS if feed.moving else extent[1] - extent[0]
    start = end - round(question.span or max(usual, 1))
    origin, pending = feed.origin, feed.pending()
    ranks = {process.pid: process.rank for process in feed.hub.processes.values()}

    def draw(history: History) -> dict[str, Any]:
        marks, coarse = history.draw(start, end, question.width)
        lanes = {*(marks.lanes if marks else ()), *map(pending_lane, pending)}
        # Within a process: its streams, then each thread's ranges above its calls.
        ordered = sorted(
            lanes, key=lambda one: (ranks.get(one.pid, -1), one.pid, one.sort != STREAM, one.major, one.sort, one.minor)
        )
        first = min(question.first_lane, max(len(ordered) - 1, 0) // _LANES_A_PAGE * _LANES_A_PAGE)
        return {
            "start": start - origin,
            "end": end - origin,
            "lanes": [_lane(lane, marks, origin) for lane in ordered[first : first + _LANES_A_PAGE]],
            "first_lane": first,
            "lanes_a_page": _LANES_A_PAGE,
            "lane_count": len(ordered),
            "labels": [
                [label.kind, label.name[:_LONGEST_LABEL], short_name(label.name)[:_LONGEST_LABEL]]
                for label in (marks.labels if marks else ())
            ],
            "tracks": [
                {**track._asdict(), "time": (times - origin).tolist(), "peak": peaks.tolist(), "last": lasts.tolist()}
                for track, (times, peaks, lasts) in feed.tracks.draw(start, end, question.width).items()
            ],
            "coarse": coarse,
        }

    answer = await anyio.to_thread.run_sync(draw, feed.history, limiter=feed.quick)
    if answer["coarse"] and feed.archive():
        answer = await anyio.to_thread.run_sync(lambda: draw(feed.in_detail(start, end)), limiter=feed.slow)
    return answer | feed.blind_spots(start, end)


def _lane(lane: Lane, marks: Marks | None, origin: int) -> dict[str, Any]:
    """Its marks, in columns."""
    if marks is None or lane not in marks.lanes:
        return {"key": lane, **{name: [] for name in ("start", "length", "label", "count", "total", "longest")}}
    rows = slice(*np.searchsorted(marks.lane, np.array([0, 1]) + marks.lanes.index(lane)))
    columns = {
        "start": marks.start[rows] - origin,
        "length": marks.end[rows] - marks.start[rows],
        **{name: getattr(marks, name)[rows] for name in ("label", "count", "total", "longest")},
    }
    return {"key": lane} | {name: column.tolist() for name, column in columns.items()}


def _place(event: Event, origin: int) -> dict[str, Any]:
    return {"lane": _lane_of(event), "start": event.start_ns - origin, "end": event.end_ns - origin}


def _drawn_batches(history: History, start: int, end: int) -> Iterator[Batch[Event]]:
    return (batch for leaf in history.leaves(start, end) for batch in leaf.batches() if issubclass(batch.type, DRAWN))


def _linked(history: History, event: Event) -> list[Event]:
    """The call behind some work, or the first work of a call."""
    if isinstance(event, GpuWork):
        batches = (
            batch for batch in _drawn_batches(history, event.launch_ns, event.launch_ns) if batch.type is ApiCall
        )
    elif isinstance(event, ApiCall) and event.group in SUBMITTING:
        leaves = (
            leaf
            for leaf in history.leaves(event.start_ns - 10**9, _EVER[1])
            if leaf.work_ids[0] <= event.correlation_id <= leaf.work_ids[1]
        )
        batches = (batch for leaf in leaves for batch in leaf.batches() if issubclass(batch.type, GpuWork))
    else:
        return []
    found = (
        batch.select((batch["pid"] == event.pid) & (batch["correlation_id"] == event.correlation_id))
        for batch in batches
    )
    return list(islice((other for batch in found for other in batch), _MAX_LINKS))


def details(feed: Feed, question: questions.Details) -> dict[str, Any] | None:
    start, end = feed.absolute(question.span)
    history = feed.in_detail(start, end)
    candidates: list[Event] = []
    for batch in _drawn_batches(history, start, end):
        in_lane = [column == key for column, key in zip(lane_columns(batch), question.lane, strict=True)]
        if (mask := np.logical_and.reduce([*in_lane, batch["start_ns"] >= start, batch["start_ns"] <= end])).any():
            candidates += batch.select(np.array([np.where(mask, batch.duration_ns, -1).argmax()]))
    if (event := max(candidates, key=lambda event: event.duration_ns, default=None)) is None:
        return None
    blank = type(event)()
    # As text, because ids and epoch times do not fit the page's numbers.
    fields = {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in sorted(msgspec.structs.asdict(event).items(), key=lambda item: item[0] in _LEAST_TELLING)
        if name != "name" and (value != getattr(blank, name) or name == "result")
    }
    launched = event.start_ns - event.launch_ns if isinstance(event, GpuWork) and event.launch_ns else None
    links = [{"name": short_name(other.name), **_place(other, feed.origin)} for other in _linked(history, event)]
    return {
        "kind": event.kind,
        "name": event.name,
        "fields": fields,
        "delay": launched,
        "links": links,
        **_place(event, feed.origin),
    }


def search(feed: Feed, question: questions.Search) -> dict[str, Any] | None:
    """The match that starts next after a time, or next before it, going round at the end."""
    needle, after = question.text.lower(), feed.origin + round(question.after)

    @cache
    def wanted(label: Label) -> bool:
        return needle in label.name.lower()

    sign, matches, earlier = (-1 if question.backwards else 1), 0, 0
    best: tuple[bool, int, int, Lane] | None = None
    history = feed.in_detail(after, after + 1) if question.recall else feed.history
    for leaf in history.leaves(*_EVER):
        if any(map(wanted, leaf.labels)):
            marks = leaf.marks(*_EVER, wanted)
            matches += len(marks)
            ahead = (marks.start - after) * sign
            row = np.lexsort((ahead, ahead <= 0))[0]
            own = bool(ahead[row] <= 0), int(ahead[row]), int(marks.end[row]), marks.lanes[marks.lane[row]]
            best = min(best or own, own)
    if best is None:
        return None
    start = after + best[1] * sign
    for leaf in history.leaves(0, start):
        earlier += int((leaf.marks(*_EVER, wanted).start < start).sum()) if any(map(wanted, leaf.labels)) else 0
    return {
        "lane": best[3],
        "start": start - feed.origin,
        "end": best[2] - feed.origin,
        "number": earlier + 1,
        "matches": matches,
    }
