"""Writes recordings. Every call blocks, so the loop makes them in a thread."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from streamprof.formats.layout import TEXT, schema
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import intern
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event

# A column's dictionary grows by deltas, so a name is stored once. Past this size it starts afresh.
_DICTIONARY_BYTES = 4 << 20


class _Dictionary:
    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._values = pa.array([], pa.string())

    def encode(self, parts: Sequence[Texts | int]) -> pa.Array:
        """One column from its parts, where a number stands for that many nulls."""
        if self._values.nbytes > _DICTIONARY_BYTES:
            self._codes = {}
        before = len(self._codes)
        codes = [part if isinstance(part, int) else intern(self._codes, part.values)[part.codes] for part in parts]
        if before == 0 or len(self._codes) > before:
            self._values = pa.array(list(self._codes), pa.string())
        return pa.DictionaryArray.from_arrays(_join(codes, pa.int32()), self._values, safe=False)


def _join(parts: Sequence[object], type: pa.DataType) -> pa.Array:
    return pa.concat_arrays([pa.nulls(part, type) if isinstance(part, int) else pa.array(part) for part in parts])


def _create(path: str, overwrite: bool) -> BinaryIO:
    if not path.lower().endswith(".arrows"):
        raise RecordingError(f"cannot record to {path}: a recording's name must end in .arrows")
    try:
        return open(path, "wb" if overwrite else "xb")
    except FileExistsError:
        raise RecordingError(
            f"{path} already exists. Choose another name, or replace it with --overwrite (overwrite=True)."
        ) from None
    except OSError as error:
        raise RecordingError(f"cannot record to {path}: {error.strerror}") from error


class RecordingWriter:
    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self.path = os.fspath(path)
        self._file = _create(self.path, overwrite)
        options = pa.ipc.IpcWriteOptions(compression="zstd", emit_dictionary_deltas=True, use_threads=False)
        self._stream = pa.ipc.new_stream(self._file, schema(), options=options)
        self._dictionaries = {field.name: _Dictionary() for field in schema() if field.type == TEXT}
        try:
            # An empty batch puts the schema on disk, so the file opens whatever happens next.
            self._append(pa.RecordBatch.from_pylist([], schema()))
        except OSError as error:
            self.abandon()
            raise RecordingError(f"cannot record to {self.path}: {error.strerror or error}") from error

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        """Appends the batches as one Arrow record batch, and hands it to the operating system."""
        self._append(pa.record_batch([self._column(field, batches) for field in schema()], schema=schema()))

    def close(self) -> None:
        """Ends the stream with the marker that shows it to be whole."""
        self._stream.close()
        self._file.close()

    def abandon(self) -> None:
        """Closes the file after a failed write, without the marker."""
        with suppress(OSError):
            self._file.close()

    def _append(self, batch: pa.RecordBatch) -> None:
        self._stream.write_batch(batch)
        self._file.flush()

    def _column(self, field: pa.Field, batches: Sequence[Batch[Event]]) -> pa.Array:
        name = field.name
        if name == "kind":
            return self._dictionaries[name].encode([Texts(np.zeros(len(b), np.int32), [b.kind]) for b in batches])
        if field.type == TEXT:
            return self._dictionaries[name].encode([b.texts(name) if name in b.columns else len(b) for b in batches])
        return _join([b[name] if name in b.columns else len(b) for b in batches], field.type)
