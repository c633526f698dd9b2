"""The bounded buffer between the hub and one subscriber."""

from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Literal, get_args

import anyio

from streamprof.model import clock
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.errors import SubscriptionOverflow
from streamprof.model.events import Event, Loss
from streamprof.model.filters import Filter

Overflow = Literal["drop_oldest", "drop_newest", "raise"]

DEFAULT_CAPACITY = 500_000
USER_STAGE = "subscription"
"""The name, in `Loss` events, of what the user's own subscriptions and handlers drop."""

# A batch of one event takes the memory of dozens, so a long run of tiny batches is merged.
_MERGE_AT = 512
_MERGED_ROWS = 4096


class Consumer(Enum):
    """What empties a mailbox. It decides how long a file or a backlog waits when the mailbox is full."""

    USER = auto()
    """The user's own code, which also chose the capacity. It may stop reading at any time."""
    ON_DEMAND = auto()
    """A part of streamprof that runs only while the user's code iterates over it."""
    BACKGROUND = auto()
    """A background task of streamprof, which always makes progress."""
    NETWORK = auto()
    """A background task that sends to a broker, which may be unreachable."""


class Signal:
    """Wakes every task that is waiting at the time."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()

    def wake(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


class Mailbox:
    """Holds at most `capacity` events that passed a filter. Each such event is either received or counted as lost."""

    def __init__(
        self, filter: Filter, capacity: int, overflow: Overflow, stage: str, consumer: Consumer = Consumer.USER
    ) -> None:
        """`stage` is the name of the `Loss` events that report its own drops."""
        if not isinstance(capacity, int) or capacity < 1:
            raise ValueError(f"buffer must be a number of events, at least 1, not {capacity!r}")
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow must be one of {', '.join(get_args(Overflow))}, not {overflow!r}")
        self.filter = filter
        self.lost = 0
        self.closed = False
        self.error: Exception | None = None
        """The error that ended it before the end of the stream, if there was one."""
        self.consumer = consumer
        self.has_priority = False
        """Whether the store of recent events should give way to its subscriber when that falls behind."""
        self._stage = stage
        self._changed = Signal()
        self._capacity = capacity
        self._overflow = overflow
        self._batches: deque[Batch[Event]] = deque()
        self._size = 0
        self._merge_at = _MERGE_AT
        # Losses are kept apart from the other events, summed by stage, so that an overflow cannot drop one.
        self._losses: dict[str, Loss] = {}
        self._ended = False
        self._in_progress = 0
        """How many events `take_all` last returned. They count as lost if the subscriber fails on them."""
        self._stalled = False

    @property
    def _free_capacity(self) -> int:
        return self._capacity - self._size

    def put(self, batch: Batch[Event]) -> None:
        """Adds a batch that has passed the filter, dropping what does not fit."""
        if self.closed:
            return
        if batch.type is Loss:
            for loss in batch:
                assert isinstance(loss, Loss)
                self._add_loss(loss)
        elif self.error is not None:
            self.lost += len(batch)
        else:
            self._batches.append(batch)
            self._size += len(batch)
            if self._free_capacity < 0:
                self._drop_excess()
            if len(self._batches) >= self._merge_at:
                self._batches = deque(merge_by_kind(self._batches, up_to=_MERGED_ROWS))
                self._merge_at = len(self._batches) + _MERGE_AT
        self._changed.wake()

    async def wait_for_any(self) -> bool:
        """Waits until there is something to take. Returns False if there never will be."""
        self._in_progress = 0
        await anyio.lowlevel.checkpoint()
        while self.empty and not self.ended:
            await self._wait()
        return not self.empty

    def take_all(self) -> list[Batch[Event]]:
        batches = list(self._take_arrived())
        self._in_progress = sum(len(batch) for batch in batches if batch.type is not Loss)
        return batches

    def drain(self) -> Iterator[Batch[Event]]:
        """Takes every batch that can be had without waiting for the loop."""
        return iter(self.take, None)

    @property
    def ended(self) -> bool:
        return self._ended or self.closed

    @property
    def empty(self) -> bool:
        return not (self._batches or self._losses)

    @property
    def backlog(self) -> int:
        """How many events are waiting, or are being handled."""
        return self._size + self._in_progress

    async def wait_until_filling(self, as_long_as: Callable[[], bool] = lambda: True) -> None:
        """Waits until it is a quarter full, or has ended. The condition is checked whenever a batch arrives."""
        while self._size * 4 < self._capacity and not self.ended and as_long_as():
            await self._wait()

    async def wait_for_room(self, timeout: float) -> None:
        """Waits while it is over half full, unless its subscriber has taken nothing for `timeout` seconds."""
        while self._size * 2 > self._capacity and not (self._stalled or self.ended):
            with anyio.move_on_after(timeout) as waiting:
                await self._changed.wait()
            self._stalled = waiting.cancelled_caught

    def take(self) -> Batch[Event] | None:
        """Returns the next batch, or None if none is waiting."""
        if self._losses:
            losses, self._losses = self._losses, {}
            return Batch.of(list(losses.values()))
        if not self._batches:
            return None
        batch = self._batches.popleft()
        self._size -= len(batch)
        self._stalled = False
        self._changed.wake()
        return batch

    async def receive(self) -> Batch[Event] | None:
        """Returns the next batch, or None at the end. If an error ended the stream, raises it after the last batch."""
        await anyio.lowlevel.checkpoint()
        while (batch := self.take()) is None:
            if self.error is not None:
                raise self.error
            if self.ended:
                return None
            await self._wait()
        return batch

    def end(self, error: Exception | None = None) -> None:
        """Marks the end of the stream. The events that are waiting can still be taken."""
        self._ended = True
        self.error = self.error or error
        self._changed.wake()

    def fail(self, error: Exception) -> None:
        """Marks the subscriber as failed. Its events in progress, those waiting and all later ones count as lost."""
        self.error = self.error or error
        self.lost += self._in_progress + self._size
        self._batches.clear()
        self._size = self._in_progress = 0
        self._changed.wake()

    def close(self) -> None:
        """Unsubscribes, and drops the events that are waiting."""
        self.closed = True
        self._batches.clear()
        self._losses.clear()
        self._size = 0
        self._changed.wake()

    def _take_arrived(self) -> Iterator[Batch[Event]]:
        return iter(self.take, None)

    async def _wait(self) -> None:
        """Waits for a change. Only a subscriber that wants more events calls this."""
        await self._changed.wait()

    def _drop_excess(self) -> None:
        oldest = self._overflow == "drop_oldest"
        while self._free_capacity < 0:
            dropped = self._batches.popleft() if oldest else self._batches.pop()
            if (kept := len(dropped) + self._free_capacity) > 0:
                cut = len(dropped) - kept if oldest else kept
                head, tail = dropped.select(slice(cut)), dropped.select(slice(cut, None))
                if oldest:
                    dropped = head
                    self._batches.appendleft(tail)
                else:
                    dropped = tail
                    self._batches.append(head)
            self._size -= len(dropped)
            self._count_lost(dropped)
        if self._overflow == "raise":
            self.error = SubscriptionOverflow(
                f"the subscriber fell more than {self._capacity} events behind. "
                "Give it a larger buffer, a narrower filter, or batches() in place of events()."
            )

    def _count_lost(self, batch: Batch[Event]) -> None:
        self.lost += len(batch)
        if self.filter.wants_losses:
            start, end = batch.span() or (clock.now_ns(),) * 2
            self._add_loss(Loss(self._stage, start, end, count=len(batch)))

    def _add_loss(self, loss: Loss) -> None:
        if (earlier := self._losses.get(loss.name)) is not None:
            loss = Loss(
                loss.name,
                min(earlier.start_ns, loss.start_ns),
                max(earlier.end_ns, loss.end_ns),
                pid=loss.pid if loss.pid == earlier.pid else -1,
                count=earlier.count + loss.count,
            )
        self._losses[loss.name] = loss
