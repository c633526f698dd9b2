"""Parses the collector's messages into tables of records. No I/O.

A message is a sequence of sections, each with a 32-bit tag, a 32-bit length and a payload. The stream's first section
describes the record layouts (native/transport/records.h). After that, each string table is followed by the records
whose text fields are indexes into it.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamprof.model.batch import Texts
from streamprof.model.columns import Array, constant
from streamprof.model.errors import CaptureError

MAX_MESSAGE_BYTES = 64 << 20

_PROTOCOL = "streamprof 3"
_SECTION = struct.Struct("=II")
_LAYOUTS, _STRINGS = 0, 1
_SCALARS = np.sctypeDict | {"Text": np.uint32}


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Turns parsing errors into `CaptureError`. A memory bug in the program can corrupt what its collector sends."""
    try:
        yield
    except (struct.error, ValueError, LookupError, TypeError, AttributeError, msgspec.DecodeError) as error:
        raise CaptureError(f"a traced process sent a damaged message ({error!r}), and is no longer traced") from error


@dataclass(frozen=True)
class Table:
    """Records of one type."""

    name: str
    length: int
    columns: dict[str, Array | Texts]

    def rows(self) -> Iterator[dict[str, Any]]:
        cells = [(data.decoded() if isinstance(data, Texts) else data).tolist() for data in self.columns.values()]
        return (dict(zip(self.columns, row, strict=True)) for row in zip(*cells, strict=True))


@dataclass(frozen=True)
class _Layout:
    name: str
    dtype: np.dtype[Any]
    text_fields: frozenset[str]


def _columns(records: Array) -> dict[str, Array]:
    """Splits records into columns, and stores a column that has only one value as a constant.

    Most columns are constant. One pass over the bytes finds them all. A numpy call for each field would have to wait
    for the GIL each time.
    """
    rows = records.view(np.uint8).reshape(len(records), records.itemsize)
    varying = (np.bitwise_or.reduce(rows) ^ np.bitwise_and.reduce(rows)).tobytes()
    return {
        name: records[name].copy()
        if any(varying[offset : offset + dtype.itemsize])
        else constant(records[name][0], dtype, len(records))
        for name, (dtype, offset, *_) in (records.dtype.fields or {}).items()
    }


class MessageParser:
    def __init__(self) -> None:
        self._layouts: dict[int, _Layout] = {}

    def parse(self, message: bytes | memoryview) -> list[Table]:
        with reporting_damage():
            return list(self._tables(memoryview(message)))

    def _tables(self, rest: memoryview) -> Iterator[Table]:
        strings: list[str] = []
        while rest:
            tag, size = _SECTION.unpack_from(rest)
            payload, rest = rest[_SECTION.size :][:size], rest[_SECTION.size + size :]
            if len(payload) < size:
                raise ValueError("a section is cut short")
            if tag == _LAYOUTS:
                self._read_layouts(str(payload, "ascii"))
            elif tag == _STRINGS:
                strings = str(payload, "utf-8", "backslashreplace").split("\0")
            else:
                layout = self._layouts[tag]
                records = np.frombuffer(payload, layout.dtype)
                columns = {
                    name: Texts(data, strings).compacted() if name in layout.text_fields else data
                    for name, data in _columns(records).items()
                }
                yield Table(layout.name, len(records), columns)

    def _read_layouts(self, description: str) -> None:
        protocol, *lines = description.splitlines()
        if protocol != _PROTOCOL:
            raise CaptureError(
                f"the collector uses protocol {protocol!r}, not {_PROTOCOL!r}. "
                "streamprof was upgraded while it ran: start it again."
            )
        for line in lines:
            tag, name, *fields = line.split()
            types = dict(field.split(":") for field in fields)
            dtype = np.dtype([(field, _SCALARS[c.removesuffix("_t")]) for field, c in types.items()])
            texts = frozenset(field for field, c in types.items() if c == "Text")
            self._layouts[int(tag)] = _Layout(name, dtype, texts)
