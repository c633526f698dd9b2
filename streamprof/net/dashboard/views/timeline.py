"""The timeline: the lanes and counter tracks of a span, with about one mark for each pixel."""

from typing import Annotated

import anyio
import numpy as np
from msgspec import Meta, Struct

from streamprof.analysis.names import short_name, short_site
from streamprof.model.events import HostSample, Trait, kinds_with
from streamprof.model.stacks import REASONS
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.lanes import in_display_order, waiting_lanes
from streamprof.net.dashboard.places import event_matcher, lane_of, pending_lane
from streamprof.net.dashboard.questions import BlindSpots, LaneKey, Time, Width
from streamprof.timeline.history import History
from streamprof.timeline.marks import Label as MarkLabel
from streamprof.timeline.marks import Lane, Marks

PAGE_CONSTANTS = {"REASONS": REASONS}

_LIVE_SPAN_NS = 2_000_000_000
_LANES_A_PAGE = 48
_MAX_LABEL_LENGTH = 400

# For each sort of thread lane, the first kind that is drawn in it.
_THREAD_LANE_KINDS = {lane_of(kind()).sort: kind for kind in reversed(kinds_with(Trait.THREAD_LANE))}


class Label(Struct, array_like=True):
    """A name in the timeline. Long names are cut, so the server says whether the whole name matches the search."""

    kind: str
    name: str
    short: str
    matches: bool
    reason: str
    """What a host sample's thread was doing."""


class LaneMarks(Struct):
    """A lane's marks, as columns. A mark stands for `count` events, and has the label of the longest."""

    key: LaneKey
    thread_lane: str | None
    """The name of a thread's lane, such as "calls". A GPU's stream has none."""
    nested: bool
    """Whether the thread has one such lane for each depth."""
    start: list[int] = []
    length: list[int] = []
    label: list[int] = []
    """Positions in the timeline's `labels`."""
    count: list[int] = []
    total: list[int] = []
    longest: list[int] = []


class Track(Struct):
    """A counter. For each pixel in which it changes, it has the time, the highest value and the last value."""

    pid: int
    device: int
    gpu: str
    name: str
    unit: str
    time: list[int]
    peak: list[float]
    last: list[float]


class Timeline(BlindSpots):
    start: int
    end: int
    lanes: list[LaneMarks]
    """One page of the `lane_count` lanes, from `first_lane` on."""
    first_lane: int
    lanes_a_page: int
    lane_count: int
    waiting_threads: int
    """How many threads only wait. Their lanes are sent only if the question asks for them."""
    labels: list[Label]
    tracks: list[Track]
    more_tracks: bool
    """Whether there were more counters than the server keeps."""
    coarse: bool
    """Whether only a downsampled view of the span is left."""


class TimelineQuestion(Question, tag="timeline", frozen=True):
    answered_at_close = True

    width: Width
    span: Annotated[float, Meta(ge=1, le=1e18)] | None = None
    """The length to show. By default it is the last seconds of a live source, or all of a finished one."""
    end: Time | None = None
    """By default the timeline follows the newest events."""
    first_lane: Annotated[int, Meta(ge=0)] = 0
    lane: LaneKey | None = None
    """A lane to draw even if it is empty. Its page of lanes is sent, whatever `first_lane` says."""
    search: str = ""
    waiting: bool = False
    """Whether to include the lanes of threads that only wait."""

    async def answer(self, client: Client) -> Timeline | None:
        feed = client.feed
        if (extent := feed.extent) is None:
            return None
        start, end = self._span_to_show(feed, extent)
        origin, pending, blind_spots = feed.origin, feed.pending(), feed.blind_spots(start, end)
        ranks = {process.pid: process.rank for process in feed.hub.processes.values()}
        wanted, matches = Lane(*self.lane) if self.lane else None, event_matcher(self.search)

        def draw(history: History) -> Timeline:
            marks, coarse = history.draw(start, end, self.width)
            lanes = {*(marks.lanes if marks else ()), *map(pending_lane, pending), *([wanted] if wanted else [])}
            waiting = waiting_lanes(lanes, feed.threads)
            ordered = in_display_order(lanes if self.waiting else lanes - (waiting - {wanted}), ranks)
            first = ordered.index(wanted) if wanted else min(self.first_lane, max(len(ordered) - 1, 0))
            first -= first % _LANES_A_PAGE
            return Timeline(
                start=start - origin,
                end=end - origin,
                lanes=[lane_marks(lane, marks, origin) for lane in ordered[first : first + _LANES_A_PAGE]],
                first_lane=first,
                lanes_a_page=_LANES_A_PAGE,
                lane_count=len(ordered),
                waiting_threads=len(waiting),
                labels=[
                    label_for_page(label, matches=matches(label.name)) for label in (marks.labels if marks else ())
                ],
                tracks=[
                    Track(*track, time=(times - origin).tolist(), peak=peaks.tolist(), last=lasts.tolist())
                    for track, (times, peaks, lasts) in feed.tracks.draw(start, end, self.width).items()
                ],
                more_tracks=feed.tracks.left_out,
                coarse=coarse,
                **blind_spots,
            )

        timeline = await anyio.to_thread.run_sync(draw, feed.history, limiter=feed.quick)
        if timeline.coarse and feed.archive():
            timeline = await anyio.to_thread.run_sync(lambda: draw(feed.in_detail(start, end)), limiter=feed.slow)
        return timeline

    def _span_to_show(self, feed: Feed, extent: tuple[int, int]) -> tuple[int, int]:
        if self.end is None and (window := feed.latest_window):
            end, usual = window[1], min(window[1] - window[0], _LIVE_SPAN_NS)
        else:
            end = extent[1] if self.end is None else feed.origin + round(self.end)
            usual = _LIVE_SPAN_NS if feed.moving else extent[1] - extent[0]
        return end - round(self.span or max(usual, 1)), end


def label_for_page(label: MarkLabel, *, matches: bool) -> Label:
    cut, short = slice(_MAX_LABEL_LENGTH), (short_site if label.kind == HostSample.kind else short_name)(label.name)
    return Label(label.kind, label.name[cut], short[cut], matches, label.reason[cut])


def lane_marks(lane: Lane, marks: Marks | None, origin: int) -> LaneMarks:
    kind = _THREAD_LANE_KINDS.get(lane.sort)
    thread_lane, nested = (kind.lane, "depth" in kind.__struct_fields__) if kind else (None, False)
    if marks is None or lane not in marks.lanes:
        return LaneMarks(lane, thread_lane, nested)
    rows = slice(*np.searchsorted(marks.lane, np.array([0, 1]) + marks.lanes.index(lane)))
    return LaneMarks(
        lane,
        thread_lane,
        nested,
        start=(marks.start[rows] - origin).tolist(),
        length=(marks.end[rows] - marks.start[rows]).tolist(),
        label=marks.label[rows].tolist(),
        count=marks.count[rows].tolist(),
        total=marks.total[rows].tolist(),
        longest=marks.longest[rows].tolist(),
    )
