"""Adds steps to the subscriptions that ask for them."""

from collections import deque
from collections.abc import Iterable

from streamprof.analysis.steps.events import StepEvents
from streamprof.hub.mailbox import Mailbox
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.model.filters import Filter


class WithSteps:
    """Stands in for a mailbox of every event. It finds the steps in them, and then applies a filter to all."""

    def __init__(self, mailbox: Mailbox, filter: Filter, *, live: bool) -> None:
        self._mailbox, self._filter = mailbox, filter
        self._steps: StepEvents | None = StepEvents(live=live)
        self._ready: deque[Batch[Event]] = deque()

    @property
    def lost(self) -> int:
        return self._mailbox.lost

    @property
    def closed(self) -> bool:
        return self._mailbox.closed

    async def receive(self) -> Batch[Event] | None:
        while not self._ready and self._steps:
            batch = await self._mailbox.receive()
            self._take([batch] if batch is not None else [], ended=batch is None)
        return self._ready.popleft() if self._ready else None

    def drain(self) -> Iterable[Batch[Event]]:
        for batch in self._mailbox.drain():
            self._take([batch], ended=False)
        self._take([], ended=self._mailbox.ended)
        return [self._ready.popleft() for _ in range(len(self._ready))]

    def close(self) -> None:
        self._ready.clear()
        self._steps = None
        self._mailbox.close()

    def _take(self, batches: Iterable[Batch[Event]], *, ended: bool) -> None:
        if self._steps:
            self._ready += filter(None, map(self._filter.apply, self._steps.among(batches, ended=ended)))
            self._steps = None if ended else self._steps
