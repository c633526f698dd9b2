"""The analysis of a long span, made from the slices inside it and the events around those."""

import copy
from collections.abc import Callable, Iterable

import numpy as np

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.slices import Held, Slice, is_reduced
from streamprof.analysis.steps.budgets import STEPS
from streamprof.analysis.steps.steady import SteadyState
from streamprof.model.batch import Batch
from streamprof.model.events import Event, Trait

Read = Callable[[int, int], Iterable[Batch[Event]]]
"""Gives at least the timed events that overlap a span."""
Add = Callable[[Batch[Event]], None]

_NEVER = np.iinfo(np.int64).max


class SlicedAnalysis(Analysis):
    """Its figures are those of `Analysis(span, overlapping=True)`, but its steps are the whole run's."""

    def __init__(
        self,
        whole: Analysis,
        span: tuple[int, int],
        run: SteadyState,
        used: list[Slice],
        kept: list[Held[Batch[Event]]],
    ) -> None:
        super().__init__(span, overlapping=True, keys=copy.deepcopy(whole._origins.keys))
        self._time.follow(whole._time, run)
        self._slices, self._kept = used, kept

    @staticmethod
    def of(whole: Analysis, span: tuple[int, int]) -> "SlicedAnalysis | None":
        """Returns None if it knows no step in the span. Otherwise any thread may call `fill`, while `whole` goes on."""
        if not whole.slices:
            return None
        steps = [held.load() for held in whole.slices.steps if held.span[0] <= span[1] and span[0] <= held.span[1]]
        steps += (found for stretch in whole._time.stretches for found in stretch.steps)
        if not (run := whole._time_use().run.part(steps, *span)):
            return None
        used = [
            one
            for one in whole.slices.inside(*span)
            if not any(one.content.span[0] < edge < one.content.span[1] for edge in run.span or ())
            and whole.devices.pauses.coverage(*one.content.span) == 1
        ]
        # A short span's own events give a row for each step, where the whole run has merged them.
        if not used and not (run.span and (run.budgets.rows[:, STEPS] <= 1).all()):
            return None
        return SlicedAnalysis(whole, span, run, used, list(whole.slices.events))

    def fill(self, read: Read, reach: tuple[int, int], add: Add) -> None:
        """Adds the slices, and passes the other events within reach to `add`, which must add them to this."""
        first, since = reach[0], -1
        for one in self._slices:
            if one.since > since:
                self._add_between(read(first, max(first, one.since)), first, since, one.since, add)
            first, since = self._add_slice(one, add) - MARGIN_NS, one.until
        self._add_between(read(first, reach[1]), first, since, _NEVER, add)

    def _add_between(self, batches: Iterable[Batch[Event]], first: int, since: int, until: int, add: Add) -> None:
        """Adds the events that start between two slices. Calls and samples explain gaps from the `first` time on."""
        for batch in batches:
            starts = batch["start_ns"]
            if batch.has(Trait.STATE):
                add(batch)
                continue
            if is_reduced(batch) and not batch.has(Trait.GPU_WORK):
                self._time.add(batch.where(batch.timed & (starts <= since) & (batch["end_ns"] >= first)))
            add(batch.where((starts > since) & (starts <= until)))

    def _add_slice(self, one: Slice, add: Add) -> int:
        """Returns the time from which its GPUs are idle."""
        content = one.content.load()
        self._totals.update(content.totals)
        self.devices.update(content.devices)
        self.collectives.update(content.ranks)
        self._time.skip(one.since, one.until, content.time)
        for held in self._kept:
            if held.span[0] <= one.until and one.since < held.span[1]:
                starts = (batch := held.load())["start_ns"]
                if len(batch := batch.where((starts > one.since) & (starts <= one.until))):
                    if is_reduced(batch):
                        self.collectives.add(batch)
                        self._count(batch, None)
                    else:
                        add(batch)
        ends = (gaps.latest_end or one.until for gaps in content.time.gaps.values())
        return min(min(ends, default=one.since), one.until)
