"""Gives each idle gap its cause.

A gap ends when some work starts. Until that work's launch returned, the host was the cause, and the launching thread's
calls and ranges say what it was doing. From then on, the work was queued.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamprof.analysis import cost
from streamprof.analysis.backlog import HOST, LOST, QUEUED, UNKNOWN, Backlog, Columns, pids_of, rows_of
from streamprof.analysis.idle_lines import Samples
from streamprof.analysis.pieces import NO_HITS, SHORT, Activity, IdlePieces, Stalls
from streamprof.analysis.places import NOWHERE
from streamprof.analysis.results import Cause, Gap
from streamprof.model.calls import group_of
from streamprof.model.columns import Array, constant, distinct_rows, looked_up, sums
from streamprof.model.nesting import Nesting

# In a shorter gap, the host is launching too slowly. In a longer one, it is doing something else.
SHORT_NS = 500_000
# Events this near a span explain the gaps at its edges.
MARGIN_NS = 50_000_000
MAX_GAPS = 10

# Explaining a gap takes about 200 bytes of temporary arrays.
_GAPS_AT_ONCE = 65_536
_ACTIVITIES = {
    "synchronize": Activity.SYNC,
    "allocate": Activity.ALLOCATE,
    "free": Activity.FREE,
    "copy": Activity.COPY,
}


@dataclass
class GapStatistics:
    """The causes of one GPU's idle gaps."""

    latest_end: int | None = None
    """The end of the work seen so far."""
    causes: Counter[Cause] = field(default_factory=Counter)
    longest: list[Gap] = field(default_factory=list)

    def update(self, other: "GapStatistics") -> None:
        self.latest_end = max(self.latest_end or 0, other.latest_end or 0) or None
        self.causes.update(other.causes)
        gaps = self.longest + other.longest
        self.longest = heapq.nsmallest(MAX_GAPS, gaps, key=lambda gap: (gap.start_ns - gap.end_ns, gap.start_ns))


class Explained(NamedTuple):
    """Some gaps, in order, and their pieces."""

    start: Array
    end: Array
    stall: Array
    host_ns: Array
    pieces: list[IdlePieces]
    statistics: GapStatistics


class _HostPieces(NamedTuple):
    """The pieces of the host's share of some gaps. `gap` and `call` are row numbers, and a call of -1 is none."""

    gap: Array
    start: Array
    length: Array
    label: Array
    call: Array
    launching_call: Array
    """For each gap, the call that launched the work that ends it."""


def activities_of(labels: list[Cause]) -> Array:
    """Returns what the host is doing while it is in each label."""
    return np.array(
        [
            _ACTIVITIES.get(group_of(label.name), Activity.OTHER_CALL) if label.cause == "call" else 0
            for label in labels
        ],
        np.int8,
    )


class GapExplainer:
    """Explains gaps by the host's events in a backlog, as it is now."""

    def __init__(self, backlog: Backlog, stalls: Stalls, span: tuple[int, int] | None) -> None:
        self._backlog, self._stalls, self._span = backlog, stalls, span
        self._labels = list(backlog.labels)
        self._activities = activities_of(self._labels)
        self._places = backlog.keys.places.all
        self._key_places = np.array([key.place for key in backlog.keys.all], np.int32)
        self._in_backward = np.array([key.stage == "backward" for key in backlog.keys.all], bool)
        self._main_threads: dict[int, int] = {}

    def explain(self, work: Columns, busy_until: Array) -> Iterator[Explained]:
        """Explains the gap before each piece of one GPU's work, which is in order."""
        gaps = {"start": busy_until, "end": work["start"]}
        # What the host did during a pause was not seen, so such a gap is left unexplained.
        paused = touching(gaps, self._backlog.table("pause"))
        # These come before the cut to the span, so that each part of a gap gets the cause that the whole would.
        gaps["lost"] = touching(gaps, self._backlog.table("lost"))
        gaps["whole_start"] = gaps["start"]
        if self._span:
            gaps |= {edge: gaps[edge].clip(*self._span) for edge in ("start", "end")}
        gaps |= {name: work[name] for name in ("launch", "in_graph", "thread", "key")}
        traced = np.flatnonzero((gaps["end"] > gaps["start"]) & ~paused)
        launches = np.sort(work["launch"][work["in_graph"]], kind="stable")
        for at in range(0, len(traced), _GAPS_AT_ONCE):
            yield self._explain(rows_of(gaps, traced[at : at + _GAPS_AT_ONCE]), launches)

    def _explain(self, gaps: Columns, graph_launches: Array) -> Explained:
        lengths = gaps["end"] - gaps["start"]
        gaps["place"] = looked_up(self._key_places, gaps["key"])
        fallback = np.where(gaps["launch"] == 0, UNKNOWN, QUEUED)
        fallback[gaps["lost"]] = LOST
        host_ns, stall = np.zeros(len(lengths), np.int64), np.full(len(lengths), SHORT, np.int32)
        pieces: list[IdlePieces] = []
        # Each of these has gaps' rows, a label for each and a length.
        causes: list[tuple[Array, Array, Array]] = []

        host_may_be_cause = (fallback == QUEUED) & ((gaps["launch"] > gaps["whole_start"]) | ~gaps["in_graph"])
        for (thread,) in distinct_rows([gaps["thread"][host_may_be_cause]])[1]:
            rows = np.flatnonzero(host_may_be_cause & (gaps["thread"] == thread))
            own = rows_of(gaps, rows)
            since, until = min(own["start"][0], own["launch"].min()), max(own["end"][-1], own["launch"].max())
            calls, ranges = (
                rows_of(held, (held["thread"] == thread) & (held["end"] >= since) & (held["start"] <= until))
                for held in map(self._backlog.table, ("call", "range"))
            )
            host = _host_pieces(own, calls, ranges)
            causes.append((of_pieces := rows.take(host.gap), host.label, host.length))
            np.add.at(host_ns, of_pieces, host.length)
            stall[rows] = own["stall"] = self._stalls_of(own, host, host_ns[rows], thread >> 32)
            samples = self._samples(thread, calls, since, until, bool(self._in_backward[own["key"]].any()))
            pieces.append(self._located(host, own, calls, samples, graph_launches))

        rest, queued = lengths - host_ns, fallback == QUEUED
        causes.append((np.arange(len(lengths)), fallback, rest))
        statistics = self._statistics(gaps, *map(np.concatenate, zip(*causes, strict=True)))
        activity = np.where(queued, np.int8(Activity.QUEUED), np.int8(Activity.UNKNOWN))
        tracing_ns = np.minimum(rest, cost.GPU_NS_PER_NODE) * (gaps["in_graph"] & queued)
        short = constant(SHORT, stall.dtype, len(rest))
        pieces.append(IdlePieces(gaps["end"] - rest, gaps["end"], activity, gaps["place"] * queued, short, tracing_ns))
        return Explained(gaps["start"], gaps["end"], stall, host_ns, pieces, statistics)

    def _stalls_of(self, gaps: Columns, host: _HostPieces, host_ns: Array, pid: int) -> Array:
        stall = np.full(len(host_ns), SHORT, np.int32)
        if (is_long := host_ns >= SHORT_NS).any():
            rows = np.flatnonzero(is_long[host.gap])
            rows = rows[np.lexsort((host.length[rows], host.gap[rows]))]
            longest = rows[np.append(np.diff(host.gap[rows]) != 0, True)]
            modules = self._backlog.table("module")
            loads = np.sort(modules["end"][pids_of(modules) == pid])
            loading = np.searchsorted(loads, gaps["start"][is_long]) < np.searchsorted(loads, gaps["end"][is_long])
            stall[is_long] = self._stalls.of(
                gaps["key"][is_long], host.label[longest], loading, gaps["in_graph"][is_long]
            )
        return stall

    def _samples(self, thread: int, calls: Columns, since: int, until: int, helps_backward: bool) -> Samples | None:
        """Returns a thread's samples, or those of the thread that it works for.

        An autograd thread runs none of the user's lines, and a library's own thread, such as one of those that do
        JAX's copies, runs no Python at all.
        """
        held = self._backlog.table("sample")
        if not len(held["end"]):
            return None
        own = held["thread"] == thread
        if helps_backward:
            in_backward, is_users = np.array([(place.in_backward, place.is_users) for place in self._places]).T
            callers = (pids_of(held) == thread >> 32) & in_backward[held["place"]]
            own = callers | (own & is_users[held["place"]] if (callers & ~own).any() else own)
        if not own.any():
            own = held["thread"] == self._main_thread(thread >> 32)
        runs = rows_of(held, own & (held["end"] >= since) & (held["start"] <= until))
        return Samples.of_runs(runs["start"], runs["end"], runs["samples"], runs["place"], np.sort(calls["start"]))

    def _main_thread(self, pid: int) -> int:
        """Returns the thread of a process that makes the most calls from Python, or else its first."""
        if pid not in self._main_threads:
            calls = self._backlog.table("call")
            threads, counts = np.unique(
                calls["thread"][(pids_of(calls) == pid) & (calls["place"] != NOWHERE)], return_counts=True
            )
            self._main_threads[pid] = int(threads[counts.argmax()]) if len(threads) else pid << 32 | pid
        return self._main_threads[pid]

    def _located(
        self, host: _HostPieces, gaps: Columns, calls: Columns, samples: Samples | None, graph_launches: Array
    ) -> IdlePieces:
        call_places, between = np.append(calls["place"], NOWHERE), host.call < 0
        # A graph's kernels have the stacks that captured them, so the launching call's is the better one.
        launches = call_places[host.launching_call]
        launches = np.where(launches == NOWHERE, gaps["place"], launches)
        place = call_places.take(host.call) + launches.take(host.gap) * between  # `NOWHERE` is 0.
        nodes = np.searchsorted(graph_launches, gaps["launch"], "right") - np.searchsorted(
            graph_launches, gaps["launch"]
        )
        in_launch = ~between & (host.call == host.launching_call[host.gap])
        # One launch's cost is nothing beside a long gap.
        costs = cost.launch_cost_ns(nodes) * ((nodes > 1) | (gaps["stall"] == SHORT))
        tracing_ns = np.minimum(host.length, costs[host.gap]) * in_launch
        ends = host.start + host.length
        hits = samples.during(host.start, ends, between) if samples else NO_HITS
        activity = self._activities[host.label]
        return IdlePieces(host.start, ends, activity, place, gaps["stall"][host.gap], tracing_ns, hits)

    def _statistics(self, gaps: Columns, gap: Array, label: Array, length: Array) -> GapStatistics:
        labels, lengths = self._labels, gaps["end"] - gaps["start"]
        totals = sums(label, length, len(labels))
        result = GapStatistics(
            None, Counter({labels[code]: int(totals[code]) for code in np.flatnonzero(totals).tolist()})
        )
        is_long = lengths >= np.partition(lengths, -min(MAX_GAPS, len(lengths)))[-MAX_GAPS:][0]
        candidates, pieces = np.flatnonzero(is_long), np.flatnonzero(is_long.take(gap))
        gap, label, length = gap[pieces], label[pieces], length[pieces]
        for row in candidates[np.argsort(-lengths[candidates], kind="stable")[:MAX_GAPS]].tolist():
            main = labels[int(np.bincount(label[gap == row], length[gap == row]).argmax())]
            result.longest.append(Gap(int(gaps["start"][row]), int(gaps["end"][row]), main.cause, main.name))
        return result


def touching(intervals: Columns, spans: Columns) -> Array:
    """Returns which of some intervals, which are in order, overlap any of the spans."""
    mask = np.zeros(len(intervals["end"]), bool)
    for start, end in zip(spans["start"].tolist(), spans["end"].tolist(), strict=True):
        mask[np.searchsorted(intervals["end"], start, "right") : np.searchsorted(intervals["start"], end)] = True
    return mask


def _host_pieces(gaps: Columns, calls: Columns, ranges: Columns) -> _HostPieces:
    """Splits the host's share of one thread's gaps, which are in order, wherever its call or range changes."""
    in_calls, in_ranges = Nesting(calls["start"], calls["end"]), Nesting(ranges["start"], ranges["end"])
    # A graph's later nodes start while its launch is still returning, and the host is not the cause of their gaps.
    launching_call = in_calls.at(gaps["launch"])
    returned = np.append(calls["end"], 0)[launching_call]
    until = np.maximum(gaps["launch"], returned).clip(gaps["start"], gaps["end"])

    # Each of these is nearly in order, so a stable sort only has to merge them.
    parts = gaps["start"], calls["start"], ranges["start"], until, calls["end"], ranges["end"]
    order = np.argsort(edges := np.concatenate(parts), kind="stable")
    lengths = np.diff(edges := edges.take(order))
    # Counting the starts among the edges so far is several times quicker than searching for each edge.
    part = np.repeat(np.arange(len(parts), dtype=np.int8), list(map(len, parts))).take(order[:-1])
    gaps_begun, calls_begun, ranges_begun = (np.cumsum(part == number, dtype=np.intp) for number in range(3))
    inside = np.flatnonzero((edges[:-1] < np.append(0, until).take(gaps_begun)) & (lengths > 0))
    times = edges.take(inside)
    call = in_calls.among_first(calls_begun.take(inside), times)
    label, between = np.append(calls["label"], np.int64(HOST)).take(call), np.flatnonzero(call < 0)
    in_range = in_ranges.among_first(ranges_begun.take(inside.take(between)), times.take(between))
    label[between] = np.append(ranges["label"], np.int64(HOST)).take(in_range)
    return _HostPieces(gaps_begun.take(inside) - 1, times, lengths.take(inside), label, call, launching_call)
