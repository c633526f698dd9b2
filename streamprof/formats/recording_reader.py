"""Reads recordings."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa

from streamprof.formats.base import Reader
from streamprof.formats.layout import ARROW_ERRORS, check_version, from_table
from streamprof.formats.recording import notes
from streamprof.formats.recording.decoder import Decoder, can_decode
from streamprof.formats.recording.index import Index
from streamprof.formats.recording.journal import journalled
from streamprof.formats.recording.messages import END_OF_STREAM, CutOff, Dictionary, Message, MessageFile
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event
from streamprof.model.notices import Code, Notice

_BUFFER_BYTES = 1 << 16
_MAX_CACHED_INDEXES = 64

# The dashboard reads many spans of the same files, and a recording without an index has to be scanned for one.
_indexes: dict[tuple[int, ...], Index] = {}


class RecordingReader(Reader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        super().__init__(path, span)
        self.kinds: Container[type[Event]] | None = None
        self.columns: Container[str] | None = None
        """If these are set, a read without a span may skip other kinds, and give other columns their defaults."""
        self._events = 0
        with open(path, "rb") as file:
            self._open_stream(file)

    def __iter__(self) -> Iterator[Batch[Event]]:
        with self._cleanup.enter_context(open(self.path, "rb", _BUFFER_BYTES)) as file:
            stream, self._events = self._open_stream(file), 0
            messages = self._messages(file)
            try:
                if can_decode(stream.schema):
                    yield from self._decode(file, messages, stream.schema)
                else:
                    yield from self._convert(file, stream)
            except CutOff:
                text = f"{self.path} was cut off, or is still being written: it has {self._events:,} events"
                self.notify(Notice(Code.FILE_CUT_OFF, text))
            except ARROW_ERRORS as error:
                raise RecordingError(
                    f"{self.path} is damaged after its first {self._events:,} events: {error}"
                ) from error
            else:
                if self.bytes_read + len(END_OF_STREAM) < messages.size:
                    text = f"{self.path} has more data after its end. Recordings cannot be joined with cat."
                    self.notify(Notice(Code.FILE_TRAILING_DATA, text))

    def stored_batches(self) -> list[tuple[int, int, int]]:
        # Damage is reported when the file is read.
        with open(self.path, "rb", _BUFFER_BYTES) as file, suppress(CutOff, *ARROW_ERRORS):
            if can_decode(schema := self._open_stream(file).schema):
                return _index_of(file, Decoder(self._messages(file), schema)).batches()
        return []

    def _messages(self, file: BinaryIO) -> MessageFile:
        size = os.fstat(file.fileno()).st_size
        return MessageFile(file, size if self.size is None else min(size, self.size))

    def _open_stream(self, file: BinaryIO) -> pa.RecordBatchStreamReader:
        try:
            stream = pa.ipc.open_stream(file)
            list(stream.schema.names)  # A name may not be UTF-8.
        except ARROW_ERRORS as error:
            raise RecordingError(f"{self.path} is cut off or damaged before its first event") from error
        check_version(self.path, stream.schema)
        return stream

    def _decode(self, file: BinaryIO, messages: MessageFile, schema: pa.Schema) -> Iterator[Batch[Event]]:
        decoder = Decoder(messages, schema)
        self.bytes_read = decoder.start
        if self.span:
            yield from self._decode_span(decoder, _index_of(file, Decoder(messages, schema)), *self.span)
        journal: list[Message] = []
        try:
            for message in messages.messages(self.bytes_read):
                self.bytes_read = message.end
                if message.is_empty_delta:
                    journal.append(message)
                elif message.dictionary:
                    decoder.add_dictionary(message.dictionary, message.offset)
                else:
                    journal.clear()
                    yield from decoder.batches(message, self.notify, self.kinds, self.columns)
                    self._events += message.rows
        except CutOff:
            bodies = (body for body in map(messages.body, journal) if body.startswith(notes.JOURNAL))
            for batch in journalled(map(notes.content_of, bodies), self.notify):
                yield batch
                self._events += len(batch)
            raise

    def _decode_span(self, decoder: Decoder, index: Index, since: int, until: int) -> Iterator[Batch[Event]]:
        for offset, use in index.needed(since, until):
            if isinstance(use, Dictionary):
                decoder.add_dictionary(use, offset)
            elif message := decoder.file.message(offset):
                self._events = index.events_before(offset)
                yield from decoder.batches(message, self.notify, use)
            else:
                raise ValueError("a batch is missing")
        self.bytes_read, self._events = index.end, index.events_before(index.end)

    def _convert(self, file: BinaryIO, stream: pa.RecordBatchStreamReader) -> Iterator[Batch[Event]]:
        """Reads the whole of a file that another program has written, with columns of any type."""
        try:
            for stored in stream:
                self.bytes_read = file.tell()
                yield from from_table(stored, self.notify)
                self._events += stored.num_rows
        except ARROW_ERRORS as error:
            raise error if file.read(1) else CutOff from None
        self.bytes_read = file.seek(-len(END_OF_STREAM), os.SEEK_CUR)
        if file.read(len(END_OF_STREAM)) != END_OF_STREAM:
            raise CutOff


def _index_of(file: BinaryIO, decoder: Decoder) -> Index:
    status = os.fstat(file.fileno())
    key = status.st_dev, status.st_ino, status.st_mtime_ns, decoder.file.size
    index = _indexes[key] = _indexes.get(key) or Index(decoder)
    for old in list(_indexes)[:-_MAX_CACHED_INDEXES]:
        _indexes.pop(old, None)
    return index
