"""Decodes the stored batches of a recording. It decompresses only the columns that their kinds have."""

from collections.abc import Callable, Container, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streamprof.formats.layout import TEXT, schema
from streamprof.formats.recording.messages import Buffers, Dictionary, Message, MessageFile
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, Column, columns_of, compact, is_constant, squeezed
from streamprof.model.events import KINDS, Event, Process
from streamprof.model.notices import Notice
from streamprof.model.unknown import skip_unknown

_DTYPES: dict[pa.DataType, np.dtype[Any]] = {TEXT: np.dtype(np.int32)} | {
    pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, ("int32", "int64", "float64", "bool"))
}


def can_decode(stored: pa.Schema) -> bool:
    """Whether a file's columns have the types that streamprof writes. Another program may have changed them."""
    ours = {field.name: field.type for field in schema()}
    fits = (field.type in _DTYPES and field.type == ours.get(field.name, field.type) for field in stored)
    return "kind" in stored.names and all(fits)


class _Strings:
    """A column's dictionary. Its messages are read only when the column is."""

    def __init__(self, file: MessageFile) -> None:
        self.unread: list[int] = []
        self._file = file
        self._values: list[str | None] = []

    def values(self) -> list[str | None]:
        for offset in self.unread:
            if not (message := self._file.message(offset)) or not message.dictionary:
                raise ValueError("a dictionary is missing")
            if message.rows:
                self._values += self._decoded(message.buffers(self._file.body(message)), message.rows)
        self.unread.clear()
        return self._values

    @staticmethod
    def _decoded(buffers: Buffers, count: int) -> list[str | None]:
        if (len(buffers.null_counts), len(buffers)) != (1, 3):
            raise ValueError("a dictionary does not hold strings")
        offsets = buffers.array(1, np.int32, count + 1).tolist()
        data = buffers.array(2, np.uint8, offsets[-1]).data
        valid = buffers.bits(0, count).tolist() if buffers.null_counts[0] else [True] * count
        spans = zip(pairwise(offsets), valid, strict=True)
        return [str(data[start:end], "utf-8") if is_valid else None for (start, end), is_valid in spans]


class Decoder:
    """Decodes a file for which `can_decode` holds. Damage raises one of `ARROW_ERRORS`."""

    def __init__(self, file: MessageFile, stored: pa.Schema) -> None:
        if not (first := file.message(0)) or not first.is_schema:
            raise ValueError("it does not start with a schema")
        self.file = file
        self.start = first.end
        """The offset of the first message after the schema."""
        described = enumerate(zip(stored, first.dictionary_ids(), strict=True))
        self._fields = {field.name: (number, _DTYPES[field.type], id) for number, (field, id) in described}
        self._count = len(stored)
        self._strings = {id: _Strings(file) for _, _, id in self._fields.values()}

    def add_dictionary(self, change: Dictionary, offset: int) -> None:
        """Call it for each message of a dictionary, in order, up to the batch that is to be decoded."""
        if not change.is_delta:
            self._strings[change.id] = _Strings(self.file)
        self._strings[change.id].unread.append(offset)

    def batches(
        self,
        message: Message,
        notify: Callable[[Notice], None],
        kinds: Container[type[Event]] | None = None,
        columns: Container[str] | None = None,
    ) -> Iterator[Batch[Event]]:
        """Works as `from_table` does. If `kinds` or `columns` is given, it leaves out all others."""
        if message.dictionary or message.is_schema:
            raise ValueError("a batch is missing")
        buffers = message.buffers(self.file.body(message))
        if (len(buffers.null_counts), len(buffers)) != (self._count, 2 * self._count):
            raise ValueError("a batch does not match the schema")
        if not message.rows:
            return
        codes, names = self._column(buffers, message.rows, slice(None), Column("kind", _DTYPES[TEXT], True, ""))
        for code, name in sorted(enumerate(names), key=lambda kind: kind[1] != Process.kind):
            rows, count = _rows_with(codes, code)
            if name not in KINDS and kinds is None:
                yield skip_unknown(name, count, notify)
            elif kinds is None or KINDS.get(name) in kinds:
                wanted = (one for one in columns_of(KINDS[name]).values() if columns is None or one.name in columns)
                present = (one for one in wanted if one.name in self._fields)
                yield Batch(
                    KINDS[name], count, {one.name: self._column(buffers, message.rows, rows, one) for one in present}
                )

    def _column(self, buffers: Buffers, stored_rows: int, rows: Array | slice, column: Column) -> Any:
        number, dtype, id = self._fields[column.name]
        if dtype.kind == "b":
            values = buffers.bits(2 * number + 1, stored_rows)[rows]
        else:
            values = buffers.array(2 * number + 1, dtype, stored_rows)[rows]
        if buffers.null_counts[number] and np.count_nonzero(valid := buffers.bits(2 * number, stored_rows)[rows]) < len(
            values
        ):
            if not column.is_text:
                return squeezed(np.where(valid, values, column.default))
            strings = [*self._strings[id].values(), None]
            return _texts(np.where(valid, values, len(strings) - 1), strings, column.default)
        if column.is_text:
            return _texts(values, self._strings[id].values(), column.default)
        # A copy does not keep the rows of the other kinds alive.
        return values if is_constant(values := squeezed(values)) or len(values) == stored_rows else values.copy()


def _rows_with(codes: Array, code: int) -> tuple[Array | slice, int]:
    if is_constant(codes):
        return slice(None), len(codes)
    rows = np.flatnonzero(codes == code)
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows, len(rows)


def _texts(codes: Array, strings: list[str | None], default: str) -> Texts:
    codes = squeezed(codes.astype(np.int32, copy=False))
    is_one = len(codes) == 1 or is_constant(codes)
    if not 0 <= (codes.item(0) if is_one else codes.view(np.uint32).max()) < len(strings):
        raise ValueError("a string is missing from its dictionary")
    if is_one:
        text = strings[codes.item(0)]
        return Texts.repeating(default if text is None else text, len(codes))
    codes, used = compact(codes, strings)
    texts = Texts(codes, [default if text is None else text for text in used])
    return texts.map(str) if None in used else texts
