"""Running counts and times, by kind, by name and by GPU."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from streamprof.analysis.intervals import IntervalSet
from streamprof.model.batch import Batch, without_entries
from streamprof.model.columns import Array
from streamprof.model.events import ApiCall, Event, GpuWork

_MAX_NAMES = 50_000
OTHER = "(other names)"


@dataclass(slots=True)
class NameTotal:
    name: str
    count: int = 0
    total_ns: int = 0
    max_ns: int = 0
    failed: int = 0


class Totals:
    """Events that could not be timed are counted as `untimed`, and in nothing else."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.untimed = 0
        self.by_name: defaultdict[str, dict[str, NameTotal]] = defaultdict(dict)
        self.busy: defaultdict[str, IntervalSet] = defaultdict(IntervalSet)
        """For each GPU, when it had a kernel, a copy or a set running."""

    def add(self, batch: Batch[Event]) -> None:
        if not issubclass(batch.type, GpuWork | ApiCall):
            return
        if batch.type is ApiCall:
            batch = without_entries(batch)
        if not (timed := batch.timed).all():
            self.untimed += int((~timed).sum())
            batch = batch.select(timed)
        self.counts[batch.kind] += len(batch)
        self._add_names(batch)
        if issubclass(batch.type, GpuWork):
            codes, gpus = batch.texts("gpu")
            for code, gpu in enumerate(gpus):
                rows = codes == code
                self.busy[gpu].add(batch["start_ns"][rows], batch["end_ns"][rows])

    def _add_names(self, batch: Batch[Event]) -> None:
        codes, names = batch.texts("name")
        durations = batch.duration_ns

        def per_name(operation: np.ufunc, values: Array) -> list[int]:
            result = np.zeros(len(names), np.int64)
            operation.at(result, codes, values.astype(np.int64, copy=False))
            numbers: list[int] = result.tolist()
            return numbers

        failed = batch["result"] != 0 if batch.type is ApiCall else np.zeros(len(batch), bool)
        table = self.by_name[batch.kind]
        for name, count, total, longest, failures in zip(
            names,
            np.bincount(codes, minlength=len(names)).tolist(),
            per_name(np.add, durations),
            per_name(np.maximum, durations),
            per_name(np.add, failed),
            strict=True,
        ):
            if name not in table and len(table) >= _MAX_NAMES:
                name = OTHER
            row = table.setdefault(name, NameTotal(name))
            row.count += count
            row.total_ns += total
            row.max_ns = max(row.max_ns, longest)
            row.failed += failures
