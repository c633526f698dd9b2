"""The one store of recent events. The timeline, stream clients and snapshots all read from it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from streamprof.hub.chunks import Chunk, Entry, Packer, Update
from streamprof.hub.mailbox import Signal
from streamprof.hub.threads import in_thread
from streamprof.model import clock
from streamprof.model.batch import Batch
from streamprof.model.events import Event, Loss

DEFAULT_HISTORY_BYTES = 100_000_000
MIN_HISTORY_BYTES = 4_000_000

# The latest batches stay unpacked until every cursor has read them, up to this size. It is 0.1 s of the busiest job.
_MAX_UNPACKED_BYTES = 8_000_000
_BATCHES_PER_READ = 32
_EVENTS_PER_READ = 65_536
# At full rate, this many chunks are over three minutes, which is longer than a snapshot reaches back.
_MAX_EVICTIONS = 10_000


@dataclass(eq=False)
class Claim:
    """What one reader asks the store to keep."""

    budget: int = 0
    """How many bytes of the latest events to keep. The store's budget is the largest among its claims."""
    index_bytes: int = 0
    """The memory of the reader's own index of the events. It counts against the budget."""
    needs: Callable[[Chunk], bool] = lambda _: False
    """Whether the reader still needs the oldest chunk. Such chunks may exceed a budget, up to the default one."""


class Store:
    """Holds the latest events in packed chunks, and evicts the oldest to stay under one budget.

    Use it only on the loop. The chunks that it returns can be read from any thread.
    """

    def __init__(self) -> None:
        self.began_ns = clock.now_ns()
        self.claims: list[Claim] = []
        self.cursors: set[Cursor] = set()
        self.length = 0
        """The position after the latest event."""
        self.events = 0
        """How many events the sealed chunks hold."""
        self._packer = Packer()
        self._sealed: deque[Chunk] = deque()
        self._sealed_bytes = 0
        self._open: Chunk | None = None
        self._unpacked: deque[tuple[Entry, int]] = deque()
        """The latest batches, each with its size."""
        self._unpacked_bytes = 0
        self._evictions: deque[Loss] = deque(maxlen=_MAX_EVICTIONS)
        self._ended = False
        self._changed = Signal()

    @property
    def budget(self) -> int:
        return max((claim.budget for claim in self.claims), default=0)

    @property
    def nbytes(self) -> int:
        """The memory that counts against the budget: the sealed chunks, and the readers' indexes."""
        return self._sealed_bytes + sum(claim.index_bytes for claim in self.claims)

    async def add(self, batches: Sequence[Batch[Event]]) -> Update:
        """Appends batches. Cursors get them at once, before they are packed. One task at a time may call this."""
        for batch in batches:
            self._unpacked.append((Entry(self.length, batch), size := batch.nbytes))
            self._unpacked_bytes += size
            self.length += batch.weight
        self._changed.wake()
        update = await in_thread(self._packer.add, batches, self.budget or DEFAULT_HISTORY_BYTES)
        self._apply(update)
        return update

    async def seal(self) -> None:
        """Makes the next event the first of a chunk. It must not run at the same time as `add`."""
        self._apply(await in_thread(self._packer.flush))

    def end(self) -> None:
        """Marks the end of the stream. What is held can still be read."""
        self._ended = True
        self._changed.wake()

    def trim(self) -> None:
        """Evicts the oldest chunks until it is under its budget, or a reader needs the next one."""
        # The last one stays, so that a cursor that is behind always has something to read.
        while len(self._sealed) > 1 and self.nbytes > self.budget:
            chunk = self._sealed[0]
            if self.nbytes <= DEFAULT_HISTORY_BYTES and any(claim.needs(chunk) for claim in self.claims):
                return
            self._sealed.popleft()
            self._sealed_bytes -= chunk.nbytes
            self.events -= chunk.events
            self._evictions.append(Loss("snapshot", chunk.start_ns, chunk.end_ns, count=chunk.stop - chunk.first))

    def chunks(self) -> list[Chunk]:
        """Returns every chunk that is held, oldest first."""
        return [*self._sealed, *([self._open] if self._open else [])]

    def evicted(self, start_ns: int, end_ns: int) -> list[Loss]:
        """Returns a `Loss` for each evicted chunk that overlaps a span."""
        return [loss for loss in self._evictions if loss.end_ns >= start_ns and loss.start_ns <= end_ns]

    @contextmanager
    def cursor(self, position: int | None = None) -> Iterator["Cursor"]:
        """Opens a cursor at a position, or at the end of what has arrived."""
        self.cursors.add(cursor := Cursor(self, self.length if position is None else min(position, self.length)))
        try:
            yield cursor
        finally:
            self.cursors.remove(cursor)

    async def _read(self, position: int) -> list[Entry]:
        while position >= self.length:
            if self._ended:
                return []
            await self._changed.wait()
        unpacked_from = self._unpacked[0][0].position if self._unpacked else self.length
        if position < unpacked_from:
            chunk = next((chunk for chunk in self.chunks() if chunk.stop > position), None)
            if chunk and chunk.first < unpacked_from:
                return await in_thread(lambda: list(islice(chunk.entries(position), _BATCHES_PER_READ)))
        first = max(bisect_right(self._unpacked, position, key=lambda pair: pair[0].position) - 1, 0)
        entries = [entry for entry, _ in islice(self._unpacked, first, first + _BATCHES_PER_READ)]
        return [entry for entry in entries if entry.position - entries[0].position < _EVENTS_PER_READ]

    def _apply(self, update: Update) -> None:
        for chunk, _ in update.sealed:
            self._sealed.append(chunk)
            self._sealed_bytes += chunk.nbytes
            self.events += chunk.events
        self._open = update.open
        self.trim()
        # A cursor that keeps up may not have had its turn yet. So the newest batches stay, whatever their size.
        slowest = min((cursor.position for cursor in self.cursors), default=self.length)
        while len(self._unpacked) > (len(update.batches) if slowest < self.length else 0):
            (position, batch), size = self._unpacked[0]
            if position + batch.weight > slowest and self._unpacked_bytes <= _MAX_UNPACKED_BYTES:
                break
            self._unpacked.popleft()
            self._unpacked_bytes -= size


class Cursor:
    """One reader's position in a store. A cursor that falls behind delays nobody."""

    def __init__(self, store: Store, position: int) -> None:
        self.position = position
        """The position after the last event that the reader has handled. The reader advances it."""
        self._store = store

    async def read(self) -> list[Entry]:
        """Waits for events after `position`, and returns some consecutive entries. Returns none at the end.

        The first entry may start before `position`. If it starts after it, the events in between were evicted.
        """
        return await self._store._read(self.position)
