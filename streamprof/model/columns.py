"""How the fields of each kind of event are stored as columns, and operations that keep constant columns cheap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamprof.model.events import Dim3, Event, Int32, Time

Array = NDArray[Any]
T = TypeVar("T")

_QUICKLY_COPIED_ROWS = 1 << 15
_SLOT_BITS = 14
# 2**64 over the golden ratio, which spreads keys evenly over the top bits.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Field:
    """A field of an event. A "dim3" takes three columns; "text" and "json" are codes into a table of strings."""

    name: str
    form: Literal["number", "dim3", "text", "json"]
    type: Any
    default: Any

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}_{axis}" for axis in "xyz") if self.form == "dim3" else (self.name,)

    def cells(self, value: Any) -> tuple[Any, ...]:
        """A value of this field as one number or string for each of its columns."""
        if self.form == "json":
            return (msgspec.json.encode(value).decode(),)
        return tuple(value) if self.form == "dim3" else (value,)


@dataclass(frozen=True)
class Column:
    name: str
    dtype: np.dtype[Any]
    is_text: bool
    default: Any


@cache
def fields_of(kind: type[Event]) -> tuple[Field, ...]:
    forms: dict[Any, Any] = dict.fromkeys([int, Time, Int32, float, bool], "number") | {Dim3: "dim3", str: "text"}
    blank = kind()
    return tuple(
        Field(field.name, forms.get(field.type, "json"), field.type, getattr(blank, field.name))
        for field in msgspec.structs.fields(kind)
    )


@cache
def columns_of(kind: type[Event]) -> dict[str, Column]:
    dtypes: dict[Any, str] = {int: "int64", Time: "int64", float: "float64", bool: "bool"}
    return {
        name: Column(name, np.dtype(dtypes.get(field.type, "int32")), isinstance(default, str), default)
        for field in fields_of(kind)
        for name, default in zip(field.column_names, field.cells(field.default), strict=True)
    }


def intern(table: dict[T, int], values: Iterable[T]) -> Array:
    """Each value's code in the table, which gains those that it lacks."""
    listed = list(values)
    for value in dict.fromkeys(listed):
        table.setdefault(value, len(table))
    return np.fromiter(map(table.__getitem__, listed), np.int32, len(listed))


def text_bytes(texts: Sequence[str]) -> int:
    """Estimates the memory that the strings take. A short string is mostly its header."""
    return sum(map(len, texts)) + 64 * len(texts)


def constant(value: Any, dtype: np.dtype[Any], length: int) -> Array:
    """A read-only column of one value, which takes the memory of one. Most columns of most batches are such."""
    return _constant_of_any_length(value, dtype)[:length]


@lru_cache(maxsize=4096, typed=True)
def _constant_of_any_length(value: Any, dtype: np.dtype[Any]) -> Array:
    return np.ndarray(1 << 40, dtype, np.array(value, dtype).tobytes(), strides=(0,))


def is_constant(column: Array) -> bool:
    """Whether the column is stored as one value. It does not look at the values."""
    return column.strides == (0,) and len(column) > 0


def squeezed(column: Array) -> Array:
    """Returns the column stored as one value if all its rows are equal, and otherwise unchanged."""
    if len(column) < 2 or is_constant(column) or (first := column.item(0)) != column.item(-1):
        return column
    return column if np.count_nonzero(column != first) else constant(first, column.dtype, len(column))


def picked(column: Array, rows: Array | slice, count: int) -> Array:
    """A copy of `count` rows, given by positions or by a slice."""
    if is_constant(column):
        return constant(column[0], column.dtype, count)
    return column[rows].copy() if isinstance(rows, slice) else column.take(rows)


def contiguous(column: Array) -> Array:
    """Returns the column as a contiguous array, with a constant repeated for each row."""
    if is_constant(column):
        return np.frombuffer(column[:1].tobytes() * len(column), column.dtype)
    return np.ascontiguousarray(column)


def joined(parts: Sequence[Array]) -> Array:
    """Concatenates columns. The result is a constant if they are all the same constant."""
    first = parts[0]
    if is_constant(first) and all(is_constant(part) and part.item(0) == first.item(0) for part in parts):
        return constant(first.item(0), first.dtype, sum(map(len, parts)))
    # numpy would give up the GIL for each part, and among busy threads getting it back takes longer than the copy.
    if all(len(part) < _QUICKLY_COPIED_ROWS and part.dtype == first.dtype for part in parts):
        return np.frombuffer(bytearray().join(contiguous(part).data for part in parts), first.dtype)
    return np.concatenate(parts)


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, which stays a constant if the codes are."""
    return constant(table[codes[0]], table.dtype, len(codes)) if is_constant(codes) else table.take(codes)


def used_codes(codes: Array, size: int) -> tuple[Array, Array]:
    """The distinct codes, ascending, and `codes` renumbered as positions among them. All must be below `size`."""
    present = np.zeros(size, bool)
    present[codes[:1] if is_constant(codes) else codes.astype(np.intp, copy=False)] = True
    if codes.dtype == np.int32 and present.all():
        return np.arange(size), codes
    return np.flatnonzero(present), looked_up(np.cumsum(present, dtype=np.int32) - 1, codes)


def compact(codes: Array, table: Sequence[T]) -> tuple[Array, list[T]]:
    """The same column over a table of only the entries that it uses."""
    used, renumbered = used_codes(codes, len(table))
    return renumbered, [table[code] for code in used.tolist()]


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, list[tuple[int, ...]]]:
    """Each row's code, and the distinct rows that the codes stand for."""
    codes, examples = distinct_examples(columns)
    return codes, list(zip(*(column[examples].tolist() for column in columns), strict=True))


def distinct_examples(columns: Sequence[Array]) -> tuple[Array, Array]:
    """Each row's code, and for each code the position of a row that has it."""
    length = len(columns[0])
    keys, size = constant(0, np.dtype(np.int64), length), 1
    for column in columns:
        if length and not is_constant(column) and (spread := int(column.max()) - (low := int(column.min())) + 1) > 1:
            if size * spread >= 1 << 62:
                (keys, size), (column, spread), low = _numbered(keys), _numbered(column), 0
            if size == 1:
                keys = np.subtract(column, low, dtype=np.int64)
            else:
                # Unlike a new array for each step, this stays in the cache. A sum that wraps round comes back.
                keys *= spread
                keys += column
                keys -= low
            size *= spread
    if size > length > 0:
        keys, size = _numbered(keys)
    used, codes = used_codes(keys, size)
    examples = np.zeros(len(used), np.intp)
    if len(used) > 1:
        examples[codes] = np.arange(length)
    return codes, examples


def sums(codes: Array, values: Array, size: int) -> Array:
    """Returns the exact sum of the values for each code below `size`."""
    totals = np.zeros(size, np.int64)
    np.add.at(totals, codes, values.astype(np.int64, copy=False))
    return totals


def rows_by_code(codes: Array, size: int) -> list[Array]:
    """For each code below `size`, the positions of the rows that have it, ascending."""
    if size == 1:
        return [np.arange(len(codes))]
    order = np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=size))[:-1])


def _numbered(keys: Array) -> tuple[Array, int]:
    """Maps keys to small distinct numbers, and returns those and their bound. It sorts only hash collisions."""
    slots = (keys.astype(np.uint64) * _SCATTER >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    owners = np.empty(1 << _SLOT_BITS, keys.dtype)
    owners[slots] = keys
    collided = np.flatnonzero(owners.take(slots) != keys)
    others, numbers = np.unique(keys[collided], return_inverse=True)
    slots[collided] = len(owners) + numbers
    return slots, len(owners) + len(others)
