"""The subscriber that feeds the analysis. It works in a thread, so that the loop stays responsive."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.hub.hub import Hub
from streamprof.model import clock
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.model.source import Source
from streamprof.subscribers.accumulator import Accumulator

T = TypeVar("T")


class Analyzer(Accumulator):
    """Analyses events as they arrive, and gives a report on request. `Profiler.analyze` returns one.

    After `stop`, the rest of a file is read only if a report is asked for.
    """

    _max_merged_rows = 1_048_576

    def __init__(self, hub: Hub, source: Source, analysis: Analysis) -> None:
        super().__init__(hub, "the analysis", "analysis")
        self._mailbox.has_priority = source.mode != "file"
        self._source = source
        self._analysis = analysis

    async def report(self, *, flush: bool = True) -> Report:
        """Returns the figures so far, inside the block or after it.

        Args:
            flush: Whether to wait first for the GPU work submitted so far, or for the whole of a file.

        Raises:
            SubscriberError: If the analysis has failed.
            StreamprofError: The source's error, if the source has failed.
        """
        notes = []
        if self._source.mode != "file":
            if flush and not self._hub.ended.is_set():
                await self._source.flush()
        elif flush or self._hub.ended.is_set():
            await self._work()
        elif not self._mailbox.ended:
            notes.append("These figures are of the part of the file that has been read so far.")
        if self._hub.error:
            raise self._hub.error
        report = await self.inspect(lambda analysis: analysis.report())
        return replace(report, notes=report.notes + notes + [notice.text for notice in self._hub.notices])

    async def inspect(self, query: Callable[[Analysis], T]) -> T:
        """Calls `query`, in a thread, on the analysis of everything that has arrived, and returns its result.

        Raises:
            SubscriberError: If the analysis has failed.
        """

        def work() -> T:
            if self._source.mode == "live" and not self._hub.ended.is_set():
                self._analysis.now_ns = clock.now_ns()
            return query(self._analysis)

        return await self._catch_up(work)

    async def _consume(self) -> None:
        await self.inspect(lambda _: None)

    def _add(self, batches: list[Batch[Event]]) -> None:
        self._analysis.add_together(batches)
