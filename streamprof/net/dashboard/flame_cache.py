"""Keeps a page's latest flame graph, so that zooming and searching need not build it again."""

import time
from typing import Literal, NamedTuple

import anyio

from streamprof.analysis.call_tree import Flame
from streamprof.analysis.report import Report
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.flame_tree import FlameTree
from streamprof.net.dashboard.spans import Analysed, SpanAnalyses

Measure = Literal["gpu", "idle"]

# The analysis takes no events while a graph is built from it. So a running source's graph is kept for this many times
# as long as that took.
_KEEP_FACTOR = 10


class Graph(NamedTuple):
    tree: FlameTree
    whole_ns: int
    """All the GPU time or idle time, including that with no stack."""


def whole_time_ns(report: Report, of: Measure) -> int:
    return report.gpu_work_ns if of == "gpu" else sum(device.idle_ns for device in report.devices)


class FlameCache:
    def __init__(self, feed: Feed, analyses: SpanAnalyses) -> None:
        self._feed, self._analyses = feed, analyses
        self._latest: tuple[object, Graph] | None = None
        self._valid_until = 0.0

    async def graph(self, span: tuple[int, int] | None, of: Measure) -> Graph:
        """Returns the graph of a span, or of the whole run. Raises `Unanswerable` if the span's events are gone."""
        key = span, of, self._feed.ended
        if self._latest and self._latest[0] == key and (self._feed.ended or time.monotonic() < self._valid_until):
            return self._latest[1]

        def read(analysed: Analysed) -> tuple[list[Flame], int, float]:
            began = time.thread_time()
            return analysed.analysis.flames(of), whole_time_ns(analysed.report, of), time.thread_time() - began

        flames, whole_ns, seconds = await self._analyses.inspect(span, read)
        graph = Graph(await anyio.to_thread.run_sync(FlameTree, flames, limiter=self._feed.slow), whole_ns)
        self._latest, self._valid_until = (key, graph), time.monotonic() + seconds * _KEEP_FACTOR
        return graph
