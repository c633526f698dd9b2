"""The steps around a span. A span with only a few steps cannot tell them from a model's layers, which repeat too."""

import copy

import numpy as np

from streamprof.analysis.steps.events import StepEvents
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import Event, Step, Trait

SURROUNDING_EVENTS = 200_000
"""How many events are looked at on each side of a span. A span with more work than this needs none."""


def kernels_per_step(span: tuple[int, int], starts: Array, ends: Array, steps: Array, kernels: Array) -> float:
    """Takes steps or runs of steps. Returns the mean of those in a span, or 0 if they cover under half of it."""
    overlaps = (np.minimum(ends, span[1]) - np.maximum(starts, span[0])).clip(0) * (steps > 0)
    if 2 * int(overlaps.sum()) <= span[1] - span[0]:
        return 0
    return float(kernels[overlaps > 0].sum() / steps[overlaps > 0].sum())


class SurroundingSteps:
    """Finds the steps that overlap a span, from the events in it and around it."""

    def __init__(self, since_ns: int, until_ns: int) -> None:
        self._since, self._until = since_ns, until_ns
        self._finder: StepEvents | None = StepEvents(live=False)
        self._found: list[Batch[Event]] = []
        self._inside = self._after = 0

    def add(self, batch: Batch[Event]) -> None:
        if self._finder is None or self._after > SURROUNDING_EVENTS or batch.type is Step:
            return
        if batch.has(Trait.GPU_WORK):
            self._inside += len(self._overlapping(batch))
            self._after += int((batch["start_ns"] > self._until).sum())
        self._found += self._steps_among(self._finder.among([batch]))
        if self._inside > SURROUNDING_EVENTS:
            self._finder, self._found = None, []

    def kernels_per_step(self, pid: int, span: tuple[int, int]) -> float:
        last = self._steps_among(copy.deepcopy(self._finder).among([], ended=True)) if self._finder else []
        if not (found := [*self._found, *last]):
            return 0
        steps = Batch.concat(found)
        return kernels_per_step(span, steps["start_ns"], steps["end_ns"], steps["pid"] == pid, steps["kernels"])

    def _steps_among(self, batches: list[Batch[Event]]) -> list[Batch[Event]]:
        return [steps for batch in batches if batch.type is Step and len(steps := self._overlapping(batch))]

    def _overlapping(self, batch: Batch[Event]) -> Batch[Event]:
        return batch.where((batch["end_ns"] >= self._since) & (batch["start_ns"] <= self._until))
