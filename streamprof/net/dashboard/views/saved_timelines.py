"""The timelines of an HTML file: the whole run downsampled, and a typical step and the slowest in detail."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.model.columns import Array
from streamprof.model.events import Process
from streamprof.net.dashboard.lanes import in_display_order, waiting_lanes
from streamprof.net.dashboard.views.timeline import Timeline, Track, label_for_page, lane_marks
from streamprof.timeline import tracks
from streamprof.timeline.history import History
from streamprof.timeline.marks import Marks
from streamprof.timeline.threads import Threads

Times = tuple[int, int]

RUN_WIDTH, STEP_WIDTH = 1 << 13, 1 << 22
"""How many slices of time a timeline has at most."""
_MAX_MARKS = 60_000
_MAX_LANES = 48
_TRACK_POINTS = 1024


class Step(NamedTuple):
    title: str
    number: int
    span: Times

    @property
    def surroundings(self) -> Times:
        margin = (self.span[1] - self.span[0]) // 4
        return self.span[0] - margin, self.span[1] + margin


class Drawn(NamedTuple):
    """The marks of a span, which stay after its events have left the history."""

    span: Times
    marks: Marks | None
    level: int
    """Events that start in the same 2**level nanoseconds share a mark."""
    coarse: bool
    tracks: dict[tracks.Track, tuple[Array, Array, Array]]


class Context(NamedTuple):
    """What a timeline needs besides its marks."""

    processes: list[Process]
    threads: Threads
    blind_spots: dict[str, list[Times]]
    """As `Feed.blind_spots` gives them for the whole run."""
    more_tracks: bool


class SavedTimeline(Struct):
    title: str
    step: int | None
    """The number of its step. The whole run has none."""
    span: tuple[int, int]
    """That of the step or the run. The timeline may reach further."""
    ns_per_mark: int
    timeline: Timeline


def steps_to_show(analysis: Analysis, report: Report, available: Callable[[Step], bool]) -> list[Step]:
    """Returns a recent step whose time is nearest to the median, and the slowest steady step.

    The first is one that is `available` in detail, if any is.
    """
    if not (report.steps and report.steady):
        return []
    edges, median_ns = analysis.step_edges().get(report.steps.pid, np.zeros(0)).tolist(), report.steps.p50_ns
    first = report.steps.count - len(edges) + 1
    recent = [Step("Typical step", first + at, (edges[at], edges[at + 1])) for at in range(len(edges) - 1)]
    recent = [step for step in recent if step.span[0] >= report.steady.start_ns]
    # The host runs ahead of the GPU, so during the last steps it may have left the loop.
    ending = {step.number for step in recent[-(len(recent) // 10 + 1) :]}
    recent.sort(
        key=lambda step: (not available(step), step.number in ending, abs(step.span[1] - step.span[0] - median_ns))
    )
    single = (bar for bar in analysis.step_bars() if bar.steps == 1 and bar.phase == "steady")
    slowest = sorted(single, key=lambda bar: bar.start_ns - bar.end_ns)[:1]
    return recent[:1] + [Step("Slowest step", bar.number, (bar.start_ns, bar.end_ns)) for bar in slowest]


def draw(history: History, counters: tracks.Tracks, span: Times, width: int) -> Drawn:
    marks, coarse = history.draw(*span, width)
    level = ((span[1] - span[0]) // width).bit_length()
    return _at_most(Drawn(span, marks, level, coarse, counters.draw(*span, _TRACK_POINTS)), 16 * _MAX_MARKS)


def saved_timelines(
    drawings: Iterable[tuple[Step | None, Drawn]], context: Context, origin: int, shrink: int
) -> list[SavedTimeline]:
    """Each drawing is of a step, or else of the whole run. `shrink` divides the number of marks and of tracks."""
    ranks, saved = {process.pid: process.rank for process in context.processes}, []
    for step, drawn in drawings:
        lanes = set(drawn.marks.lanes if drawn.marks else ())
        ordered = in_display_order(lanes - waiting_lanes(lanes, context.threads), ranks)
        shown = ordered[:_MAX_LANES]
        if marks := drawn.marks:
            is_shown = np.array([lane in shown for lane in marks.lanes], bool)
            drawn = drawn._replace(marks=marks.select(np.flatnonzero(is_shown[marks.lane])))
        span, marks, level, coarse, counters = _at_most(drawn, _MAX_MARKS // shrink)
        kept_counters = list(counters.items())[: _MAX_LANES // shrink]
        timeline = Timeline(
            start=span[0] - origin,
            end=span[1] - origin,
            lanes=[lane_marks(lane, marks, origin) for lane in shown],
            first_lane=0,
            lanes_a_page=_MAX_LANES,
            lane_count=len(ordered),
            waiting_threads=0,
            labels=[label_for_page(label, matches=True) for label in (marks.labels if marks else ())],
            tracks=[
                Track(*track, (times - origin).tolist(), peaks.tolist(), lasts.tolist())
                for track, (times, peaks, lasts) in kept_counters
            ],
            more_tracks=context.more_tracks or len(kept_counters) < len(counters),
            coarse=coarse,
            **context.blind_spots,
        )
        title, number, (start, end) = step or ("Whole run", None, span)
        saved.append(SavedTimeline(title, number, (start - origin, end - origin), 1 << level, timeline))
    return saved


def _at_most(drawn: Drawn, count: int) -> Drawn:
    """Merges marks until there are at most `count`, or about one in each lane."""
    marks, level = drawn.marks, drawn.level
    while marks and len(marks) > count and 1 << level < drawn.span[1] - drawn.span[0]:
        marks = marks.reduced(level := level + 1)
    return drawn._replace(marks=marks, level=level)
