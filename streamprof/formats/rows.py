"""Encodes all the rows of a batch at once, from pieces that are each encoded a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamprof.model.arrow import binary_array, bitmap, number_array
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, columns_of, distinct_rows, is_constant, squeezed
from streamprof.model.events import Event

Piece: TypeAlias = bytes | pa.Array
"""Some bytes for each row: the same for all, or an array of them in which null stands for none."""

_MAX_ROWS = 16_384
_MAX_BYTES = 16 << 20
_NULLS_ARE_EMPTY = pc.JoinOptions("replace", "")


def join(*pieces: Piece) -> Piece:
    """Returns each row's pieces, one after another. An array that it returns has no nulls."""
    merged: list[Piece] = []
    for is_bytes, run in groupby(filter(len, pieces), lambda piece: isinstance(piece, bytes)):
        same = list(run)
        merged += [b"".join(same)] if is_bytes else same
    if len(merged) < 2 and not any(isinstance(piece, pa.Array) and piece.null_count for piece in merged):
        return merged[0] if merged else b""
    # pyarrow would import pandas to convert bytes to a scalar.
    arguments = (binary_array([piece])[0] if isinstance(piece, bytes) else piece for piece in (*merged, b""))
    return pc.binary_join_element_wise(*arguments, options=_NULLS_ARE_EMPTY)


def pick(table: Sequence[bytes], codes: Array) -> Piece:
    """Returns `table[code]` for each row."""
    return table[codes[0]] if len(table) == 1 or is_constant(codes) else binary_array(table).take(number_array(codes))


def only(mask: Array, *pieces: Piece) -> Piece:
    """Returns the joined pieces for the rows of a mask, and nothing for the others."""
    if not mask.any():
        return b""
    if isinstance(piece := join(*pieces), bytes):
        return pick([b"", piece], squeezed(mask.astype(np.int32)))
    return piece if mask.all() else pa.Array.from_buffers(piece.type, len(piece), [bitmap(mask), *piece.buffers()[1:]])


def each_text(texts: Texts, encode: Callable[[str], bytes]) -> Piece:
    return pick(list(map(encode, texts.values)), texts.codes)


def digits(numbers: Array) -> Piece:
    """Returns each number in decimal."""
    if is_constant(squeezed(numbers)):
        return str(numbers[0]).encode()
    return number_array(numbers).cast(pa.large_string()).view(pa.large_binary())


def from_matrix(matrix: Array, lengths: Array) -> Piece:
    """Returns the first so many bytes of each row of a matrix."""
    offsets = np.zeros(len(matrix) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    data = matrix if offsets[-1] == matrix.size else matrix[np.arange(matrix.shape[1]) < lengths[:, None]]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.large_binary(), len(matrix), buffers)


def offsets_of(array: pa.Array) -> Array:
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1)


def encoded(rows: int, *pieces: Piece) -> memoryview:
    """Returns the joined pieces of every row, one row after another."""
    if isinstance(piece := join(*pieces), bytes):
        return memoryview(piece * rows)
    return memoryview(piece.buffers()[2])[: offsets_of(piece)[-1]]


def distinct(batch: Batch[Event], names: Sequence[str]) -> tuple[Array, list[dict[str, Any]]]:
    """Returns each row's code, and the distinct values of those of the named columns that the batch has."""
    known = columns_of(batch.type)
    if not (names := [name for name in names if name in known]):
        return np.zeros(len(batch), np.int32), [{}]
    texts = {name: batch.texts(name) for name in names if known[name].is_text}
    codes, rows = distinct_rows([texts[name].codes if name in texts else batch[name] for name in names])
    return codes, [
        {name: texts[name].values[value] if name in texts else value for name, value in zip(names, row, strict=True)}
        for row in rows
    ]


def in_parts(batch: Batch[Event]) -> Iterator[Batch[Event]]:
    """Splits a batch so that no part takes much memory once each row has its own copy of its strings."""
    texts = (batch.texts(name) for name, column in columns_of(batch.type).items() if column.is_text and name != "stack")
    longest = sum(max(map(len, column.values), default=0) for column in texts)
    return filter(len, batch.split(min(_MAX_BYTES // (longest + 1) + 1, _MAX_ROWS)))
