"""Encodes the fields of protobuf messages."""

from collections.abc import Iterable

# Protobuf's wire types.
VARINT, FIXED64, LENGTH_DELIMITED = 0, 1, 2


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return bytes(out)


def number(field: int, value: int) -> bytes:
    return varint(field << 3 | VARINT) + varint(value)


def nested(field: int, *parts: bytes | str) -> bytes:
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(field << 3 | LENGTH_DELIMITED) + varint(len(payload)) + payload


def packed(field: int, values: Iterable[int]) -> bytes:
    return nested(field, *map(varint, values))
