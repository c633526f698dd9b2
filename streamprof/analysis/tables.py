"""The report's tables: by kernel, launch shape, call, copy direction and range."""

from collections import defaultdict
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.analysis.names import range_group
from streamprof.analysis.report import ApiRow, CopyRow, ErrorRow, KernelRow, RangeRow, Shape
from streamprof.analysis.stats import Figures, Stats
from streamprof.model.batch import Batch
from streamprof.model.calls import group_of
from streamprof.model.columns import Array, distinct_rows
from streamprof.model.events import ApiCall, Event, Kernel, Memcpy, Memset, Range

OTHER = "(other names)"
CUT_SHORT = " (cut short)"
TINY_BYTES = 4096

_MAX_SHAPES_SHOWN = 10
_MAX_ERRORS = 100
_DIMS = [f"{field}_{axis}" for field in ("grid", "block") for axis in "xyz"]
# Codes that are answers, not failures: not ready, and peer access already enabled.
_NOT_FAILURES = (0, 600, 704)


def has_failed(calls: Batch[Event]) -> Array:
    return ~np.isin(calls["result"], _NOT_FAILURES)


def timing(figures: Figures) -> dict[str, Any]:
    """The fields of a `Timing`."""
    return {
        "count": figures.events,
        "total_ns": figures.total_ns,
        "mean_ns": round(figures.total_ns / max(figures.events, 1)),
        "p50_ns": figures.p50_ns,
        "p99_ns": figures.p99_ns,
        "max_ns": figures.max_ns,
        "max_at_ns": figures.max_at_ns,
    }


class Tables:
    def __init__(self) -> None:
        self.stats = {
            "kernels": Stats(100_000, OTHER),
            "api": Stats(5_000, OTHER, ["failed"]),
            "copies": Stats(100, OTHER, ["bytes", "pageable_count", "pageable_ns", "tiny_count", "tiny_ns"]),
            "ranges": Stats(10_000, OTHER, ["gpu_ns", "kernels"]),
        }
        self._shapes: Stats[tuple[Any, ...]] = Stats(20_000, (OTHER, *[0] * len(_DIMS)))
        self._errors: dict[tuple[str, str], ErrorRow] = {}

    def add(self, batch: Batch[Event], **cut: Any) -> None:
        """Takes timed events. `cut` is for `Stats.add`."""
        times = batch["start_ns"], batch["end_ns"] - batch["start_ns"]
        names = batch.texts("name")
        if batch.type is Kernel:
            self.stats["kernels"].add(*names, *times, **cut)
            codes, rows = distinct_rows([names.codes, *(batch[column] for column in _DIMS)])
            self._shapes.add(codes, [(names.values[code], *dims) for code, *dims in rows], *times, **cut)
        elif batch.type is ApiCall:
            failed = has_failed(batch)
            self.stats["api"].add(*names, *times, failed=failed, **cut)
            if failed.any():
                self._add_errors(batch.select(failed))
        elif batch.type is Memcpy:
            pageable = batch.texts("src_memory").equals("pageable") | batch.texts("dst_memory").equals("pageable")
            tiny = (batch["bytes"] > 0) & (batch["bytes"] < TINY_BYTES)
            self.stats["copies"].add(
                *batch.texts("direction"),
                *times,
                bytes=batch["bytes"],
                pageable_count=pageable,
                pageable_ns=times[1] * pageable,
                tiny_count=tiny,
                tiny_ns=times[1] * tiny,
                **cut,
            )
        elif batch.type is Memset:
            self.stats["copies"].add(np.zeros(len(batch), np.intp), ["set"], *times, bytes=batch["bytes"], **cut)
        elif batch.type is Range:
            codes, groups = names.map(range_group)
            # Those that tracing cut short lack time and work, and would spoil the figures of the whole ones.
            if not batch["closed"].all():
                codes, rows = distinct_rows([codes, batch["closed"].astype(np.int8)])
                groups = [groups[code] + ("" if closed else CUT_SHORT) for code, closed in rows]
            self.stats["ranges"].add(codes, groups, *times, gpu_ns=batch["gpu_ns"], kernels=batch["kernels"], **cut)

    def kernels(self) -> list[KernelRow]:
        shapes: defaultdict[str, list[Shape]] = defaultdict(list)
        for key, figures in self._shapes.figures().items():
            if len(shapes[key[0]]) < _MAX_SHAPES_SHOWN:
                shapes[key[0]].append(Shape(grid=key[1:4], block=key[4:], **timing(figures)))
        return [KernelRow(name, shapes[name], **timing(row)) for name, row in self.stats["kernels"].figures().items()]

    def api(self) -> list[ApiRow]:
        rows = self.stats["api"].figures().items()
        return [ApiRow(name, group_of(name), row.sums["failed"], **timing(row)) for name, row in rows]

    def copies(self) -> list[CopyRow]:
        return [
            CopyRow(
                name=name,
                bytes_per_second=row.sums["bytes"] * 1e9 / row.total_ns if row.total_ns else 0.0,
                **row.sums,
                **timing(row),
            )
            for name, row in self.stats["copies"].figures().items()
        ]

    def ranges(self) -> list[RangeRow]:
        return [RangeRow(name=name, **row.sums, **timing(row)) for name, row in self.stats["ranges"].figures().items()]

    def errors(self) -> list[ErrorRow]:
        """The first to happen first: later errors often follow from it."""
        return sorted((replace(row) for row in self._errors.values()), key=lambda row: row.first_at_ns)

    def _add_errors(self, failed: Batch[Event]) -> None:
        names, errors = failed.texts("name"), failed.texts("error")
        codes, pairs = distinct_rows([names.codes, errors.codes])
        for code, (name, error) in enumerate(pairs):
            key, rows = (names.values[name], errors.values[error]), codes == code
            if key in self._errors or len(self._errors) < _MAX_ERRORS:
                first = int(failed["start_ns"][rows].min())
                row = self._errors.setdefault(key, ErrorRow(*key, 0, 0, first))
                row.count += int(rows.sum())
                row.total_ns += int(failed.duration_ns[rows].sum())
                row.first_at_ns = min(row.first_at_ns, first)
