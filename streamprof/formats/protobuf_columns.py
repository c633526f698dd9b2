"""Encodes a protobuf field for many messages at once, from a column of its values."""

import numpy as np

from streamprof.formats.protobuf import FIXED64, LENGTH_DELIMITED, VARINT, nested, varint
from streamprof.formats.rows import Piece, from_matrix, join, offsets_of
from streamprof.model.columns import Array, is_constant, squeezed


def each_number(field: int, values: Array) -> tuple[Piece, ...]:
    return varint(field << 3 | VARINT), _varints(values)


def each_fixed(field: int, values: Array) -> tuple[Piece, ...]:
    """The values must take eight bytes each."""
    matrix = np.ascontiguousarray(values).view(np.uint8).reshape(-1, 8)
    return varint(field << 3 | FIXED64), from_matrix(matrix, np.full(len(values), 8))


def each_nested(field: int, *pieces: Piece) -> tuple[Piece, ...]:
    if isinstance(payload := join(*pieces), bytes):
        return (nested(field, payload),)
    return varint(field << 3 | LENGTH_DELIMITED), _varints(np.diff(offsets_of(payload))), payload


def _varints(values: Array) -> Piece:
    if is_constant(squeezed(values)):
        return varint(int(values[0]))
    rest = values.astype(np.int64).view(np.uint64)
    matrix, lengths = np.empty((len(rest), len(varint(int(rest.max())))), np.uint8), np.ones(len(rest), np.uint8)
    for column in matrix.T:
        more = (rest > 127).view(np.uint8)
        column[:] = rest.astype(np.uint8) | more << 7
        lengths += more
        rest >>= np.uint64(7)
    return from_matrix(matrix, lengths)
