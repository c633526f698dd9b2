"""The journal: a compact copy of the few events that are waiting for the next stored batch.

A stored batch takes over 5 kB however few its rows, which is too much to write many times a second. The next stored
batch has all the journal's events, so only a recording that is cut off or still growing needs its last entries.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from streamprof.model.batch import Batch, Texts, merge_by_kind
from streamprof.model.columns import Array, Column, columns_of, compact, intern, is_constant, looked_up, squeezed
from streamprof.model.events import KINDS, Event, Process
from streamprof.model.notices import Notice
from streamprof.model.unknown import skip_unknown

_RAW_DEFLATE = -15


class _Rows(msgspec.Struct, array_like=True):
    kind: str
    count: int
    columns: dict[str, list[int | float | bool]]
    """Each has one value for all rows, or one for each. An integer after the first is a difference from the last."""


class _Entry(msgspec.Struct, array_like=True):
    texts: list[str]
    """The strings that no earlier entry had. A column refers to a string by its position among all of them."""
    batches: list[_Rows]


class Journal:
    """Encodes entries. Each depends on those before it, so every stored batch is followed by a new journal."""

    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._compressor = zlib.compressobj(wbits=_RAW_DEFLATE)

    def entry(self, batches: Sequence[Batch[Event]]) -> bytes:
        known = len(self._texts)
        rows = [_Rows(batch.kind, len(batch), dict(self._columns(batch))) for batch in merge_by_kind(batches)]
        data = msgspec.msgpack.encode(_Entry(list(islice(self._texts, known, None)), rows))
        return self._compressor.compress(data) + self._compressor.flush(zlib.Z_SYNC_FLUSH)

    def _columns(self, batch: Batch[Event]) -> Iterator[tuple[str, list[Any]]]:
        for name, column in columns_of(batch.type).items():
            if not column.is_text:
                if (values := _listed(batch[name])) != [column.default]:
                    yield name, values
            elif list((texts := batch.texts(name)).values) != [column.default]:
                yield name, _listed(looked_up(intern(self._texts, texts.values), texts.codes))


def _listed(column: Array) -> list[Any]:
    if len(column) == 1 or is_constant(squeezed(column)):
        return [column.item(0)]
    values: list[Any] = column.tolist()
    if column.dtype.kind == "i":
        values[1:] = np.diff(column.astype(np.int64)).tolist()
    return values


def journalled(entries: Iterable[bytes], notify: Callable[[Notice], None]) -> list[Batch[Event]]:
    """Returns the events of one journal, with processes first. Raises `ValueError` if it is damaged."""
    decompressor, texts, batches = zlib.decompressobj(_RAW_DEFLATE), list[str](), []
    try:
        for data in entries:
            entry = msgspec.msgpack.decode(decompressor.decompress(data), type=_Entry)
            texts += entry.texts
            for rows in entry.batches:
                if (kind := KINDS.get(rows.kind)) is None:
                    batches.append(skip_unknown(rows.kind, rows.count, notify))
                    continue
                present = (column for column in columns_of(kind).values() if column.name in rows.columns)
                batches.append(Batch(kind, rows.count, {one.name: _column(rows, one, texts) for one in present}))
    except (zlib.error, msgspec.DecodeError, IndexError, OverflowError) as error:
        raise ValueError(f"its journal cannot be decoded: {error}") from error
    return sorted(merge_by_kind(batches), key=lambda batch: batch.type is not Process)


def _column(rows: _Rows, column: Column, texts: list[str]) -> Array | Texts:
    values = rows.columns[column.name]
    array = np.cumsum(values, dtype=np.int64) if column.dtype.kind == "i" else np.array(values)
    array = np.broadcast_to(array, rows.count)
    return Texts(*compact(array, texts)) if column.is_text else array
