"""Encodes protobuf fields, each for one message or for a whole column of messages."""

import numpy as np

from streamprof.formats.rows import Piece, from_matrix, join, offsets_of
from streamprof.model.columns import Array, is_constant, squeezed

# Protobuf's wire types.
_VARINT, _FIXED64, _LENGTH_DELIMITED = 0, 1, 2


def number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def nested(field: int, *parts: bytes | str) -> bytes:
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return _varint(field << 3 | _LENGTH_DELIMITED) + _varint(len(payload)) + payload


def each_number(field: int, values: Array) -> tuple[Piece, ...]:
    return _varint(field << 3 | _VARINT), _varints(values)


def each_fixed(field: int, values: Array) -> tuple[Piece, ...]:
    """The values must take eight bytes each."""
    matrix = np.ascontiguousarray(values).view(np.uint8).reshape(-1, 8)
    return _varint(field << 3 | _FIXED64), from_matrix(matrix, np.full(len(values), 8))


def each_nested(field: int, *pieces: Piece) -> tuple[Piece, ...]:
    if isinstance(payload := join(*pieces), bytes):
        return (nested(field, payload),)
    return _varint(field << 3 | _LENGTH_DELIMITED), _varints(np.diff(offsets_of(payload))), payload


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)


def _varints(values: Array) -> Piece:
    if is_constant(squeezed(values)):
        return _varint(int(values[0]))
    rest = values.astype(np.int64).view(np.uint64)
    matrix, lengths = np.empty((len(rest), len(_varint(int(rest.max())))), np.uint8), np.ones(len(rest), np.uint8)
    for column in matrix.T:
        more = (rest > 127).view(np.uint8)
        column[:] = rest.astype(np.uint8) | more << 7
        lengths += more
        rest >>= np.uint64(7)
    return from_matrix(matrix, lengths)
