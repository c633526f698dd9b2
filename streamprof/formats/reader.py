"""Reads recordings, a batch at a time. Every call blocks, so the loop makes them in a thread."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamprof.formats.layout import FORMAT_VERSION, TEXT, VERSION_KEY
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Column, columns_of, used_codes
from streamprof.model.errors import RecordingError
from streamprof.model.events import KINDS, Event

_MESSAGE_START = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE_START + bytes(4)
_ARROW_ERRORS = (pa.ArrowException, OSError, ValueError)


class RecordingReader:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.warnings: list[str] = []
        """What the user should know once it has been read."""
        try:
            self._file: BinaryIO = open(self.path, "rb")  # noqa: SIM115
        except OSError as error:
            raise RecordingError(f"cannot open {self.path}: {error.strerror}") from error
        try:
            self._stream = self._open_stream()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Batch[Event]]:
        events = 0
        try:
            for stored in self._stream:
                stored.validate(full=True)
                yield from _split_by_kind(stored)
                events += stored.num_rows
            self._file.seek(-len(_END_OF_STREAM), os.SEEK_CUR)
            whole = self._file.read(len(_END_OF_STREAM)) == _END_OF_STREAM
        except (*_ARROW_ERRORS, KeyError) as error:
            if self._file.read(1):
                raise RecordingError(f"{self.path} is damaged after its first {events:,} events: {error}") from error
            whole = False
        if not whole:
            self.warnings.append(f"{self.path} was cut off, or is still being written: it has {events:,} events")
        elif self._file.read(1):
            self.warnings.append(f"{self.path} has more data after its end. Recordings cannot be joined with cat.")

    def _open_stream(self) -> pa.RecordBatchStreamReader:
        if not self._file.seekable():
            raise RecordingError(f"{self.path} is a pipe. Save the recording to a file first.")
        start = self._file.read(len(_MESSAGE_START))
        self._file.seek(0)
        if start != _MESSAGE_START:
            problem = "is not a streamprof recording" if start else "is empty"
            raise RecordingError(f"{self.path} {problem}. Make one with `streamprof run --record FILE.arrows`.")
        try:
            stream = pa.ipc.open_stream(self._file)
        except _ARROW_ERRORS as error:
            raise RecordingError(f"{self.path} is cut off or damaged before its first event") from error
        version = (stream.schema.metadata or {}).get(VERSION_KEY, b"")
        if not version.isdigit():
            raise RecordingError(f"{self.path} is an Arrow stream, but not one that streamprof recorded")
        if int(version) > FORMAT_VERSION:
            raise RecordingError(
                f"{self.path} has format version {int(version)}, and this streamprof reads up to {FORMAT_VERSION}. "
                "Upgrade streamprof."
            )
        return stream


def _split_by_kind(stored: pa.RecordBatch) -> Iterator[Batch[Event]]:
    codes, kinds = _texts(stored["kind"], "")
    for code, name in enumerate(kinds):
        rows = np.flatnonzero(codes == code)
        adjacent = rows[-1] - rows[0] == len(rows) - 1
        part = stored.slice(rows[0], len(rows)) if adjacent else stored.take(rows)
        present = (column for column in columns_of(KINDS[name]).values() if column.name in stored.schema.names)
        yield Batch(KINDS[name], len(rows), {column.name: _column(part[column.name], column) for column in present})


def _column(array: pa.Array, column: Column) -> Any:
    if column.is_text:
        return _texts(array, column.default)
    return (array.fill_null(column.default) if array.null_count else array).to_numpy(zero_copy_only=False)


def _texts(array: pa.Array, default: str) -> Texts:
    if array.null_count or array.type != TEXT:
        array = array.cast(pa.string()).fill_null(default).dictionary_encode()
    used, codes = used_codes(array.indices.to_numpy(), len(array.dictionary))
    return Texts(codes, array.dictionary.take(used).to_pylist())
