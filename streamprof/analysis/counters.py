"""The mean and the peak of each sampled metric."""

import numpy as np

from streamprof.analysis.results import CounterRow
from streamprof.model.batch import Batch
from streamprof.model.columns import distinct_rows
from streamprof.model.events import Event

_MAX_ROWS = 10_000


class Counters:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, ...], tuple[float, float, float]] = {}
        """For each name, GPU and unit: the time sampled, the sum of the values weighted by it, and the greatest."""

    def add(self, samples: Batch[Event]) -> None:
        texts = [samples.texts(name) for name in ("name", "gpu", "unit")]
        codes, rows = distinct_rows([column.codes for column in texts])
        for code, row in enumerate(rows):
            key = tuple(column.values[at] for column, at in zip(texts, row, strict=True))
            own = (codes == code) & np.isfinite(samples["value"])
            if own.any() and (key in self._totals or len(self._totals) < _MAX_ROWS):
                values, weights = samples["value"][own], np.maximum(samples.duration_ns[own], 1)
                time, total, peak = self._totals.get(key, (0.0, 0.0, -np.inf))
                self._totals[key] = (
                    time + float(weights.sum()),
                    total + float(values @ weights),
                    max(peak, float(values.max())),
                )

    def rows(self) -> list[CounterRow]:
        return [
            CounterRow(name, gpu, unit, total / time, peak)
            for (name, gpu, unit), (time, total, peak) in sorted(self._totals.items())
        ]
