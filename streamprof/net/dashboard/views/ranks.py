"""The Ranks tab: who waits for whom, and how each rank spent its time, by slice of time or by step."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import anyio
import numpy as np
from msgspec import Struct

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.collectives.results import CollectiveResults, CollectiveRow
from streamprof.analysis.collectives.steps import step_edges
from streamprof.analysis.collectives.wording import describe_waiting
from streamprof.analysis.names import range_group
from streamprof.model.columns import Array
from streamprof.model.events import Range
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.questions import Span, Unanswerable
from streamprof.net.dashboard.times import even_edges
from streamprof.timeline.marks import Label

DETECTED_STEPS = "(detected)"
PAGE_CONSTANTS = {"DETECTED_STEPS": DETECTED_STEPS}

_MAX_STEPS = 120
_TIME_SLICES = 60
_MAX_COLLECTIVES = 20

Steps = dict[int, tuple[Array, Array]]
"""By pid, the starts and the ends of its steps."""


class RankColumns(Struct):
    """One rank's nanoseconds of each kind, for each column between two of `edges`. `compute` and `comm` may overlap."""

    rank: int
    gpu: str
    pid: int
    edges: list[int]
    busy: list[int]
    compute: list[int]
    comm: list[int]


class Ranks(Struct):
    rows: list[RankColumns]
    rank_count: int
    """An HTML file may have fewer rows than this."""
    step_count: int
    """How many steps there are. The columns are the latest of those."""
    has_detected_steps: bool
    waiting: str
    """Who waits for whom, in words."""
    stragglers: list[int]
    collectives: list[CollectiveRow]
    """The first of `collective_count`."""
    collective_count: int


class RanksQuestion(Question, tag="ranks", frozen=True):
    answered_at_close = True

    span: Span | None = None
    step: str = ""
    """The name of the range whose repeats are the columns, or `DETECTED_STEPS`. If empty, they are slices of time."""

    async def answer(self, client: Client) -> Ranks:
        feed, span, steps = client.feed, client.feed.absolute(self.span), None
        detected = await feed.analyzer.inspect(Analysis.step_edges)
        if self.step == DETECTED_STEPS:
            steps = _detected_within(detected, span)
        elif self.step:
            steps = await anyio.to_thread.run_sync(_ranges_named, feed, self.step, *span, limiter=feed.slow)
        results, (rows, step_count) = await feed.analyzer.inspect(
            lambda whole: (whole.collectives.results(), _columns(whole, span, steps, feed.origin))
        )
        if self.span:
            results = CollectiveResults([], [], [])
            with suppress(Unanswerable):
                results = await client.analyses.inspect(span, lambda one: one.analysis.collectives.results())
        return _ranks(results, rows, step_count, has_detected_steps=bool(detected))


def saved_ranks(analysis: Analysis, span: tuple[int, int], origin: int) -> dict[str, Ranks]:
    """Returns the answer for each `step` that needs no events. It is empty if there is one rank and no collective."""
    results, detected = analysis.collectives.results(), analysis.step_edges()
    if len(analysis.collectives.members.by_rank()) < 2 and not results.collectives:
        return {}
    choices: dict[str, Steps | None] = {"": None, DETECTED_STEPS: _detected_within(detected, span)}
    return {
        name: _ranks(results, *_columns(analysis, span, steps, origin), has_detected_steps=bool(detected))
        for name, steps in choices.items()
    }


def _ranks(results: CollectiveResults, rows: list[RankColumns], step_count: int, *, has_detected_steps: bool) -> Ranks:
    late = [one.rank for one in results.stragglers.ranks] if results.stragglers else []
    shown, count = results.collectives[:_MAX_COLLECTIVES], len(results.collectives)
    return Ranks(rows, len(rows), step_count, has_detected_steps, describe_waiting(results), late, shown, count)


def _columns(whole: Analysis, span: tuple[int, int], steps: Steps | None, origin: int) -> tuple[list[RankColumns], int]:
    """Returns each rank's columns, and the number of steps."""
    members = whole.collectives.members
    ranks = members.by_rank()
    spans = {member.pid: member.span() for member in ranks.values()}
    if steps is None:
        edges, count = dict.fromkeys(spans, even_edges(*span, _TIME_SLICES)), 0
    else:
        offsets = {pid: process.clock_offset_ns for pid, process in members.processes.items()}
        measured = whole.collectives.results().clock_offsets
        edges = step_edges(steps, spans, measured if spans.keys() <= measured.keys() else offsets)
        count = max(map(len, edges.values()), default=1) - 1
    rows = []
    for rank, member in ranks.items() if edges else ():
        own = edges[member.pid][-_MAX_STEPS - 1 :]
        # A summary may hold work that came too late for an earlier one.
        times = (np.minimum(times, np.diff(own)).tolist() for times in member.covered(own))
        rows.append(RankColumns(rank, member.gpu, member.pid, (own - origin).tolist(), *times))
    return rows, count


def _detected_within(detected: Mapping[int, Array], span: tuple[int, int]) -> Steps:
    steps = {}
    for pid, edges in detected.items():
        starts, ends = edges[:-1], edges[1:]
        inside = (ends > span[0]) & (starts < span[1])
        steps[pid] = starts[inside], ends[inside]
    return steps


def _ranges_named(feed: Feed, name: str, start: int, end: int) -> Steps:
    def is_step(label: Label) -> bool:
        return label.kind == Range.kind and range_group(label.name) == name

    steps: defaultdict[int, list[list[int]]] = defaultdict(list)
    for leaf in feed.history.leaves(start, end):
        if any(map(is_step, leaf.labels)):
            marks = leaf.marks(start, end, is_step)
            for lane, *span in zip(marks.lane.tolist(), marks.start.tolist(), marks.end.tolist(), strict=True):
                steps[marks.lanes[lane].pid].append(span)
    return {pid: (np.array(spans)[:, 0], np.array(spans)[:, 1]) for pid, spans in steps.items()}
