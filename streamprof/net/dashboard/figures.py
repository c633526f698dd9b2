"""Answers in figures: the status, the overview, the tables, the ranks and the comparison."""

import time
from typing import Any

import anyio
import msgspec
import numpy as np

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.diff import diff
from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.names import range_group, short_name
from streamprof.analysis.report import Report
from streamprof.hub.marks import Label
from streamprof.model.columns import Array
from streamprof.net.dashboard import questions
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.timeline import pending_lane

_TABLE_ROWS = 300
_HISTOGRAM_BARS = 32
_OVERVIEW_GPUS = 64
_RANK_COLUMNS = 120
_CLASSES = ("compute", "comm", "copy")
_TIMES = frozenset({"start_ns", "end_ns", "max_at_ns", "first_at_ns"})


def _from_origin(value: Any, origin: int) -> Any:
    if isinstance(value, dict):
        return {key: item - origin if key in _TIMES else _from_origin(item, origin) for key, item in value.items()}
    return [_from_origin(item, origin) for item in value] if isinstance(value, list) else value


def status(feed: Feed) -> dict[str, Any]:
    hub, source, origin, extent = feed.hub, feed.source, feed.origin, feed.extent
    return {
        "title": source.title,
        "mode": source.mode,
        "ended": feed.ended,
        "pausable": source.changeable and not feed.ended,
        "paused": source.paused or any(one.paused_since_ns and not one.budget for one in hub.processes.values()),
        "budget": max((one.budget for one in hub.processes.values()), default=0),
        "exit_status": source.exit_status if feed.ended else None,
        "progress": source.progress,
        "notices": [*hub.notices, *([str(hub.error)] if hub.error else [])],
        "recording": next(iter(feed.archive()), None),
        "origin": str(origin),
        "extent": extent and [edge - origin for edge in extent],
        "events": feed.events,
        "rate": feed.rate,
        "lag_ns": feed.lag_ns if source.mode == "live" and feed.moving else None,
        "lost": feed.lost,
        "processes": [
            {
                "pid": p.pid,
                "name": p.name,
                "host": p.host,
                "rank": p.rank,
                "state": p.state,
                "clock_offset_ns": p.clock_offset_ns,
            }
            for p in hub.processes.values()
        ],
        "snapshots": [_from_origin(snapshot._asdict(), origin) for snapshot in hub.snapshots[-100:]],
        "pending": [
            {
                **{name: getattr(event, name) for name in ("what", "name", "range", "pid", "tid")},
                "short": short_name(event.name),
                "lane": pending_lane(event),
                "start": event.start_ns - origin,
                "end": (time.time_ns() if feed.moving else event.end_ns) - origin,
            }
            for event in feed.pending()[:200]
        ],
    }


def _slices(start: int, end: int, count: int) -> Array:
    return start + np.linspace(0, max(end - start, 1), count + 1).astype(np.int64)


async def overview(feed: Feed, question: questions.Overview) -> dict[str, Any] | None:
    """The mean share of each class of time, over the GPUs."""
    if (extent := feed.extent) is None:
        return None
    edges = _slices(*extent, min(question.width, extent[1] - extent[0] or 1))

    def shares(analysis: Analysis) -> dict[str, list[float]]:
        gpus = list(analysis.devices.spans())
        gpus = gpus[:: len(gpus) // _OVERVIEW_GPUS + 1]
        classes = [analysis.devices.classes(gpu, edges) for gpu in gpus]
        whole = np.maximum(np.diff(edges), 1) * max(len(gpus), 1)
        return {name: (sum(one[name] for one in classes) / whole).round(3).tolist() for name in _CLASSES}

    return {
        "start": extent[0] - feed.origin,
        "end": extent[1] - feed.origin,
        **feed.blind_spots(*extent),
        **await feed.analyzer.inspect(shares),
    }


class Spans:
    """One page's analyses of chosen spans. It keeps the last few, since a selection stays put while the page polls."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._kept: dict[tuple[int, int], tuple[int | None, Analysis]] = {}

    def _analysis(self, start: int, end: int) -> Analysis:
        feed = self._feed
        # While events of the span may still arrive, what is kept holds only until more do.
        version = None if feed.ended or (feed.moving and end < time.time_ns() - 10**10) else feed.events
        if (kept := self._kept.pop((start, end), None)) is None or kept[0] != version:
            analysis = Analysis((start, end))
            margin = MARGIN_NS if feed.history.holds(start - MARGIN_NS, end) else 0
            for batch in feed.batches(start - margin, end + margin):
                analysis.add(batch)
            kept = version, analysis
        self._kept = dict([*list(self._kept.items())[-1:], ((start, end), kept)])
        return kept[1]

    def analysed(self, start: int, end: int) -> tuple[Analysis, Report]:
        """It blocks. A GPU's idle time reaches the span's edges, but not past the run's."""
        analysis = self._analysis(start, end)
        first, last = self._feed.extent or (start, end)
        return analysis, analysis.report(dict.fromkeys(analysis.devices.spans(), (max(start, first), min(end, last))))


async def figures(feed: Feed, spans: Spans, question: questions.Figures) -> dict[str, Any]:
    """A report, with only as many rows as a page shows, and with what their details need."""
    needle = question.containing.lower()

    def trimmed(analysis: Analysis, report: Report) -> dict[str, Any]:
        tables: dict[str, Any] = {}
        for title, stats in analysis.tables.stats.items():
            every = getattr(report, title)
            rows = [row for row in every if needle in row.name.lower()]
            shown = [
                msgspec.to_builtins(row)
                | {
                    "short": short_name(row.name),
                    "trend": stats.trend(row.name),
                    "histogram": stats.histogram(row.name, _HISTOGRAM_BARS),
                }
                for row in rows[:_TABLE_ROWS]
            ]
            tables[title] = {"rows": shown, "names": len(rows), "total_ns": sum(row.total_ns for row in every)}
        rest = msgspec.to_builtins(msgspec.structs.replace(report, kernels=[], api=[], copies=[], ranges=[]))
        answer: dict[str, Any] = _from_origin(rest | tables, feed.origin)
        return answer

    if question.span is None:
        return await feed.analyzer.inspect(lambda analysis: trimmed(analysis, analysis.report()))
    span = feed.absolute(question.span)
    return await anyio.to_thread.run_sync(lambda: trimmed(*spans.analysed(*span)), limiter=feed.slow)


def compare(feed: Feed, spans: Spans, question: questions.Compare) -> dict[str, Any]:
    before = feed.absolute(question.baseline)
    last = (feed.history.extent or before)[1]
    after = feed.absolute(question.span) if question.span else (last - (before[1] - before[0]), last)
    changes = diff(spans.analysed(*before)[1], spans.analysed(*after)[1])
    rows = [msgspec.to_builtins(row) | {"short": short_name(row.name)} for row in changes.kernels[:_TABLE_ROWS]]
    return {"span": [edge - feed.origin for edge in after], "rows": rows, "notes": changes.notes}


def _step_edges(feed: Feed, name: str, start: int, end: int) -> dict[int, Array]:
    """For each pid, the starts of its steps, and the end of the last."""

    def is_step(label: Label) -> bool:
        return label.kind == "range" and range_group(label.name) == name

    steps: dict[int, list[tuple[int, int]]] = {}
    for leaf in feed.history.leaves(start, end):
        if any(map(is_step, leaf.labels)):
            marks = leaf.marks(start, end, is_step)
            for lane, *span in zip(marks.lane.tolist(), marks.start.tolist(), marks.end.tolist(), strict=True):
                steps.setdefault(marks.lanes[lane].pid, []).append((span[0], span[1]))
    # Counted from each rank's first, and cut to those that all have done, a column is the same step for all.
    done = min(map(len, steps.values()), default=0)
    shown = {pid: sorted(spans)[:done][-_RANK_COLUMNS:] for pid, spans in steps.items()}
    return {pid: np.array([start for start, _ in spans] + [spans[-1][1]]) for pid, spans in shown.items()}


async def ranks(feed: Feed, question: questions.Ranks) -> dict[str, Any]:
    """For each rank and column, the nanoseconds of each class of time."""
    span = feed.absolute(question.span)
    steps = (
        await anyio.to_thread.run_sync(_step_edges, feed, question.step, *span, limiter=feed.slow)
        if question.step
        else {}
    )

    def cells(analysis: Analysis) -> list[dict[str, Any]]:
        rows = []
        for rank, (gpu, pid) in analysis.devices.ranks().items():
            if (edges := steps.get(pid) if question.step else _slices(*span, _RANK_COLUMNS // 2)) is not None:
                classes = {name: times.tolist() for name, times in analysis.devices.classes(gpu, edges).items()}
                rows.append({"rank": rank, "edges": (edges - feed.origin).tolist(), **classes})
        return rows

    return {"rows": await feed.analyzer.inspect(cells)}
