"""Reads and writes the little of the FlatBuffers format that the headers of Arrow's messages need."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamprof.model.columns import Array


class Scalar(NamedTuple):
    format: str
    """Its type, as a code of the `struct` module."""
    value: int


class Pairs(NamedTuple):
    """A vector of structs that each have two 64-bit integers, given one after another."""

    numbers: Sequence[int]


Fields = list["Scalar | Pairs | Fields | None"]
"""A table's fields, in the order of its schema. None leaves one out."""


def encode(root: Fields) -> bytes:
    """Returns a buffer whose length is a multiple of eight."""
    out = bytearray(4)
    struct.pack_into("<I", out, 0, _append_table(out, root))
    return bytes(out + bytes(-len(out) % 8))


def _append_table(out: bytearray, fields: Fields) -> int:
    vtable = len(out)
    out += bytes(4 + 2 * len(fields))
    out += bytes(-len(out) % 4)
    table, places = len(out), []
    out += struct.pack("<i", table - vtable)
    for field in fields:
        data = b"" if field is None else struct.pack(f"<{field[0]}", field[1]) if type(field) is Scalar else bytes(4)
        out += bytes(-len(out) % (len(data) or 1))
        places.append(len(out) - table if data else 0)
        out += data
    struct.pack_into(f"<{2 + len(fields)}H", out, vtable, 4 + 2 * len(fields), len(out) - table, *places)
    for field, place in zip(fields, places, strict=True):
        if isinstance(field, list | Pairs):
            out += bytes(-len(out) % 4)
            target = _append_table(out, field) if isinstance(field, list) else _append_pairs(out, field.numbers)
            struct.pack_into("<I", out, table + place, target - table - place)
    return table


def _append_pairs(out: bytearray, numbers: Sequence[int]) -> int:
    out += bytes(-(len(out) + 4) % 8)
    vector = len(out)
    out += struct.pack(f"<I{len(numbers)}q", len(numbers) // 2, *numbers)
    return vector


class Table:
    """A table in a buffer. Its fields are numbered in the order of its schema. Damage raises `ValueError`."""

    __slots__ = ("_data", "_places", "_position")

    def __init__(self, data: bytes, reference: int = 0) -> None:
        """`reference` is where the offset of the table is stored."""
        self._data = data
        self._position = reference + self._read("<I", reference)[0]
        vtable = self._position - self._read("<i", self._position)[0]
        self._places = self._read(f"<{self._read('<H', vtable)[0] // 2}H", vtable)[2:]

    def has(self, field: int) -> bool:
        return field < len(self._places) and self._places[field] > 0

    def scalar(self, field: int, format: str) -> int:
        """Returns 0 for a field that is left out."""
        return self._read(f"<{format}", self._position + self._places[field])[0] if self.has(field) else 0

    def table(self, field: int) -> "Table":
        return Table(self._data, self._place(field))

    def tables(self, field: int) -> list["Table"]:
        first, count = self._vector(field)
        return [Table(self._data, first + 4 * number) for number in range(count)]

    def pairs(self, field: int) -> Array:
        first, count = self._vector(field)
        return np.frombuffer(self._data, "<i8", 2 * count, first).reshape(-1, 2)

    def _place(self, field: int) -> int:
        if not self.has(field):
            raise ValueError("a message's header lacks a field")
        return self._position + self._places[field]

    def _vector(self, field: int) -> tuple[int, int]:
        vector = self._place(field) + self._read("<I", self._place(field))[0]
        return vector + 4, self._read("<I", vector)[0]

    def _read(self, format: str, position: int) -> tuple[int, ...]:
        try:
            return struct.unpack_from(format, self._data, position)
        except struct.error:
            raise ValueError("a message's header refers to a place outside it") from None
