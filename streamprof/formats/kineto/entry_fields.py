"""Encodes the members of an export's entries as JSON, a column at a time. Each member starts with a comma."""

from collections.abc import Iterator

import msgspec
import numpy as np

from streamprof.formats.rows import Piece, digits, each_text, only, pick
from streamprof.model.arrow import binary_array, number_array
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, Field, distinct_rows, fields_of
from streamprof.model.events import Event, Kernel, Memcpy, Memset

# The entry itself has these fields, or refers to them, so args.streamprof does not repeat them.
_NOT_REPEATED = ("name", "start_ns", "end_ns", "stack")
_THOUSANDTHS = binary_array([b".%03d" % number for number in range(1000)])


def member(name: str, value: object) -> bytes:
    return b',"%s":%s' % (name.encode(), msgspec.json.encode(value))


def microseconds(ns: Array) -> tuple[Piece, ...]:
    whole, thousandths = np.divmod(np.abs(ns), 1000)
    return only(ns < 0, b"-"), digits(whole), _THOUSANDTHS.take(number_array(thousandths))


def numbers(column: Array) -> Piece:
    if column.dtype.kind == "i":
        return digits(column)
    values, codes = np.unique(column, return_inverse=True)
    return pick(list(map(msgspec.json.encode, values.tolist())), codes)


def own_fields(batch: Batch[Event], base_ns: int) -> Iterator[Piece]:
    """Yields each event as an object, without the fields that have their defaults."""
    yield b'{"kind":' + msgspec.json.encode(batch.kind)
    for field in fields_of(batch.type):
        if field.name not in _NOT_REPEATED:
            yield from _field(batch, field, base_ns)
    yield b"}"


def gpu_args(work: Batch[Event]) -> Iterator[Piece]:
    """Yields the arguments that Kineto gives GPU work."""
    columns = {name: work[name] for name in ("device", "context", "stream")} | {"correlation": work["correlation_id"]}
    if work.type is Kernel:
        columns["registers per thread"] = work["registers"]
        columns["shared memory"] = work["static_shared_bytes"].astype(np.int64) + work["dynamic_shared_bytes"]
        yield from (_triples(work, name, None) for name in ("grid", "block"))
    elif work.type in (Memcpy, Memset):
        columns["bytes"] = work["bytes"]
        columns["memory bandwidth (GB/s)"] = work["bytes"] / np.maximum(work.duration_ns, 1) * (work.duration_ns > 0)
    for name, column in columns.items():
        yield from (b',"%s":' % name.encode(), numbers(column))


def _field(batch: Batch[Event], field: Field, base_ns: int) -> Iterator[Piece]:
    name = field.name
    if field.form == "dim3":
        yield _triples(batch, name, field.default)
    elif field.form == "text":
        yield each_text(batch.texts(name), lambda text: b"" if text == field.default else member(name, text))
    elif field.form == "json":
        values = (msgspec.json.decode(text, type=field.type) for text in batch.texts(name).values)
        yield pick(
            [b"" if value == field.default else member(name, value) for value in values], batch.texts(name).codes
        )
    elif (given := batch[name] != field.default).any():
        pieces = b',"%s":' % name.encode(), numbers(batch[name] - base_ns if name == "launch_ns" else batch[name])
        yield from pieces if given.all() else [only(given, *pieces)]


def _triples(batch: Batch[Event], name: str, default: object) -> Piece:
    codes, triples = distinct_rows([batch[f"{name}_{axis}"] for axis in "xyz"])
    return pick([b"" if triple == default else member(name, triple) for triple in triples], codes)
