"""The recent past, under a memory cap, for timelines to be drawn from."""

from collections import deque
from collections.abc import Sequence

from streamprof.hub.marks import Marks
from streamprof.model.batch import Batch, without_entries
from streamprof.model.events import ApiCall, Event, GpuWork

DEFAULT_BYTES = 256 << 20

_CHUNK_ROWS = 32_768
# A reduced chunk is kept for the next query only if it is this much smaller, so caches add little to the cap.
_WORTH_KEEPING = 32


class Chunk:
    """Marks that never change, so that queries can read them from another thread."""

    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self.start, self.end = int(marks.start.min()), int(marks.end.max())
        self.nbytes = marks.nbytes
        self._reduced: tuple[int, Marks] | None = None

    def reduced(self, level: int) -> Marks:
        known = self._reduced
        if known and known[0] == level:
            return known[1]
        marks = (known[1] if known and known[0] < level else self.marks).reduced(level)
        if len(marks) * _WORTH_KEEPING <= max(len(self.marks), _CHUNK_ROWS):
            self._reduced = level, marks
        return marks


class History:
    def __init__(self, max_bytes: int = DEFAULT_BYTES) -> None:
        self.first: int | None = None
        self.last: int | None = None
        self.forgotten_until: int | None = None
        """Events that ended by this time may have been let go."""
        self._max_bytes = max_bytes
        self._bytes = 0
        self._chunks: deque[Chunk] = deque()

    def add(self, batch: Batch[Event]) -> None:
        if not issubclass(batch.type, GpuWork | ApiCall) or not len(marks := Marks.of(without_entries(batch))):
            return
        if self._chunks and len(self._chunks[-1].marks) < _CHUNK_ROWS:
            small = self._chunks.pop()
            self._bytes -= small.nbytes
            marks = Marks.concat([small.marks, marks])
        chunk = Chunk(marks)
        self._chunks.append(chunk)
        self._bytes += chunk.nbytes
        self.first = min(chunk.start, self.first or chunk.start)
        self.last = max(chunk.end, self.last or chunk.end)
        while self._bytes > self._max_bytes and len(self._chunks) > 1:
            oldest = self._chunks.popleft()
            self._bytes -= oldest.nbytes
            self.forgotten_until = max(oldest.end, self.forgotten_until or oldest.end)

    def chunks(self, start: int, end: int) -> list[Chunk]:
        return [chunk for chunk in self._chunks if chunk.end >= start and chunk.start <= end]


def draw(chunks: Sequence[Chunk], start: int, end: int, width: int) -> Marks | None:
    """What a span looks like at a width in pixels: up to about one mark a pixel for each lane."""
    level = ((end - start) // width).bit_length()
    parts = [chunk.reduced(level).within(start, end) for chunk in chunks]
    return Marks.concat(parts).reduced(level) if parts else None
