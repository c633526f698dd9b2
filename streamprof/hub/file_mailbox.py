"""The mailbox of a file's subscriber, which has its own position in the file."""

from collections.abc import Callable, Iterator
from typing import Protocol

from streamprof.hub.mailbox import Consumer, Mailbox, Overflow
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.model.filters import Filter


class Supplier(Protocol):
    """What a `FileMailbox` needs from its hub."""

    def supply(self, mailbox: "FileMailbox") -> None:
        """Gives a mailbox what is in memory for it, and makes sure that more is being read."""

    def supply_from_memory(self, mailbox: "FileMailbox") -> bool:
        """Gives a mailbox what is in memory for it. Returns False if it needs more and nothing is reading for it."""

    def supply_blocking(self, mailbox: "FileMailbox") -> Iterator[None]:
        """Gives a mailbox the rest of the file, if `drain` should return it. Yields whenever the mailbox is full."""

    def wake(self) -> None:
        """Tells the readings that a mailbox has changed."""


class FileMailbox(Mailbox):
    """Holds at most `capacity` events, plus the rest of the one batch that did not fit."""

    def __init__(
        self, supplier: Supplier, filter: Filter, capacity: int, overflow: Overflow, stage: str, consumer: Consumer
    ) -> None:
        super().__init__(filter, capacity, overflow, stage, consumer)
        self.position = 0
        """How many of the file's batches it has been offered."""
        self.waiters = 0
        """How many tasks are waiting for it to be given more."""
        self.started = False
        """Whether its subscriber has ever waited for it."""
        self.dropping = False
        """Whether it drops what does not fit, until its subscriber next takes something."""
        self._supplier = supplier
        self._parts: Iterator[Batch[Event]] = iter(())
        self._next_part: Batch[Event] | None = None

    @property
    def full(self) -> bool:
        return self._next_part is not None

    def offer(self, batch: Batch[Event]) -> None:
        """Takes the batch at its position. Call it only when the mailbox is not full."""
        self.position += 1
        if (passed := self.filter.apply(batch)) is not None:
            self._parts = passed.split(self._capacity)
            self._next_part = next(self._parts)
            self.refill()

    def refill(self) -> None:
        """Moves in as much of the last batch as fits."""
        while (part := self._next_part) is not None and (
            self.dropping or self.error or len(part) <= self._free_capacity
        ):
            if self.dropping or self.error:
                self.put(part)
            else:
                # Nothing is dropped here, so losses are queued like other events and keep their order in the file.
                self._batches.append(part)
                self._size += len(part)
                self._changed.wake()
            self._next_part = next(self._parts, None)

    def take(self) -> Batch[Event] | None:
        self.dropping = False
        if self.full:
            self._supplier.wake()
        return super().take()

    def drain(self) -> Iterator[Batch[Event]]:
        """Takes what has arrived and what `supply_blocking` adds. Raises the error that ended the file early."""
        for _ in self._supplier.supply_blocking(self):
            yield from super().drain()
        yield from super().drain()
        if self.error:
            raise self.error

    def retry(self) -> None:
        """Makes the tasks that are waiting for it ask the supplier again."""
        self._changed.wake()

    def _take_arrived(self) -> Iterator[Batch[Event]]:
        while self._supplier.supply_from_memory(self) and self.full:
            yield from super()._take_arrived()
        yield from super()._take_arrived()

    async def wait_until_filling(self, as_long_as: Callable[[], bool] = lambda: True) -> None:
        await super().wait_until_filling(lambda: as_long_as() and not (self.full and self._size))

    def end(self, error: Exception | None = None) -> None:
        super().end(error)
        self._supplier.wake()

    def fail(self, error: Exception) -> None:
        super().fail(error)
        self._supplier.wake()

    def close(self) -> None:
        super().close()
        self._parts, self._next_part = iter(()), None
        self._supplier.wake()

    async def _wait(self) -> None:
        size, self.started = self._size, True
        self._supplier.supply(self)
        if self._size == size and not self.ended:
            self.waiters += 1
            try:
                await super()._wait()
            finally:
                self.waiters -= 1
