"""How the fields of each event type lie in columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamprof.model.events import Dim3, Event, Int32

Array = NDArray[Any]
T = TypeVar("T")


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
    forms: dict[Any, Any] = dict.fromkeys([int, Int32, float, bool], "number") | {Dim3: "dim3", str: "text"}
    blank = kind()
    return tuple(
        Field(field.name, forms.get(field.type, "json"), field.type, getattr(blank, field.name))
        for field in msgspec.structs.fields(kind)
    )


@cache
def columns_of(kind: type[Event]) -> dict[str, Column]:
    dtypes: dict[Any, str] = {int: "int64", float: "float64", bool: "bool"}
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


def used_codes(codes: Array, size: int) -> tuple[Array, Array]:
    """The distinct codes, ascending, and `codes` renumbered as positions among them. All must be below `size`."""
    present = np.zeros(size, bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]


def distinct_rows(columns: Sequence[Array]) -> tuple[Array, list[tuple[int, ...]]]:
    """Each row's code, and the distinct rows that the codes stand for."""
    codes, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if len(column) and column.min() != column.max():
            values, own = np.unique(column, return_inverse=True)
            codes, count = codes * len(values) + own, count * len(values)
            if count > len(codes):
                values, codes = np.unique(codes, return_inverse=True)
                count = len(values)
    used, codes = used_codes(codes, count)
    examples = np.zeros(len(used), np.intp)
    examples[codes] = np.arange(len(codes))
    return codes, list(zip(*(column[examples].tolist() for column in columns), strict=True))


def compact(codes: Array, table: Sequence[T]) -> tuple[Array, list[T]]:
    """The same column over a table of only the entries that it uses."""
    used, renumbered = used_codes(codes, len(table))
    return renumbered, [table[code] for code in used.tolist()]
