"""Reads recordings."""

import os
from collections.abc import Iterator

import pyarrow as pa

from streamprof.formats.base import Reader
from streamprof.formats.layout import ARROW_ERRORS, check_version, from_table
from streamprof.formats.recording_index import stored_in_span
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class RecordingReader(Reader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        """With a span, it skips most of what lies outside it."""
        super().__init__(path)
        self._span = span
        self._file = open(path, "rb")  # noqa: SIM115
        try:
            try:
                self._stream = pa.ipc.open_stream(self._file)
            except ARROW_ERRORS as error:
                raise RecordingError(f"{path} is cut off or damaged before its first event") from error
            check_version(path, self._stream.schema)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Batch[Event]]:
        if self._span:
            yield from (batch for stored in stored_in_span(self.path, *self._span) for batch in from_table(stored))
            return
        events = 0
        try:
            for stored in self._stream:
                self.bytes_read = self._file.tell()
                yield from from_table(stored)
                events += stored.num_rows
            self._file.seek(-len(_END_OF_STREAM), os.SEEK_CUR)
            whole = self._file.read(len(_END_OF_STREAM)) == _END_OF_STREAM
        except ARROW_ERRORS as error:
            if self._file.read(1):
                raise RecordingError(f"{self.path} is damaged after its first {events:,} events: {error}") from error
            whole = False
        if not whole:
            self.warnings.append(f"{self.path} was cut off, or is still being written: it has {events:,} events")
        elif self._file.read(1):
            self.warnings.append(f"{self.path} has more data after its end. Recordings cannot be joined with cat.")
