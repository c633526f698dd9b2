"""Analyses of the spans that a page selects."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import anyio
import numpy as np

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.report import Report
from streamprof.analysis.shares import RangeShares
from streamprof.analysis.sliced import SlicedAnalysis
from streamprof.model.batch import Batch, merged_as_they_come
from streamprof.model.events import Event, Loss, Process
from streamprof.net.dashboard.feed import Feed
from streamprof.net.dashboard.questions import Unanswerable

T = TypeVar("T")

# The distances from a span at which to look for GPU work, so that a gap that crosses its edge is seen whole.
_MARGINS = MARGIN_NS << np.arange(8)
_MERGED_ROWS = 131_072
_MAX_WAIT_SECONDS = 5


class Analysed(NamedTuple):
    """The analysis of a span, or of the whole run."""

    analysis: Analysis
    report: Report
    range_shares: RangeShares


class _Cached(NamedTuple):
    events: int
    """How many events the history had around the span when it was analysed."""
    analysis: Analysis
    range_shares: RangeShares


class _Surroundings(NamedTuple):
    """Context for a span, taken from the analysis of the whole run."""

    gpus: dict[str, tuple[int, int]]
    """For each GPU, the part of the span between its first work and its last."""
    traced: set[str]
    """The GPUs that are known to be idle wherever the span has no work of theirs."""
    ranks: dict[int, tuple[str, int]]
    reach: tuple[int, int]
    """A wider span that includes each GPU's work just before and just after."""


def _new_analysis(whole: Analysis, span: tuple[int, int]) -> Analysis:
    """Returns an analysis that has no events yet, but knows what it needs of the whole run's steps."""
    sliced = SlicedAnalysis.of(whole, span)
    return sliced or Analysis(span, overlapping=True, kernels_per_step=whole.kernels_per_step(span))


def _surroundings(whole: Analysis, start: int, end: int) -> _Surroundings:
    devices = whole.devices
    edges = np.concatenate([start - _MARGINS[::-1], [start, end], end + _MARGINS])
    gpus, traced, before, after = {}, set(), 0, 0
    summarised = devices.summarised
    for gpu, (first, last) in devices.spans().items():
        if first < end and last > start:
            gpus[gpu] = max(first, start), min(last, end)
            earlier, inside, later = np.split(
                np.any(list(devices.classes(gpu, edges).values()), axis=0), [len(_MARGINS), -len(_MARGINS)]
            )
            before, after = max(before, int(earlier[::-1].argmax())), max(after, int(later.argmax()))
            # A GPU that sends only summaries has work that is missing from the span's batches.
            if not (summarised and inside.any()):
                traced.add(gpu)
    reach = start - int(_MARGINS[before]), end + int(_MARGINS[after])
    return _Surroundings(gpus, traced, devices.ranks(), reach)


class SpanAnalyses:
    """Analyses the spans that one page selects. It caches the last two, since the page polls the same selection."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._cache: dict[tuple[int, int], _Cached] = {}

    async def inspect(self, span: tuple[int, int] | None, function: Callable[[Analysed], T]) -> T:
        """Calls a function, in a thread, with the analysis of a span, or of the whole run if the span is None.

        As in the whole run, a GPU is neither busy nor idle before its first work or after its last. Raises
        `Unanswerable` if the span's events are not available, either yet or any longer.
        """
        feed, extent = self._feed, self._feed.extent
        if span is None or (feed.ended and extent and span[0] <= extent[0] and extent[1] <= span[1]):
            await self._let_the_analysis_catch_up()
            return await feed.analyzer.inspect(
                lambda whole: function(Analysed(whole, whole.report(), feed.range_shares))
            )
        if feed.reading and (extent is None or span[1] > extent[1]):
            raise Unanswerable("The file has not been read this far yet.")
        around = await feed.analyzer.inspect(lambda whole: _surroundings(whole, *span))
        return await anyio.to_thread.run_sync(lambda: function(self._analysed(span, around)), limiter=feed.slow)

    async def _let_the_analysis_catch_up(self) -> None:
        """A report takes the analysis's own thread. So while that is behind a live source, reports are made seldom."""
        with anyio.move_on_after(_MAX_WAIT_SECONDS):
            while self._feed.moving and self._feed.analyzer.is_behind:
                await anyio.sleep(0.1)

    def _analysed(self, span: tuple[int, int], around: _Surroundings) -> Analysed:
        _, analysis, range_shares = self._current(span, around.reach)
        gpus = {gpu: around.gpus[gpu] for gpu in around.traced}
        for gpu, (first, last) in analysis.devices.spans().items():
            # More work may have arrived since `around` was computed.
            since, until = around.gpus.get(gpu, (first, last))
            gpus[gpu] = min(first, since), max(last, until)
        report = analysis.report(gpus)
        for device in report.devices:
            device.ranks = device.ranks or [rank for rank, (gpu, _) in around.ranks.items() if gpu == device.gpu]
        report.devices.sort(key=lambda device: (device.ranks, device.gpu))
        return Analysed(analysis, report, range_shares)

    def _current(self, span: tuple[int, int], reach: tuple[int, int]) -> _Cached:
        """Returns the cached analysis, unless more events of the span have arrived, as a long range does much later."""
        history = self._feed.history
        events = sum(leaf.events for leaf in history.leaves(*reach))
        if (cached := self._cache.pop(span, None)) is None or cached.events != events:
            try:
                # If only the margins have left memory, they are left out, to avoid reading the recording.
                alone = history.holds(*span) and not history.holds(*reach)
                cached = _Cached(events, *self._analyse(span, span if alone else reach))
            except Unanswerable:
                if cached is None:
                    raise
        self._cache = dict([*list(self._cache.items())[-1:], (span, cached)])
        return cached

    def _analyse(self, span: tuple[int, int], reach: tuple[int, int]) -> tuple[Analysis, RangeShares]:
        analysis = anyio.from_thread.run(self._feed.analyzer.inspect, lambda whole: _new_analysis(whole, span))
        range_shares = RangeShares(span)

        def read(since: int, until: int) -> Iterator[Batch[Event]]:
            return merged_as_they_come(self._feed.batches(since, until), _MERGED_ROWS)

        def add(batch: Batch[Event]) -> None:
            if batch.type is Loss:
                batch = batch.where((batch["end_ns"] >= span[0]) & (batch["start_ns"] <= span[1]))
            elif batch.type is not Process:
                batch = batch.where(batch.timed)
            if len(batch):
                analysis.add(batch)
                range_shares.add(batch)

        if isinstance(analysis, SlicedAnalysis):
            analysis.fill(read, reach, add)
        else:
            for batch in read(*reach):
                add(batch)
        return analysis, range_shares
