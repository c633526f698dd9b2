"""The report's tables: by kernel, launch shape, call, copy direction and range."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.analysis.hardware import Hardware, occupancy
from streamprof.analysis.names import range_group
from streamprof.analysis.results import ApiRow, CopyRow, ErrorRow, KernelRow, RangeRow, Shape, Timing
from streamprof.analysis.stats import Cut, Durations, Stats
from streamprof.model.batch import Batch
from streamprof.model.calls import group_of
from streamprof.model.columns import Array, distinct_examples, distinct_rows
from streamprof.model.events import ApiCall, Event, Kernel, Memcpy, Memset, Range

OTHER = "(other names)"
CUT_SHORT = " (cut short)"
TINY_BYTES = 4096
MAX_RANGE_NAMES = 10_000

_MAX_SHAPES, _MAX_SHAPES_SHOWN = 20_000, 10
MAX_ERRORS = 100
_DIMS = [f"{field}_{axis}" for field in ("grid", "block") for axis in "xyz"]
# Codes that are answers, not failures: not ready, and peer access already enabled.
_NOT_FAILURES = (0, 600, 704)


def has_failed(calls: Batch[Event]) -> Array:
    return ~np.isin(calls["result"], _NOT_FAILURES)


def is_pageable(copies: Batch[Event]) -> Array:
    mask: Array = copies.texts("src_memory").equals("pageable") | copies.texts("dst_memory").equals("pageable")
    return mask


def is_tiny(copies: Batch[Event]) -> Array:
    return (copies["bytes"] > 0) & (copies["bytes"] < TINY_BYTES)


def range_rows(ranges: Batch[Event]) -> tuple[Array, Sequence[str]]:
    """The names of the table's rows that these ranges count in, after each range's position among those names."""
    codes, groups = ranges.texts("name").map(range_group)
    if ranges["closed"].all():
        return codes, groups
    # Those that tracing cut short lack time and work, and would spoil the statistics of the whole ones.
    codes, rows = distinct_rows([codes, ranges["closed"].astype(np.int8)])
    return codes, [groups[code] + ("" if closed else CUT_SHORT) for code, closed in rows]


def timing(durations: Durations) -> dict[str, Any]:
    """The fields of a `Timing`."""
    return {
        "count": durations.events,
        "total_ns": durations.total_ns,
        "mean_ns": durations.mean_ns,
        "p50_ns": durations.p50_ns,
        "p99_ns": durations.p99_ns,
        "max_ns": durations.max_ns,
        "max_at_ns": durations.max_at_ns,
    }


def whole_ns(row: Timing) -> int:
    """The summed durations of the events that a row counts. It differs from `total_ns` where a span cuts some."""
    is_whole = row.count and round(row.total_ns / row.count) == row.mean_ns
    return row.total_ns if is_whole else row.mean_ns * row.count


class Tables:
    def __init__(self) -> None:
        self.stats = {
            "kernels": Stats(100_000, OTHER),
            "api": Stats(5_000, OTHER, ["failed"]),
            "copies": Stats(100, OTHER, ["bytes", "pageable_count", "pageable_ns", "tiny_count", "tiny_ns"]),
            "ranges": Stats(MAX_RANGE_NAMES, OTHER, ["gpu_ns", "kernels"]),
        }
        self._shapes: Stats[tuple[Any, ...]] = Stats(_MAX_SHAPES, (OTHER, *[0] * len(_DIMS)))
        self._resources: dict[tuple[Any, ...], tuple[int, int]] = {}
        """The registers and shared bytes of one launch of each shape."""
        self._errors: dict[tuple[str, str], ErrorRow] = {}

    def add(self, batch: Batch[Event], cut: Cut | None = None) -> None:
        """Takes timed events."""
        times = batch["start_ns"], batch["end_ns"] - batch["start_ns"]
        names = batch.texts("name")
        if batch.type is Kernel:
            self.stats["kernels"].add(*names, *times, cut=cut)
            dims = [batch[column] for column in _DIMS]
            codes, rows = distinct_examples([names.codes, *dims])
            shapes = list(zip(names.at(rows), *(column[rows].tolist() for column in dims), strict=True))
            self._shapes.add(codes, shapes, *times, cut=cut)
            self._add_resources(batch, rows, shapes)
        elif batch.type is ApiCall:
            failed = has_failed(batch)
            self.stats["api"].add(*names, *times, cut=cut, failed=failed)
            if failed.any():
                self._add_errors(batch.select(failed))
        elif batch.type is Memcpy:
            pageable, tiny = is_pageable(batch), is_tiny(batch)
            self.stats["copies"].add(
                *batch.texts("direction"),
                *times,
                cut=cut,
                bytes=batch["bytes"],
                pageable_count=pageable,
                tiny_count=tiny,
                time_where={"pageable_ns": pageable, "tiny_ns": tiny},
            )
        elif batch.type is Memset:
            self.stats["copies"].add(np.zeros(len(batch), np.intp), ["set"], *times, cut=cut, bytes=batch["bytes"])
        elif batch.type is Range:
            self.stats["ranges"].add(
                *range_rows(batch), *times, cut=cut, gpu_ns=batch["gpu_ns"], kernels=batch["kernels"]
            )

    def update(self, later: "Tables") -> None:
        """Adds the tables of other events, which no span has cut."""
        for name, stats in self.stats.items():
            stats.update(later.stats[name])
        self._shapes.update(later._shapes)
        if len(self._resources) < _MAX_SHAPES:
            self._resources |= later._resources
        for row in later._errors.values():
            self._add_error(row)

    def kernels(self, hardware: Hardware | None = None) -> list[KernelRow]:
        shapes: defaultdict[str, list[Shape]] = defaultdict(list)
        for key, durations in self._shapes.durations().items():
            if len(shapes[key[0]]) < _MAX_SHAPES_SHOWN:
                filled = hardware and occupancy(hardware, math.prod(key[4:]), *self._resources.get(key, (0, 0)))
                shapes[key[0]].append(Shape(grid=key[1:4], block=key[4:], occupancy=filled, **timing(durations)))
        return [KernelRow(name, shapes[name], **timing(row)) for name, row in self.stats["kernels"].durations().items()]

    def api(self) -> list[ApiRow]:
        rows = self.stats["api"].durations().items()
        return [ApiRow(name, group_of(name), row.sums["failed"], **timing(row)) for name, row in rows]

    def copies(self) -> list[CopyRow]:
        return [
            CopyRow(
                name=name,
                bytes_per_second=row.sums["bytes"] * 1e9 / row.whole_ns if row.whole_ns else 0.0,
                **row.sums,
                **timing(row),
            )
            for name, row in self.stats["copies"].durations().items()
        ]

    def ranges(self) -> list[RangeRow]:
        return [
            RangeRow(name=name, **row.sums, **timing(row)) for name, row in self.stats["ranges"].durations().items()
        ]

    def errors(self) -> list[ErrorRow]:
        """The first to happen first: later errors often follow from it."""
        return sorted((replace(row) for row in self._errors.values()), key=lambda row: row.first_at_ns)

    def _add_resources(self, kernels: Batch[Event], rows: Array, shapes: list[tuple[Any, ...]]) -> None:
        if len(self._resources) < _MAX_SHAPES and not all(map(self._resources.__contains__, shapes)):
            shared = kernels["static_shared_bytes"][rows] + kernels["dynamic_shared_bytes"][rows]
            sizes = zip(kernels["registers"][rows].tolist(), shared.tolist(), strict=True)
            self._resources |= zip(shapes, sizes, strict=True)

    def _add_errors(self, failed: Batch[Event]) -> None:
        names, errors = failed.texts("name"), failed.texts("error")
        codes, pairs = distinct_rows([names.codes, errors.codes])
        for code, (name, error) in enumerate(pairs):
            rows = codes == code
            times = int(failed.duration_ns[rows].sum()), int(failed["start_ns"][rows].min())
            self._add_error(ErrorRow(names.values[name], errors.values[error], int(rows.sum()), *times))

    def _add_error(self, added: ErrorRow) -> None:
        if row := self._errors.get((added.name, added.error)):
            row.count += added.count
            row.total_ns += added.total_ns
            row.first_at_ns = min(row.first_at_ns, added.first_at_ns)
        elif len(self._errors) < MAX_ERRORS:
            self._errors[added.name, added.error] = replace(added)
