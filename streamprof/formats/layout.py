"""The layout of recordings and Parquet files: one table for all kinds of event, null where a kind lacks a column."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamprof.model.arrow import number_array, string_array
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, Column, columns_of, constant, intern, joined, looked_up, used_codes
from streamprof.model.errors import RecordingError
from streamprof.model.events import KINDS, Event, Process
from streamprof.model.notices import Notice
from streamprof.model.unknown import skip_unknown

FORMAT_VERSION = 1
VERSION_KEY = b"streamprof.format_version"

ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError)
TEXT = pa.dictionary(pa.int32(), pa.string())


@cache
def schema() -> pa.Schema:
    types = {"kind": TEXT}
    for kind in KINDS.values():
        for column in columns_of(kind).values():
            arrow_type = TEXT if column.is_text else pa.from_numpy_dtype(column.dtype)
            assert types.setdefault(column.name, arrow_type) == arrow_type, f"{column.name} has two types"
    return pa.schema(types, metadata={VERSION_KEY: str(FORMAT_VERSION)})


def check_version(path: str, stored: pa.Schema) -> None:
    version = (stored.metadata or {}).get(VERSION_KEY, b"")
    if not version.isdigit():
        raise RecordingError(f"{path} is a table, but not one that streamprof recorded")
    if int(version) > FORMAT_VERSION:
        raise RecordingError(
            f"{path} has format version {int(version)}, and this streamprof reads up to {FORMAT_VERSION}. "
            "Upgrade streamprof."
        )


# Most columns of a table are all null, and those can share one array of each type.
_nulls = lru_cache(maxsize=8)(pa.nulls)


def _join(parts: Sequence[Array | int], type: pa.DataType) -> pa.Array:
    lengths = [part if isinstance(part, int) else len(part) for part in parts]
    present = [not isinstance(part, int) for part in parts]
    if not any(present):
        return _nulls(sum(lengths), type)
    dtype = next(part.dtype for part in parts if not isinstance(part, int))
    values = joined([constant(0, dtype, part) if isinstance(part, int) else part for part in parts])
    return number_array(values, None if all(present) else np.repeat(present, lengths))


def _stored_column(field: pa.Field, batches: Sequence[Batch[Event]]) -> pa.Array:
    name = field.name
    if field.type != TEXT:
        return _join([b[name] if name in columns_of(b.type) else len(b) for b in batches], field.type)
    table: dict[str, int] = {}

    def codes(batch: Batch[Event]) -> Array | int:
        if name != "kind" and name not in columns_of(batch.type):
            return len(batch)
        texts = Texts.repeating(batch.kind, len(batch)) if name == "kind" else batch.texts(name)
        return looked_up(intern(table, texts.values), texts.codes)

    indices = _join(list(map(codes, batches)), pa.int32())
    return pa.DictionaryArray.from_arrays(indices, string_array(list(table)), safe=False)


def to_table(batches: Sequence[Batch[Event]]) -> pa.RecordBatch:
    return pa.record_batch([_stored_column(field, batches) for field in schema()], schema=schema())


def from_table(stored: pa.RecordBatch, notify: Callable[[Notice], None]) -> Iterator[Batch[Event]]:
    """Yields a batch for each kind. Processes come first, since the other events refer to them.

    Events of an unknown kind become a `Loss`, and `notify` is told. Unknown columns are ignored.
    """
    stored.validate(full=True)
    names = set(stored.schema.names)
    codes, kinds = _texts(stored["kind"], "")
    for code, name in sorted(enumerate(kinds), key=lambda kind: kind[1] != Process.kind):
        rows = np.flatnonzero(codes == code)
        if name not in KINDS:
            yield skip_unknown(name, len(rows), notify)
            continue
        adjacent = rows[-1] - rows[0] == len(rows) - 1
        part = stored.slice(rows[0], len(rows)) if adjacent else stored.take(rows)
        present = (column for column in columns_of(KINDS[name]).values() if column.name in names)
        columns = {column.name: _column(part[column.name], column) for column in present}
        yield Batch(KINDS[name], len(rows), columns).squeezed()


def _column(array: pa.Array, column: Column) -> Any:
    if column.is_text:
        return _texts(array, column.default)
    return (array.fill_null(column.default) if array.null_count else array).to_numpy(zero_copy_only=False)


def _texts(array: pa.Array, default: str) -> Texts:
    if array.null_count or array.type != TEXT:
        array = array.cast(pa.string()).fill_null(default).dictionary_encode()
    used, codes = used_codes(array.indices.to_numpy(), len(array.dictionary))
    return Texts(codes, array.dictionary.take(used).to_pylist())
