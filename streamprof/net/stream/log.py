"""The recent stream, numbered. Every client reads the same log from its own place, so a slow one costs no memory."""

import pickle
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence

from streamprof.formats.files import Files
from streamprof.hub.mailbox import Signal
from streamprof.hub.threads import in_thread
from streamprof.model.batch import Batch
from streamprof.model.events import Event

MAX_BYTES = 64_000_000
_FRESH_SHARE = 0.25
# At full rate that is about a second, which one hiccup can outlast. So the latest events may take more.
_AT_LEAST_SECONDS = 5.0
_MOST_GROWTH = 4

Entry = tuple[int, Batch[Event]]
"""A batch, and how many events came before it."""


def _position(entries: Sequence[tuple[int, *tuple[object, ...]]], place: int) -> int:
    return max(bisect_right(entries, place, key=lambda entry: entry[0]) - 1, 0)


class Log:
    """Older batches are pickled, which stores a column of one value as that value, so that more of them fit."""

    def __init__(self) -> None:
        self.length = 0
        self._fresh: deque[tuple[int, Batch[Event], int]] = deque()
        self._packed: deque[tuple[int, bytes, float]] = deque()
        self._fresh_bytes = self._packed_bytes = 0
        self._ended = False
        self._changed = Signal()

    def append(self, batch: Batch[Event]) -> None:
        self._fresh.append((self.length, batch, size := batch.nbytes))
        self.length += batch.weight
        self._fresh_bytes += size
        while self._fresh_bytes > MAX_BYTES * _FRESH_SHARE and len(self._fresh) > 1:
            before, oldest, size = self._fresh.popleft()
            self._packed.append((before, packed := pickle.dumps(oldest, pickle.HIGHEST_PROTOCOL), time.monotonic()))
            self._fresh_bytes -= size
            self._packed_bytes += len(packed)
        while self._packed and self._is_over():
            self._packed_bytes -= len(self._packed.popleft()[1])
        self._changed.wake()

    def _is_over(self) -> bool:
        recent = time.monotonic() - self._packed[0][2] < _AT_LEAST_SECONDS
        return self._fresh_bytes + self._packed_bytes > MAX_BYTES * (_MOST_GROWTH if recent else 1)

    def end(self) -> None:
        self._ended = True
        self._changed.wake()

    async def next(self, place: int) -> Entry | None:
        """The batch that holds this place, or the oldest if that has gone. None at the end."""
        while place >= self.length:
            if self._ended:
                return None
            await self._changed.wait()
        if place >= self._fresh[0][0] or not self._packed:
            return self._fresh[_position(self._fresh, place)][:2]
        before, packed, _ = self._packed[_position(self._packed, place)]
        return before, pickle.loads(packed)


class FileLog:
    """Files are their own log: each client reads them afresh, and so misses nothing."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._files = Files(paths)
        self._batches = filter(None, self._files)
        self._entry: Entry | None = None
        self.length = 0

    async def next(self, place: int) -> Entry | None:
        while place >= self.length:
            if (batch := await in_thread(next, self._batches, None)) is None:
                return None
            self._entry = self.length, batch
            self.length += batch.weight
        return self._entry

    def close(self) -> None:
        self._files.close()
