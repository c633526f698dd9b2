"""The index of a recording, which finds the stored batches that a span of time needs.

It is a chain of notes, each of which lists the messages since the one before. The last is found by searching back from
the end of the file, so one that is cut off has an index too. Whatever no note lists is scanned, as is the whole of a
recording that has none.
"""

import struct
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np

from streamprof.formats.layout import ARROW_ERRORS
from streamprof.formats.recording import notes
from streamprof.formats.recording.decoder import Decoder
from streamprof.formats.recording.messages import CutOff, Dictionary, MessageFile
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import ApiCall, Event, Trait, kinds_with

# A note is written whenever the file has grown by a 64th, within these limits.
_MIN_STEP_BYTES, _MAX_STEP_BYTES = 1 << 20, 32 << 20
_SEARCH_BLOCK_BYTES = 1 << 20
# The offset of a note's own body, and that of the note before it or else 0.
_LINKS = struct.Struct("<qq")
_NEVER = (1 << 63) - 1
# The GPU's clock and the host's differ a little, so work may seem to start before its launch.
_CLOCK_ERROR_NS = 10**8
_TIME_COLUMNS = ("start_ns", "end_ns", "launch_ns")


class _Holds(IntFlag):
    WORK = auto()
    CALLS = auto()
    CONTROL = auto()
    DICTIONARY = auto()
    DELTA = auto()


class Entry(NamedTuple):
    """A stored batch, or a message of a dictionary."""

    offset: int
    holds: int
    number: int
    """The batch's number of rows, or the dictionary's id."""
    start_ns: int = _NEVER
    end_ns: int = 0
    """With `start_ns`, the span of its timed events, without those that describe the stream."""
    launch_ns: int = _NEVER
    """When the first of its GPU work was launched."""

    @staticmethod
    def of_dictionary(offset: int, change: Dictionary) -> "Entry":
        return Entry(offset, _Holds.DICTIONARY | (_Holds.DELTA if change.is_delta else 0), change.id)

    @staticmethod
    def of_batches(offset: int, batches: Sequence[Batch[Event]]) -> "Entry":
        holds, start, end, launch = 0, _NEVER, 0, _NEVER
        for batch in batches:
            if batch.has(Trait.CONTROL):
                holds |= _Holds.CONTROL
            elif span := batch.span():
                start, end = min(start, span[0]), max(end, span[1])
                holds |= _Holds.CALLS if batch.type is ApiCall else 0
                if batch.has(Trait.GPU_WORK):
                    holds |= _Holds.WORK
                    launch = int(batch["launch_ns"].min(initial=launch, where=batch["launch_ns"] > 0))
        return Entry(offset, holds, sum(map(len, batches)), start, end, launch)


class IndexWriter:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """Add one for each message that is written."""
        self._previous = 0

    @property
    def has_begun(self) -> bool:
        return self._previous > 0

    def is_due(self, offset: int) -> bool:
        return offset - self._previous >= min(max(offset // 64, _MIN_STEP_BYTES), _MAX_STEP_BYTES)

    def note(self, offset: int) -> bytes:
        """Returns the message to write at this offset. It must not come inside a journal."""
        body_offset = offset + len(notes.note(notes.INDEX, b"")) - notes.HEADER.size
        content = _LINKS.pack(body_offset, self._previous) + zlib.compress(np.array(self.entries, "<i8").tobytes())
        self.entries, self._previous = [], body_offset
        return notes.note(notes.INDEX, content)


class Index:
    def __init__(self, decoder: Decoder) -> None:
        """Reads the notes, and scans the rest of the file. The decoder is then of no further use."""
        listed, self.end = _read_notes(decoder.file) or (_matrix([]), decoder.start)
        """The offset after the last batch that it covers. A journal, or damage, may follow."""
        for _, change, offset in self._dictionaries(listed):
            decoder.add_dictionary(change, offset)
        entries = np.concatenate([listed, _matrix(list(self._scan(decoder)))])
        self._entries = entries[entries[:, 0] < self.end]
        self._counts = np.append(0, np.cumsum(self._entries[:, 2] * (self._entries[:, 1] & _Holds.DICTIONARY == 0)))
        self._offsets = self._entries[:, 0].copy()

    def events_before(self, offset: int) -> int:
        return int(self._counts[np.searchsorted(self._offsets, offset)])

    def batches(self) -> list[tuple[int, int, int]]:
        """Returns the start, end and size of each stored batch that has timed events."""
        return [(start, end, rows) for _, _, rows, start, end, _ in self._entries.tolist() if start <= end]

    def needed(self, since: int, until: int) -> Iterator[tuple[int, Dictionary | Container[type[Event]] | None]]:
        """Yields the offsets of the messages that `Reader` promises for a span, in order.

        With each comes what it does to a dictionary, or the kinds to take from it, or None to take them all.
        """
        offsets, holds, _, starts, ends, launches = self._entries.T
        whole = (starts <= until) & (ends >= since)
        first_launch = launches.min(initial=since, where=whole)
        calls = (holds & _Holds.CALLS > 0) & (ends >= first_launch) & (starts - _CLOCK_ERROR_NS <= until)
        work = np.flatnonzero(holds & _Holds.WORK)
        if len(before := work[ends[work] < since]):
            whole[before[ends[before].argmax()]] = True
        if len(after := work[starts[work] > until]):
            whole[after[starts[after].argmin()]] = True
        control = kinds_with(Trait.CONTROL)
        changes = {row: change for row, change, _ in self._dictionaries(self._entries)}
        for row in np.flatnonzero(whole | calls | (holds & (_Holds.CONTROL | _Holds.DICTIONARY) > 0)).tolist():
            if row in changes:
                yield int(offsets[row]), changes[row]
            else:
                yield int(offsets[row]), None if whole[row] else (*control, ApiCall) if calls[row] else control

    @staticmethod
    def _dictionaries(entries: Array) -> Iterator[tuple[int, Dictionary, int]]:
        rows, delta = np.flatnonzero(entries[:, 1] & _Holds.DICTIONARY), int(_Holds.DELTA)
        for row, (offset, holds, id) in zip(rows.tolist(), entries[rows, :3].tolist(), strict=True):
            yield row, Dictionary(id, bool(holds & delta)), offset

    def _scan(self, decoder: Decoder) -> Iterator[Entry]:
        with suppress(CutOff, *ARROW_ERRORS):  # The reader goes on from `end`, and reports it.
            for message in decoder.file.messages(self.end):
                if message.dictionary is None:
                    batches = list(decoder.batches(message, lambda _: None, columns=_TIME_COLUMNS))
                    yield Entry.of_batches(message.offset, batches)._replace(number=message.rows)
                    self.end = message.end
                elif not message.is_empty_delta:
                    decoder.add_dictionary(message.dictionary, message.offset)
                    yield Entry.of_dictionary(message.offset, message.dictionary)


def _matrix(entries: Sequence[Entry]) -> Array:
    return np.array(entries, np.int64).reshape(-1, len(Entry._fields))


def _read_notes(file: MessageFile) -> tuple[Array, int] | None:
    """Returns all the entries of the last whole chain of notes and the offset after it, or None if there is none."""
    for last in _possible_notes(file):
        with suppress(CutOff, ValueError, zlib.error, struct.error):
            parts, offset, end = [], last, 0
            while offset:
                length = notes.HEADER.size + notes.HEADER.unpack(file.read(offset, notes.HEADER.size))[1]
                content = notes.content_of(file.read(offset, length + -length % 8))
                own, previous = _LINKS.unpack_from(content)
                if not 0 <= previous < own == offset:
                    raise ValueError("the note belongs to another file")
                parts.append(np.frombuffer(zlib.decompress(content[_LINKS.size :]), "<i8"))
                offset, end = previous, end or offset + length + -length % 8
            return np.concatenate(parts[::-1]).reshape(-1, len(Entry._fields)), end
    return None


def _possible_notes(file: MessageFile) -> Iterator[int]:
    """Yields the offsets near the end of the file at which the body of a note may start, the last first."""
    for end in range(file.size, max(file.size - 2 * _MAX_STEP_BYTES, 0), -_SEARCH_BLOCK_BYTES):
        start = max(end - _SEARCH_BLOCK_BYTES - len(notes.INDEX) + 1, 0)
        block, found = file.read(start, end - start), end - start
        while (found := block.rfind(notes.INDEX, 0, found)) >= 0:
            yield start + found
