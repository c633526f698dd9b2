"""The subscriber that gives a report for each window of time."""

from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice

import anyio

from streamprof.analysis.report import Report
from streamprof.analysis.windows import Windows
from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import Consumer
from streamprof.model import clock
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.model.filters import Filter
from streamprof.model.source import Source
from streamprof.subscribers.accumulator import Accumulator

# How far a file's events may be out of order before they count as late.
_FILE_SLACK_NS = 10 * 10**9
# A file's windows stay open until this many events have come after them, since those tell why a GPU was idle.
_FILE_LOOKAHEAD = 400_000
_WINDOWS_AT_ONCE = 64


class WindowStream(Accumulator, AsyncIterator[Report]):
    """The iterator that `Profiler.windows` returns. It works only while it is iterated, and dropping it frees it.

    It raises the source's error after the last window, and `SubscriberError` from the moment that it has failed itself.
    """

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
        """`brief` gives only the summaries that a publisher sends."""
        if not 0.001 <= seconds <= 86_400:
            raise ValueError(f"a window must last from 0.001 to 86,400 seconds, not {seconds}")
        self._consumer = Consumer.BACKGROUND if brief else Consumer.ON_DEMAND
        super().__init__(hub, "the analysis of windows", "summaries" if brief else "windows", filter)
        self._source = source
        self._length = round(seconds * 1e9)
        self._patience = patience
        self._is_file = source.mode == "file"
        self._windows = Windows(self._length, brief=brief, lookahead=_FILE_LOOKAHEAD if self._is_file else 0)
        self._closed: deque[Report] = deque()
        self._due = 0
        """The time up to which windows may be closed."""
        self._more_due = self._ended = self._finished = False
        self._by_the_clock = not (self._is_file or source.remote)
        if self._by_the_clock:
            self._windows.begin_at(clock.now_ns())

    def __del__(self) -> None:
        if hasattr(self, "_mailbox"):
            self.close()

    async def __anext__(self) -> Report:
        while not self._closed:
            if self._finished:
                raise self.failure or self._mailbox.error or StopAsyncIteration
            try:
                if not self._more_due:
                    self._ended = not await self._wait()
                await self._consume()
            except Exception as error:
                raise self._fail(error) from error
        return self._closed.popleft()

    async def _wait(self) -> bool:
        if not self._by_the_clock:
            return await super()._wait()
        assert self._windows.next_start is not None
        until = self._windows.next_start + self._length
        with anyio.move_on_after((until - clock.now_ns()) / 1e9):
            await self._mailbox.wait_until_filling()
        if self._hub.ended.is_set():
            return False
        if clock.now_ns() >= until:
            with anyio.move_on_after((until - clock.now_ns()) / 1e9 + self._patience):
                await self._source.flush()
            self._due = until
        return True

    async def _consume(self) -> None:
        # A file can wait while the windows that are due are closed, and so does not pile up here.
        take = not (self._more_due and self._is_file)
        await self._catch_up(partial(self._close_due, self._ended), take=take)

    def _add(self, batches: list[Batch[Event]]) -> None:
        for batch in batches:
            self._windows.add(batch)

    def _close_due(self, ended: bool) -> None:
        """Closes a few windows at a time, since a long run of short ones would fill memory."""
        if not self._by_the_clock:
            self._due = self._windows.reached - (_FILE_SLACK_NS if self._is_file else round(self._patience * 1e9))
        due = self._windows.close_all() if ended else self._windows.close_until(self._due, live=not self._is_file)
        reports = list(islice(due, _WINDOWS_AT_ONCE))
        self._closed += reports
        self._more_due = len(reports) == _WINDOWS_AT_ONCE
        self._finished = ended and not self._more_due
