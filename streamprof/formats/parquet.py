"""Reads and writes Parquet files, which have the same columns as a recording."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO

import pyarrow.parquet as pq

from streamprof.formats.base import Reader
from streamprof.formats.layout import ARROW_ERRORS, check_version, from_table, schema, to_table
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Process

_ROW_GROUP = 131_072
_DELTA_ENCODED = ("start_ns", "end_ns", "launch_ns", "correlation_id")


class ParquetWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._waiting: list[Batch[Event]] = []
        self._writer = pq.ParquetWriter(
            file,
            schema(),
            compression="zstd",
            use_dictionary=[name for name in schema().names if name not in _DELTA_ENCODED],
            column_encoding=dict.fromkeys(_DELTA_ENCODED, "DELTA_BINARY_PACKED"),
        )

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        self._waiting += batches
        if sum(map(len, self._waiting)) >= _ROW_GROUP:
            self._write_group()

    def close(self) -> None:
        self._write_group()
        self._writer.close()
        self._file.close()

    def abandon(self) -> None:
        for closable in (self._writer, self._file):
            with suppress(*ARROW_ERRORS):
                closable.close()

    def _write_group(self) -> None:
        if self._waiting:
            # Readers need a process's description before its events.
            self._waiting.sort(key=lambda batch: batch.type is not Process)
            self._writer.write_batch(to_table(self._waiting))
            self._waiting = []


class ParquetReader(Reader):
    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        super().__init__(path, span)
        with self._open() as file:
            check_version(path, file.schema_arrow)

    def __iter__(self) -> Iterator[Batch[Event]]:
        events = 0
        try:
            with self._cleanup.enter_context(self._open()) as file:
                for stored in file.iter_batches(use_threads=False):
                    yield from from_table(stored, self.notify)
                    events += stored.num_rows
                    self.bytes_read = os.path.getsize(self.path) * events // file.metadata.num_rows
        except ARROW_ERRORS as error:
            reason = " ".join(str(error).split())
            raise RecordingError(f"{self.path} is damaged after its first {events:,} events: {reason}") from error

    def _open(self) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(self.path)
        except ARROW_ERRORS as error:
            raise RecordingError(
                f"{self.path} is cut off or damaged: Parquet cannot be read without its end"
            ) from error
