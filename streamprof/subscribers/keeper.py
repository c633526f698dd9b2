"""The subscriber that fills the store of recent events."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from streamprof.hub.chunks import Update
from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import Signal
from streamprof.hub.store import Claim, Store
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.subscribers.base import Subscriber

_INTERVAL = 0.05
# Cursors get events sooner. But each frame has a fixed cost, so with many stream clients, each gets fewer and larger.
_INTERVAL_PER_CURSOR = 0.003
# This is the most rows in one frame of the stream.
_MERGED_ROWS = 32_768
# An update holds a second copy of its events until they are indexed, so a backlog is added in parts.
_EVENTS_PER_UPDATE = 524_288
# How many events the analysis may be behind before it is given way to, and for how many seconds at a time.
_GIVE_WAY_AT, _MAX_GIVING_WAY = 300_000, 0.5


def _pop_up_to(batches: deque[Batch[Event]], events: int) -> Iterator[Batch[Event]]:
    while batches and events > 0:
        events -= len(batches[0])
        yield batches.popleft()


class StoreKeeper(Subscriber):
    """Adds every event to a store, for as long as any reader has a claim on it."""

    role = "service"

    def __init__(self, hub: Hub) -> None:
        super().__init__(hub, "the store of recent events", "history")
        self.store = Store()
        self._follower: MemoryObjectSendStream[Update] | None = None
        self._seal_first = self._adding = False
        self._additions = 0
        self._added = Signal()

    @property
    def usable(self) -> bool:
        """Whether it can take a new reader."""
        return not (self.failure or self._mailbox.closed)

    def remove_claim(self, claim: Claim) -> None:
        """Frees what only this claim kept. After the last claim, it unsubscribes."""
        self.store.claims = [other for other in self.store.claims if other is not claim]
        self.store.trim()
        if not self.store.claims:
            self.close()

    def close(self) -> None:
        super().close()
        self._stop_updates()

    def follow(self) -> MemoryObjectReceiveStream[Update]:
        """Returns the stream of later updates, whose chunks hold no earlier events. There is one follower at a time.

        The keeper waits for the follower to take each update, so the follower misses none.
        """
        self._stop_updates()
        self._follower, updates = anyio.create_memory_object_stream[Update]()
        self._seal_first = True
        if self.done.is_set():
            self._stop_updates()
        return updates

    async def catch_up(self) -> None:
        """Waits until the store has had every event that has been published, or the keeper has stopped."""
        target = self._additions + self._adding + (not self._mailbox.empty)
        while self._additions < target and not self.done.is_set():
            await self._added.wait()

    async def _wait(self) -> bool:
        cursors = len(self.store.cursors)
        self._interval = _INTERVAL_PER_CURSOR * (cursors + 1) if cursors else _INTERVAL
        more = await super()._wait()
        if self._must_give_way():
            with anyio.move_on_after(_MAX_GIVING_WAY):
                await self._mailbox.wait_until_filling(self._must_give_way)
        return more

    def _must_give_way(self) -> bool:
        """Packing, indexing and streaming take the GIL so often that the analysis cannot catch up beside them."""
        return any(other.has_priority and other.backlog > _GIVE_WAY_AT for other in self._hub.mailboxes)

    async def _consume(self) -> None:
        follower, seal_first = self._follower, self._seal_first
        self._adding, self._seal_first = True, False
        waiting = deque(await self._take(_MERGED_ROWS))
        if seal_first:
            await self.store.seal()
        while waiting:
            update = await self.store.add(list(_pop_up_to(waiting, _EVENTS_PER_UPDATE)))
            if follower:
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    await follower.send(update)
        self._adding = False
        self._additions += 1
        self._added.wake()

    def _release(self) -> None:
        self.store.end()
        self._stop_updates()
        self._added.wake()

    def _stop_updates(self) -> None:
        if self._follower:
            self._follower.close()
