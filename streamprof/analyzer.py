"""The subscribers that feed the analysis. It runs in a thread, so the loop keeps its pace."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import anyio
from msgspec.structs import replace

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.report import Report
from streamprof.analysis.windows import Windows
from streamprof.hub.hub import Hub
from streamprof.hub.threads import in_thread
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.events import Event
from streamprof.model.filters import Filter
from streamprof.model.source import Source

T = TypeVar("T")

_BUFFER = 2_000_000
_INTERVAL = 0.1
# How far a file's events may be out of order before they count as late.
_FILE_SLACK_NS = 10 * 10**9


class Analyzer:
    """What `prof.analyze()` returns."""

    def __init__(self, hub: Hub, source: Source) -> None:
        self._hub = hub
        self._source = source
        self._mailbox = hub.subscribe(Filter(), _BUFFER, stage="analysis")
        self._analysis = Analysis()
        self._lock = anyio.Lock()

    async def run(self) -> None:
        try:
            while await self._hub.accumulate(self._mailbox, _INTERVAL):
                await self.inspect(lambda _: None)
        finally:
            self._mailbox.close()

    async def inspect(self, look: Callable[[Analysis], T]) -> T:
        """Calls a function, in a thread, on the analysis of everything that has arrived."""

        def work(batches: list[Batch[Event]]) -> T:
            for batch in merge_by_kind(batches):
                self._analysis.add(batch)
            if self._source.mode == "live" and not self._hub.ended.is_set():
                self._analysis.now_ns = time.time_ns()
            return look(self._analysis)

        async with self._lock:
            return await in_thread(work, self._mailbox.take_all())

    async def report(self, *, flush: bool = True) -> Report:
        """The figures so far, inside the block or after it. `flush` first waits as `prof.flush()` does."""
        self._hub.demand()
        if flush and not self._hub.ended.is_set():
            await self._source.flush()
        if self._hub.error:
            raise self._hub.error
        report = await self.inspect(Analysis.report)
        return replace(report, notes=report.notes + self._hub.notices)


class WindowStream(AsyncIterator[Report]):
    """What `prof.windows()` returns. Dropping it frees it."""

    def __init__(
        self,
        hub: Hub,
        source: Source,
        seconds: float,
        patience: float = 1.5,
        filter: Filter | None = None,
        *,
        brief: bool = False,
    ) -> None:
        if not 0.001 <= seconds <= 86_400:
            raise ValueError(f"a window must last from 0.001 to 86,400 seconds, not {seconds}")
        self._hub = hub
        self._source = source
        self._length = round(seconds * 1e9)
        self._patience = patience
        self._windows = Windows(self._length, brief=brief)
        self._closed: deque[Report] = deque()
        self._ended = False
        self._mailbox = hub.subscribe(filter or Filter(), _BUFFER, stage="windows")
        self._by_the_clock = source.mode != "file" and not source.remote
        if self._by_the_clock:
            self._windows.begin_at(time.time_ns())

    def __del__(self) -> None:
        if hasattr(self, "_mailbox"):
            self._mailbox.close()

    async def __anext__(self) -> Report:
        while not self._closed:
            if self._ended:
                raise self._hub.error or StopAsyncIteration
            await (self._step_by_clock() if self._by_the_clock else self._step_by_events())
        return self._closed.popleft()

    async def _step_by_events(self) -> None:
        self._ended = not await self._hub.accumulate(self._mailbox, 0 if self._source.mode == "file" else _INTERVAL)
        batches = self._mailbox.take_all()
        reached = max((span[0] for batch in batches if (span := batch.span())), default=0)
        await self._advance(
            batches, reached - (_FILE_SLACK_NS if self._source.mode == "file" else round(self._patience * 1e9))
        )

    async def _step_by_clock(self) -> None:
        assert self._windows.next_start is not None
        until = self._windows.next_start + self._length
        with anyio.move_on_after((until - time.time_ns()) / 1e9):
            await self._mailbox.wait_until_filling()
        self._ended = self._hub.ended.is_set()
        if not self._ended and (due := time.time_ns() >= until):
            with anyio.move_on_after((until - time.time_ns()) / 1e9 + self._patience):
                await self._source.flush()
        await self._advance(self._mailbox.take_all(), until if self._ended or due else 0)

    async def _advance(self, batches: list[Batch[Event]], until: int) -> None:
        def work() -> None:
            for batch in merge_by_kind(batches):
                self._windows.add(batch)
            live = self._source.mode != "file"
            self._closed += self._windows.close_all() if self._ended else self._windows.close_until(until, live=live)

        await in_thread(work)
