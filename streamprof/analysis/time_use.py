"""Works out where each GPU's time went: into which steps, which work, and which reasons for being idle.

Events wait in a backlog, and all but the newest are analysed whenever it is full. A report analyses the rest on a copy.
"""

import copy
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from streamprof.analysis.account import Account
from streamprof.analysis.backlog import Backlog, Columns, pids_of, rows_of
from streamprof.analysis.classes import CLASSES, class_of
from streamprof.analysis.idle import GapExplainer, GapStatistics, activities_of
from streamprof.analysis.pieces import Activity, BusyPieces, Stalls
from streamprof.analysis.steps.budgets import STAGES
from streamprof.analysis.steps.launches import Symbols
from streamprof.analysis.steps.steady import Accounts, FoundSteps, SteadyState
from streamprof.analysis.totals import around
from streamprof.analysis.work_keys import WorkKeys
from streamprof.model.batch import Batch, events_of
from streamprof.model.columns import Array, distinct_rows
from streamprof.model.events import Event, Process, Range, Trait

_MAX_HELD_EVENTS = 400_000
_MAX_RANKS = 16_384
_NEVER = np.iinfo(np.int64).max


@dataclass
class TimeUse:
    """What has been worked out so far. GPUs are known by their codes in the backlog."""

    gaps: defaultdict[int, GapStatistics] = field(default_factory=lambda: defaultdict(GapStatistics))
    run: SteadyState = field(default_factory=SteadyState)
    calls_until: int = 0


@dataclass
class Stretch:
    """What the work that started between two cuts, and the gaps before it, have added to a `TimeUse`."""

    gaps: defaultdict[int, GapStatistics] = field(default_factory=lambda: defaultdict(GapStatistics))
    accounts: Accounts = field(default_factory=lambda: defaultdict(Account))
    steps: list[FoundSteps] = field(default_factory=list)
    extent: tuple[int, int] | None = None


def _in_order(work: Columns) -> Columns:
    """Of work that starts together, the first launched is what the GPU waited for."""
    is_in_order = (work["start"][1:] > work["start"][:-1]).all()
    return work if is_in_order else rows_of(work, np.lexsort((work["launch"], work["start"])))


class TimeAnalysis:
    def __init__(self, keys: WorkKeys, span: tuple[int, int] | None, *, steps: bool) -> None:
        self.backlog = Backlog(keys)
        self.stalls = Stalls()
        self.ranks: dict[int, int] = {}
        self.late = self.analysed_until = 0
        self.stretches: deque[Stretch] = deque()
        """Unless it is empty, the analysis also adds to the last of these, and begins another at each of `cuts`."""
        self.cuts: deque[int] = deque()
        self._span = span
        self._symbols = Symbols(keys) if steps else None
        self._use = TimeUse(run=SteadyState(span))
        self._holding_back = False
        self._traits = np.zeros((2, 0), np.int64)
        """Each key's stage and class."""

    def add(self, batch: Batch[Event], keys: Array | None = None) -> None:
        """Adds events, which must be timed. For GPU work, `keys` may give what `WorkKeys.of` would."""
        if batch.has(Trait.GPU_WORK):
            self.late += int((batch["start_ns"] < self.analysed_until).sum())
        elif batch.type is Range and self._symbols:
            self._use.run.finder.add_ranges(batch)
        self.backlog.add(batch, keys)
        if self.backlog.count > _MAX_HELD_EVENTS and not self._holding_back:
            self._analyse_oldest(keep=self.backlog.count // 2)

    @contextmanager
    def holding_back(self) -> Iterator[None]:
        """Analyses nothing until the block ends, and then in one pass, since the cost depends much on their number."""
        self._holding_back = True
        yield
        self._holding_back = False
        if self.backlog.count > _MAX_HELD_EVENTS:
            self._analyse_oldest(keep=_MAX_HELD_EVENTS // 2)

    def add_processes(self, batch: Batch[Event]) -> None:
        if len(self.ranks) < _MAX_RANKS:
            self.ranks |= {process.pid: process.rank for process in events_of(Process, [batch]) if process.rank >= 0}

    def begin(self, gpu: str, latest_end: int) -> None:
        """Says when the GPU's work before the span ended, so that the gap from there to its next work has a cause."""
        result = self._use.gaps[self.backlog.gpus.setdefault(gpu, len(self.backlog.gpus))]
        result.latest_end = max(latest_end, result.latest_end or 0)

    def follow(self, whole: "TimeAnalysis", run: SteadyState) -> None:
        """Numbers things as another analysis does, so that it can `skip`, and takes these steps as its own."""
        self.backlog.labels, self.backlog.gpus = dict(whole.backlog.labels), dict(whole.backlog.gpus)
        self.stalls, self._use.run, self._symbols = copy.deepcopy(whole.stalls), run, None

    def skip(self, since: int, until: int, stretch: Stretch) -> None:
        """Adds what another analysis found between two cuts. No edge of the steady state may lie in the stretch."""
        if self.analysed_until < since:
            self._analyse_until(since)
            self.backlog.drop(since, since)
        for gpu, gaps in stretch.gaps.items():
            self._use.gaps[gpu].update(gaps)
            account = next(account for account, _, end in self._use.run.accounts(gpu) if since < end)
            account.update(stretch.accounts[gpu])
        self.analysed_until = self._use.calls_until = until

    def results(self) -> TimeUse:
        use = copy.deepcopy(self._use)
        self._analyse(self.backlog.table("work"), use, _NEVER, None, final=True)
        return use

    def _analyse_oldest(self, keep: int) -> None:
        # A gap that is still open needs the host's events from its start, but a GPU may stay idle for ever, so
        # there is a limit on how many are kept for it.
        until, earliest = self.backlog.latest_ends(keep, keep * 3 // 2 + 1)
        self._analyse_until(until)
        open_since = (gpu.latest_end for gpu in self._use.gaps.values() if (gpu.latest_end or -1) >= earliest)
        self.backlog.drop(until, min([*filter(None, open_since), until]))

    def _analyse_until(self, until: int) -> None:
        work = self.backlog.work_until(until)
        while self.cuts and self.cuts[0] <= until:
            before = work["start"] <= (cut := self.cuts.popleft())
            self._analyse(rows_of(work, before), self._use, cut, self.stretches[-1], final=False)
            self.stretches.append(Stretch())
            work = rows_of(work, ~before)
        self._analyse(work, self._use, until, self.stretches[-1] if self.stretches else None, final=False)
        self.analysed_until = max(self.analysed_until, until)

    def _analyse(self, work: Columns, use: TimeUse, until: int, stretch: Stretch | None, *, final: bool) -> None:
        if self._symbols:
            is_outside = self._span and not ((work["start"] <= self._span[1]) & (work["end"] >= self._span[0])).any()
            use.run.advance(
                rows_of(work, np.zeros(0, np.intp)) if is_outside else work,
                self.backlog,
                self._symbols,
                self.ranks,
                final=final,
            )
        explainer, calls = GapExplainer(self.backlog, self.stalls, self._span), self._new_calls(use, until)
        for (gpu,) in distinct_rows([work["gpu"]])[1]:
            own = _in_order(rows_of(work, work["gpu"] == gpu))
            accounts = [*use.run.accounts(gpu), *([(stretch.accounts[gpu], 0, _NEVER)] if stretch else [])]
            self._add_gpu(gpu, own, use, explainer, accounts, stretch)
            own_calls = np.isin(pids_of(calls), distinct_rows([pids_of(own)])[1])
            for account, since, end in accounts:
                account.add_calls(rows_of(calls, own_calls & (calls["end"] >= since) & (calls["end"] < end)))
        if self._symbols:
            use.run.finish()
            if stretch and use.run.latest:
                stretch.steps.append(use.run.latest)

    def _new_calls(self, use: TimeUse, until: int) -> Columns:
        """Returns the calls that can hold the host up, and that have not been counted."""
        calls, (first, last) = self.backlog.table("call"), self._span or (0, until)
        activity = activities_of(list(self.backlog.labels))[calls["label"]]
        new = (calls["end"] > max(use.calls_until, first)) & (calls["end"] <= min(until, last))
        use.calls_until = max(use.calls_until, until)
        return rows_of(calls | {"activity": activity}, new & (activity != Activity.OTHER_CALL))

    def _add_gpu(
        self,
        gpu: int,
        work: Columns,
        use: TimeUse,
        explainer: GapExplainer,
        accounts: list[tuple[Account, int, int]],
        stretch: Stretch | None,
    ) -> None:
        result, run, (stages, classes) = use.gaps[gpu], use.run, self._key_traits()
        has_steps = self._symbols is not None and gpu == run.gpu
        first = int(work["start"][0]) if result.latest_end is None else result.latest_end
        busy_until = np.maximum.accumulate(np.append(first, work["end"]))
        added = GapStatistics(latest_end := int(busy_until[-1]))
        busy = self._busy(work, busy_until)
        for account, since, until in accounts:
            if len((part := busy.within(since, until)).key):
                account.add_work(part, classes == CLASSES.index("elementwise"))
        if has_steps:
            computing = busy
            if (communicates := (classes == CLASSES.index("communication")).take(work["key"])).any():
                others = rows_of(work, ~communicates)
                computing = self._busy(others, np.maximum.accumulate(np.append(first, others["end"])))
            run.budgets.add_work(busy, computing, stages, classes)
        for gaps in explainer.explain(work, busy_until[:-1]):
            added.update(gaps.statistics)
            for account, since, until in accounts:
                account.add_gaps(gaps, since, until)
            for pieces in gaps.pieces if has_steps else ():
                run.budgets.add_idle(pieces, self.backlog.keys.places, self.stalls)
        result.update(added)
        if stretch:
            stretch.gaps[gpu].update(added)
            stretch.extent = around(stretch.extent, (first, latest_end))

    def _busy(self, work: Columns, busy_until: Array) -> BusyPieces:
        starts = np.maximum(work["start"], busy_until[:-1])
        busy = BusyPieces(starts, busy_until[1:], work["key"], work["end"] - work["start"], work["in_graph"])
        return busy.within(*self._span) if self._span else busy

    def _key_traits(self) -> Array:
        if new := self.backlog.keys.all[self._traits.shape[1] :]:
            stages = [STAGES.index(key.stage if key.stage in STAGES else "other") for key in new]
            self._traits = np.hstack([self._traits, [stages, [CLASSES.index(class_of(*key[:2])) for key in new]]])
        return self._traits
