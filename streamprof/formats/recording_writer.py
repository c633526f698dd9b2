"""Writes recordings: one file, or a folder of them with a limit on disk use."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

import numpy as np

from streamprof.formats.destination import Destination
from streamprof.formats.layout import schema
from streamprof.formats.recording import notes
from streamprof.formats.recording.encoder import Encoder
from streamprof.formats.recording.index import Entry, IndexWriter
from streamprof.formats.recording.journal import Journal
from streamprof.formats.recording.messages import END_OF_STREAM
from streamprof.formats.segments import segment_path
from streamprof.model.batch import Batch, events_of, merge_by_kind
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Process

_SINGLE_KIND_ROWS = 4096
_STORED_ROWS = 65_536
# A write of this many events takes less room in a stored batch of its own than in the journal and then a shared one.
_MIN_STORED_ROWS = 512
_MAX_JOURNAL_ROWS = 8192
_MAX_JOURNAL_BYTES = 64 << 10
# Other programs cannot read the journal, so this is how far behind they may be.
_MAX_JOURNAL_SECONDS = 10
_SEGMENTS = 8
_MAX_ENDED_PROCESSES = 16
SMALLEST_CAP = 1_000_000


def _grouped(batches: Sequence[Batch[Event]]) -> Iterator[list[Batch[Event]]]:
    """Groups batches into stored batches.

    Each stored batch has a fixed cost, so kinds with few events share one. Kinds with many get their own, which is
    quicker to build.
    """
    kinds: defaultdict[type[Event], list[Batch[Event]]] = defaultdict(list)
    for batch in batches:
        kinds[batch.type] += batch.split(2 * _STORED_ROWS)
    many = [own for own in kinds.values() if sum(map(len, own)) >= _SINGLE_KIND_ROWS]
    if few := [batch for own in kinds.values() if own not in many for batch in own]:
        yield few
    for own in many:
        ends = np.cumsum([len(batch) for batch in own]) // _STORED_ROWS
        yield from ([batch for batch, _ in group] for _, group in groupby(zip(own, ends, strict=True), itemgetter(1)))


class RecordingWriter:
    def __init__(self, file: BinaryIO, *, journal: bool = False) -> None:
        """With `journal`, the events of small writes wait in the journal, and then share a stored batch."""
        self.size = 0
        self._file = file
        self._uses_journal = journal
        self._encoder, self._index, self._journal = Encoder(), IndexWriter(), Journal()
        self._waiting: list[Batch[Event]] = []
        self._stored_at, self._stored_size = time.monotonic(), 0
        try:
            self._append(schema().serialize().to_pybytes())
            self._append_dictionaries()
            file.flush()
        except BaseException:
            self.abandon()
            raise

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        """Appends the batches, and flushes them to the operating system."""
        batches = list(filter(len, batches))
        if batches and self._fits_journal(sum(map(len, batches))):
            self._append(notes.note(notes.JOURNAL, self._journal.entry(batches)))
            self._waiting += batches
        else:
            for group in _grouped(batches):
                self._store(group)
        self._file.flush()

    def close(self) -> None:
        """Writes the end-of-stream marker, which shows that the recording is complete, and closes the file."""
        if self._waiting:
            self._store([])
        # A small recording needs no index.
        self._append(self._index.note(self.size) + END_OF_STREAM if self._index.has_begun else END_OF_STREAM)
        self._file.close()

    def abandon(self) -> None:
        with suppress(OSError, ValueError):
            self._file.close()

    def _fits_journal(self, rows: int) -> bool:
        return (
            self._uses_journal
            and rows < _MIN_STORED_ROWS
            and rows + sum(map(len, self._waiting)) <= _MAX_JOURNAL_ROWS
            and self.size - self._stored_size < _MAX_JOURNAL_BYTES
            and time.monotonic() - self._stored_at < _MAX_JOURNAL_SECONDS
        )

    def _store(self, batches: list[Batch[Event]]) -> None:
        """Appends a stored batch. Readers take it to replace the journal, so it also gets the events that are there."""
        batches = merge_by_kind(self._waiting + batches, up_to=1 << 31)
        message = self._encoder.stored_batch(batches)
        self._append_dictionaries()
        self._index.entries.append(Entry.of_batches(self.size, batches))
        self._append(message)
        if self._index.is_due(self.size):
            self._append(self._index.note(self.size))
        if self._waiting:
            self._journal, self._waiting = Journal(), []
        self._stored_at, self._stored_size = time.monotonic(), self.size

    def _append_dictionaries(self) -> None:
        for change, message in self._encoder.dictionaries():
            self._index.entries.append(Entry.of_dictionary(self.size, change))
            self._append(message)

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self.size += len(data)


def _split_by_time(batches: Sequence[Batch[Event]], rows: int) -> Iterator[Sequence[Batch[Event]]]:
    """Yields pieces of at most `rows` events, oldest first, so that rotation deletes the oldest of every kind first."""
    if sum(map(len, batches)) <= rows:
        yield batches
        return
    order = np.argsort(np.concatenate([batch["start_ns"] for batch in batches]), kind="stable")
    offsets = np.cumsum([0, *map(len, batches)])
    for first in range(0, len(order), rows):
        piece = np.sort(order[first : first + rows])
        parts = np.split(piece, np.searchsorted(piece, offsets[1:-1]))
        yield [batch.select(part - at) for batch, part, at in zip(batches, parts, offsets, strict=False) if len(part)]


class RotatingWriter:
    """Writes a folder of numbered recordings that each open alone, and deletes the oldest to stay under the limit."""

    def __init__(self, folder: str, max_bytes: int, *, journal: bool) -> None:
        self._journal = journal
        self._folder = folder
        self._max_bytes = max_bytes
        self._finished: deque[tuple[str, int]] = deque()
        self._processes: dict[tuple[str, int], Process] = {}
        self._number = 0
        self._begin_segment()

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        # Even at 100 bytes an event, no single write is larger than a segment's share of the limit.
        for piece in _split_by_time(batches, self._max_bytes // _SEGMENTS // 100):
            if self._segment.size >= self._max_bytes // _SEGMENTS:
                self._segment.close()
                self._finished.append((self._path, os.path.getsize(self._path)))
                self._begin_segment()
            self._segment.write(piece)
            for process in events_of(Process, piece):
                self._processes[process.host, process.pid] = process

    def close(self) -> None:
        self._segment.close()

    def abandon(self) -> None:
        self._segment.abandon()

    def _begin_segment(self) -> None:
        bytes_needed = 2 * self._max_bytes // _SEGMENTS
        while self._finished and sum(size for _, size in self._finished) + bytes_needed > self._max_bytes:
            with suppress(FileNotFoundError):
                os.unlink(self._finished.popleft()[0])
        self._number += 1
        self._path = segment_path(self._folder, self._number)
        self._segment = RecordingWriter(open(self._path, "xb"), journal=self._journal)  # noqa: SIM115
        for key in [key for key, process in self._processes.items() if process.state != "running"][
            :-_MAX_ENDED_PROCESSES
        ]:
            del self._processes[key]
        if self._processes:
            self._segment.write([Batch.of(list(self._processes.values()))])


class Recording:
    """A new recording, which can be read from the moment it is created. Its path is locked until it is closed.

    A file that it replaces is kept until `begin` or the first write. Until then, `undo` restores that file.
    """

    def __init__(self, destination: Destination, max_bytes: int | None, *, journal: bool) -> None:
        self._destination = destination
        try:
            self._writer = (
                RecordingWriter(open(destination.path, "wb"), journal=journal)  # noqa: SIM115
                if max_bytes is None
                else RotatingWriter(destination.path, int(max_bytes), journal=journal)
            )
        except BaseException:
            with suppress(OSError):
                destination.restore_old()
            destination.release()
            raise

    def begin(self) -> None:
        self._destination.discard_old()

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        self.begin()
        self._writer.write(batches)

    def close(self) -> None:
        self.begin()
        self._writer.close()
        self._destination.release()

    def abandon(self) -> None:
        self._writer.abandon()
        self._destination.release()

    def undo(self) -> None:
        self._writer.abandon()
        try:
            self._destination.restore_old()
        finally:
            self._destination.release()


def create_recording(
    path: str, *, overwrite: bool = False, max_bytes: int | None = None, journal: bool = False
) -> Recording:
    """Creates a recording. Raises `RecordingError` if the path exists, is locked by another run, or is not writable."""
    if not path.lower().endswith(".arrows"):
        raise RecordingError(f"cannot record to {path}: a recording's name must end in .arrows")
    if max_bytes is not None and max_bytes < SMALLEST_CAP:
        raise RecordingError(f"the cap on a recording must be at least {SMALLEST_CAP:,} bytes, not {max_bytes:,}")
    try:
        return Recording(
            Destination(path, overwrite=overwrite, folder=max_bytes is not None), max_bytes, journal=journal
        )
    except OSError as error:
        raise RecordingError(f"cannot record to {path}: {error.strerror or error}") from error
