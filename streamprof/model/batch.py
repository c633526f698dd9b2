"""Batches: the form in which events travel."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import msgspec
import numpy as np

from streamprof.model import stacks
from streamprof.model.columns import (
    Array,
    Field,
    columns_of,
    compact,
    constant,
    fields_of,
    intern,
    is_constant,
    joined,
    looked_up,
    picked,
    squeezed,
    text_bytes,
)
from streamprof.model.events import ApiCall, Event, Loss, Stack, Time, Trait

if TYPE_CHECKING:
    import pyarrow

E = TypeVar("E", bound=Event)
E_co = TypeVar("E_co", bound=Event, covariant=True)

# Events are built this many at a time, so that iterating a large batch neither stalls the loop nor fills memory.
_BUILD_ROWS = 2048


class Texts(NamedTuple):
    """A column of strings: row i is `values[codes[i]]`."""

    codes: Array
    values: Sequence[str]

    @staticmethod
    def repeating(text: str, length: int) -> "Texts":
        return Texts(constant(0, np.dtype(np.int32), length), [text])

    @staticmethod
    def from_numbers(numbers: Array, spell: Callable[[int], str]) -> "Texts":
        """A column with the string that each row's number stands for."""
        table: dict[str, int] = {}
        if is_constant(squeezed(numbers)):
            return Texts.repeating(spell(int(numbers[0])), len(numbers))
        distinct, codes = np.unique(numbers, return_inverse=True)
        return Texts(intern(table, map(spell, distinct.tolist()))[codes], list(table))

    @staticmethod
    def concat(parts: Sequence["Texts"]) -> "Texts":
        values = parts[0].values
        if all(part.values == values for part in parts):
            return Texts(joined([part.codes for part in parts]), values)
        table: dict[str, int] = {}
        return Texts(joined([looked_up(intern(table, part.values), part.codes) for part in parts]), list(table))

    def compacted(self) -> "Texts":
        if is_constant(self.codes):
            return Texts.repeating(self.values[self.codes[0]], len(self.codes))
        return Texts(*compact(self.codes, self.values))

    def map(self, change: Callable[[str], str]) -> "Texts":
        """The same column with each distinct string changed."""
        table: dict[str, int] = {}
        return Texts(looked_up(intern(table, map(change, self.values)), self.codes), list(table))

    def test(self, holds: Callable[[str], object]) -> Array:
        """A mask of the rows whose string passes a test."""
        passes = np.array([bool(holds(value)) for value in self.values], bool)
        return passes.take(self.codes) if passes.any() != passes.all() else np.full(len(self.codes), passes.any())

    def equals(self, text: str) -> Array:
        return self.test(text.__eq__)

    def at(self, rows: Array) -> list[str]:
        """Returns the strings of some rows."""
        return list(map(self.values.__getitem__, self.codes[rows].tolist()))

    def decoded(self) -> Array:
        return np.array(self.values, object)[self.codes]


class Batch(Generic[E_co]):
    """Events of one kind, as read-only numpy columns.

    `batch["start_ns"]` is a column, `len(batch)` is the number of events, and iterating it builds event objects.
    A batch holds its own strings, so it can be read whatever was lost before it.
    """

    __slots__ = ("_columns", "_length", "_timed", "type")

    def __init__(self, type: type[E_co], length: int, columns: Mapping[str, Any]) -> None:
        """Each column is an array, `Texts`, or one value for every row. A missing one has its field's default."""
        self.type = type
        self._length = length
        self._timed: Array | None = None
        self._columns: dict[str, Any] = {}
        for name, column in columns_of(type).items():
            data = columns.get(name, column.default)
            if column.is_text:
                data = Texts.repeating(data, length) if isinstance(data, str) else data
                data.codes.flags.writeable = False
            elif not isinstance(data, np.ndarray) and np.isscalar(data):
                data = constant(data, column.dtype, length)
            elif not is_constant(data := np.asarray(data)):
                data = np.ascontiguousarray(data, column.dtype)
                data.flags.writeable = False
            elif data.dtype != column.dtype or data.flags.writeable:
                data = constant(data[:1].astype(column.dtype)[0], column.dtype, length)
            self._columns[name] = data

    @staticmethod
    def of(events: Sequence[E]) -> "Batch[E]":
        """Returns a batch of one or more events, which must be of the same kind."""
        kind = type(events[0])
        columns: dict[str, Any] = {}
        for field in fields_of(kind):
            values = list(map(attrgetter(field.name), events))
            if values.count(field.default) == len(values) and field.form != "number":
                continue
            by_column = [values] if field.form in ("number", "text") else zip(*map(field.cells, values), strict=True)
            for name, cells in zip(field.column_names, by_column, strict=True):
                if columns_of(kind)[name].is_text:
                    table: dict[str, int] = {}
                    columns[name] = Texts(intern(table, cells), list(table))
                else:
                    columns[name] = np.array(cells)
        return Batch(kind, len(events), columns)

    @staticmethod
    def concat(batches: Sequence["Batch[E]"]) -> "Batch[E]":
        """Joins one or more batches of the same kind into one."""
        if len(batches) == 1:
            return batches[0]
        columns = {
            name: (Texts.concat if column.is_text else joined)([batch._columns[name] for batch in batches])
            for name, column in columns_of(batches[0].type).items()
        }
        return Batch(batches[0].type, sum(map(len, batches)), columns)

    @property
    def kind(self) -> str:
        """The `kind` of its events, such as "kernel"."""
        return self.type.kind

    def has(self, traits: Trait) -> bool:
        """Whether its kind has any of the traits."""
        return bool(self.type.traits & traits)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of its columns. A field such as `grid` has three: `grid_x`, `grid_y` and `grid_z`."""
        return tuple(self._columns)

    @property
    def timed(self) -> Array:
        """`Event.timed` for each row."""
        if self._timed is None:
            timed = (self["start_ns"] > 0) & (self["end_ns"] >= self["start_ns"])
            timed.flags.writeable = False
            self._timed = timed
        return self._timed

    @property
    def duration_ns(self) -> Array:
        """`Event.duration_ns` for each row."""
        durations: Array = self["end_ns"] - self["start_ns"]
        return durations if self.timed.all() else durations * self.timed

    @property
    def weight(self) -> int:
        """How many events it stands for: its length or, for a batch of losses, the number of events lost."""
        return int(self["count"].sum()) if self.type is Loss else self._length

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that it takes."""
        arrays = (data.codes if isinstance(data, Texts) else data for data in self._columns.values())
        sizes = [array.nbytes for array in arrays if not is_constant(array)]
        sizes += (text_bytes(data.values) for data in self._columns.values() if isinstance(data, Texts))
        return sum(sizes) + 200 * len(self._columns)

    def shifted(self, ns: int) -> "Batch[E_co]":
        """Returns the batch with `ns` added to every time. A time of 0 means that there is none, and stays 0."""
        times = {field.name: self[field.name] for field in fields_of(self.type) if field.type == Time}
        return self.replace(**{name: squeezed(time + ns * (time != 0)) for name, time in times.items()})

    def squeezed(self) -> "Batch[E_co]":
        """The same events, with each column of one value stored as that value. It makes all later work cheaper."""
        columns = {
            name: Texts(squeezed(data.codes), data.values) if isinstance(data, Texts) else squeezed(data)
            for name, data in self._columns.items()
        }
        return Batch(self.type, self._length, columns)

    def span(self) -> tuple[int, int] | None:
        """Returns the first start and the last end of the timed events, or None if there are none."""
        rows = slice(None) if self.timed.all() else self.timed
        return (int(self["start_ns"][rows].min()), int(self["end_ns"][rows].max())) if self.timed.any() else None

    def __reduce__(self) -> tuple[Any, ...]:
        def packed(data: Any) -> Any:
            if isinstance(data, Texts):
                return data.values[0] if len(data.values) == 1 else data
            return data[0] if is_constant(squeezed(data)) else data

        return Batch, (self.type, self._length, {name: packed(data) for name, data in self._columns.items()})

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<Batch of {self._length} {self.kind} events>"

    def __getitem__(self, name: str) -> Array:
        """Returns a column. Strings come as an array of objects, so `texts` is faster for those.

        Raises:
            KeyError: If this kind has no such column.
        """
        if name == "duration_ns":
            return self.duration_ns
        if name not in self._columns:
            raise KeyError(f"a {self.kind} batch has no column {name!r}; it has {', '.join(self._columns)}")
        data: Array | Texts = self._columns[name]
        return data.decoded() if isinstance(data, Texts) else data

    def texts(self, name: str) -> Texts:
        """Returns a column of strings, as an array of codes and the list of strings that they index.

        Raises:
            TypeError: If the column holds numbers.
        """
        data = self._columns[name]
        if not isinstance(data, Texts):
            raise TypeError(f"column {name!r} holds numbers: use batch[{name!r}]")
        return data

    def select(self, rows: Array | slice) -> "Batch[E_co]":
        """Returns a copy of the rows that a mask, an array of positions or a slice picks."""
        if isinstance(rows, slice):
            count = len(range(self._length)[rows])
        else:
            count = len(rows := _positions(rows, self._length))
        columns = {
            name: Texts(picked(data.codes, rows, count), data.values).compacted()
            if isinstance(data, Texts)
            else picked(data, rows, count)
            for name, data in self._columns.items()
        }
        return Batch(self.type, count, columns)

    def where(self, mask: Array) -> "Batch[E_co]":
        """Like `select` with a mask, but returns the batch itself if the mask keeps every row."""
        return self if mask.all() else self.select(mask)

    def split(self, rows: int) -> Iterator["Batch[E_co]"]:
        """Yields the same events in batches of at most `rows`."""
        if self._length <= rows:
            yield self
        else:
            yield from (self.select(slice(start, start + rows)) for start in range(0, self._length, rows))

    def replace(self, **columns: Any) -> "Batch[E_co]":
        """Returns the batch with some columns replaced, each by an array or by one value for every row."""
        return Batch(self.type, self._length, self._columns | columns)

    def __iter__(self) -> Iterator[E_co]:
        return self._events(stacks.decode)

    def _events(self, stack_of: Callable[[str], object]) -> Iterator[E_co]:
        for start in range(0, self._length, _BUILD_ROWS):
            rows = slice(start, start + _BUILD_ROWS)
            yield from map(self.type, *(self._values(field, rows, stack_of) for field in fields_of(self.type)))

    def _values(self, field: Field, rows: slice, stack_of: Callable[[str], object]) -> Iterable[Any]:
        if field.form == "dim3":
            return zip(*(_listed(self._columns[name][rows]) for name in field.column_names), strict=True)
        data = self._columns[field.name]
        if field.form == "number":
            return _listed(data[rows])
        if field.form == "text" and is_constant(codes := data.codes[rows]):
            return repeat(data.values[codes[0]], len(codes))
        if field.type == Stack:
            # Stacks are long and immutable, so the events that have the same one share it.
            codes, used = compact(data.codes[rows], data.values)
            return map([stack_of(text) for text in used].__getitem__, _listed(codes))
        texts = map(data.values.__getitem__, data.codes[rows].tolist())
        return texts if field.form == "text" else map(msgspec.json.Decoder(field.type).decode, texts)

    def to_arrow(self) -> "pyarrow.RecordBatch":
        """Returns an Arrow record batch: a `kind` column, then its own columns, with strings dictionary-encoded."""
        import pyarrow as pa

        from streamprof.model.arrow import number_array, text_array

        columns = {"kind": Texts.repeating(self.kind, self._length)} | self._columns
        return pa.record_batch(
            {
                name: text_array(*data) if isinstance(data, Texts) else number_array(data)
                for name, data in columns.items()
            }
        )


def _positions(rows: Array, length: int) -> Array:
    """Returns the positions that an index picks. For an array of positions, the cost does not depend on `length`."""
    if isinstance(rows, np.ndarray) and rows.dtype == np.intp and len(rows) and 0 <= rows.min() <= rows.max() < length:
        return rows
    positions: Array = np.arange(length)[rows]
    return positions


def _listed(column: Array) -> Iterable[Any]:
    values: Iterable[Any] = repeat(column.item(0), len(column)) if is_constant(column) else column.tolist()
    return values


@lru_cache(maxsize=1024)
def _encoded_stack(text: str) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(stacks.decode(text)))


def for_json(batch: Batch[E]) -> list[E]:
    """Returns events that are fit only to be encoded as JSON. That is quick, since each stack is encoded only once."""
    return list(batch._events(_encoded_stack))


def events_of(kind: type[E], batches: Iterable[Batch[Event]]) -> Iterator[E]:
    """The events of one kind. Batches of other kinds cost nothing."""
    return (event for batch in batches if batch.type is kind for event in cast("Batch[E]", batch))


def without_entries(batch: Batch[Event]) -> Batch[Event]:
    """The batch with each API call in it once, even if calls were captured as an entry and an exit."""
    if batch.type is not ApiCall or "enter" not in batch.texts("phase").values:
        return batch
    return batch.select(~batch.texts("phase").equals("enter"))


def merge_by_kind(batches: Iterable[Batch[Event]], up_to: int = 1 << 17) -> list[Batch[Event]]:
    """The same events, each kind still in order, with small batches merged up to a number of rows.

    The cost of most work depends more on the number of batches than on their size.
    """
    groups: list[list[Batch[Event]]] = []
    filling: dict[type[Event], tuple[list[Batch[Event]], int]] = {}
    for batch in batches:
        group, rows = filling.get(batch.type, ([], up_to))
        if rows + len(batch) > up_to or not group:
            group, rows = [], 0
            groups.append(group)
        group.append(batch)
        filling[batch.type] = group, rows + len(batch)
    return [Batch.concat(group) for group in groups]


def merged_as_they_come(batches: Iterable[Batch[Event]], rows: int) -> Iterator[Batch[Event]]:
    """Like `merge_by_kind`, for a stream of any length: it merges whenever this many events have come."""
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch)) >= rows:
            yield from merge_by_kind(waiting, count)
            waiting, count = [], 0
    yield from merge_by_kind(waiting, count)
