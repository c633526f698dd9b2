"""The recent stream, numbered. Every client reads the same log from its own place, so a slow one costs no memory."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence

import anyio

from streamprof.formats.files import Files
from streamprof.hub.mailbox import Signal
from streamprof.model.batch import Batch
from streamprof.model.events import Event

MAX_BYTES = 64_000_000

Entry = tuple[int, Batch[Event]]
"""A batch, and how many events came before it."""


class Log:
    def __init__(self) -> None:
        self.length = 0
        self._entries: deque[tuple[int, Batch[Event], int]] = deque()
        self._bytes = 0
        self._ended = False
        self._changed = Signal()

    def append(self, batch: Batch[Event]) -> None:
        self._entries.append((self.length, batch, size := batch.nbytes))
        self.length += batch.weight
        self._bytes += size
        while self._bytes > MAX_BYTES and len(self._entries) > 1:
            self._bytes -= self._entries.popleft()[2]
        self._changed.wake()

    def end(self) -> None:
        self._ended = True
        self._changed.wake()

    async def next(self, place: int) -> Entry | None:
        """The batch that holds this place, or the oldest if that has gone. None at the end."""
        while place >= self.length:
            if self._ended:
                return None
            await self._changed.wait()
        return self._entries[max(bisect_right(self._entries, place, key=lambda entry: entry[0]) - 1, 0)][:2]


class FileLog:
    """Files are their own log: each client reads them afresh, and so misses nothing."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._files = Files(paths)
        self._batches = filter(None, self._files)
        self._entry: Entry | None = None
        self.length = 0

    async def next(self, place: int) -> Entry | None:
        while place >= self.length:
            with anyio.CancelScope(shield=True):
                if (batch := await anyio.to_thread.run_sync(next, self._batches, None)) is None:
                    return None
                self._entry = self.length, batch
                self.length += batch.weight
        return self._entry

    def close(self) -> None:
        self._files.close()
