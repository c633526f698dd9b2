"""Divides a run into its start-up, its steady state and the rest, by the steps of one process."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamprof.analysis.account import Account
from streamprof.analysis.backlog import Backlog, Columns, pids_of
from streamprof.analysis.idle import touching
from streamprof.analysis.stats import Stats
from streamprof.analysis.steps import budgets
from streamprof.analysis.steps.budgets import END, KERNELS, NUMBER, PHASE, START, STEPS, Budgets
from streamprof.analysis.steps.finder import StepFinder
from streamprof.analysis.steps.launches import Symbols
from streamprof.analysis.steps.surroundings import kernels_per_step
from streamprof.analysis.steps.tracking import Turns
from streamprof.model.columns import Array

Accounts = defaultdict[int, Account]
"""One for each GPU."""

_NO_PROCESS = -2
_NEVER = np.iinfo(np.int64).max
_RECENT_STEPS = 512


def _move(later: Accounts, earlier: Accounts) -> None:
    for gpu, account in later.items():
        earlier[gpu].update(account)
    later.clear()


class FoundSteps(NamedTuple):
    """Some consecutive turns, with their phases and their rows of `Budgets`."""

    turns: Turns
    phases: Array
    rows: Array

    @property
    def span(self) -> tuple[int, int]:
        return int(self.turns.start[0]), int(self.turns.end[-1])


class SteadyState:
    """Time goes to `rest` until a later step shows that it was steady. If another loop takes over, all was start-up."""

    def __init__(self, span: tuple[int, int] | None = None) -> None:
        self.finder = StepFinder(span)
        self.start_up: Accounts = defaultdict(Account)
        self.steady: Accounts = defaultdict(Account)
        self.rest: Accounts = defaultdict(Account)
        self.pid = _NO_PROCESS
        """The process whose steps count."""
        self.gpu = -1
        self.span: tuple[int, int] | None = None
        self.budgets = Budgets()
        self.durations = Stats(1, "")
        self.other_phases_ns = 0
        self.edges: dict[int, Array] = {}
        """For each process, the edges of its latest steps."""
        self.latest: FoundSteps | None = None
        """What the last `advance` found."""
        self._begun = Turns.none(), np.zeros(0, np.int64)
        self._accounted_until = 0

    def advance(
        self, work: Columns, backlog: Backlog, symbols: Symbols, ranks: Mapping[int, int], *, final: bool
    ) -> None:
        """Finds the steps in the next work. Then add its time to `accounts` and `budgets`, and call `finish`."""
        found = self.finder.add(work, backlog, symbols, final=final)
        self._keep_edges(found)
        leader = self._leader(ranks)
        turns = found.get(leader, Turns.none())
        if len(turns.end) and (leader != self.pid or turns.is_new):
            self._restart(leader, work)
        self._add_turns(turns if leader == self.pid else Turns.none(), backlog)
        self._accounted_until = max(self._accounted_until, int(work["start"].max(initial=0)))

    def finish(self) -> None:
        rows = self.budgets.end()
        self.latest = FoundSteps(*self._begun, rows) if len(rows) else None

    def part(self, earlier: Sequence[FoundSteps], since: int, until: int) -> "SteadyState | None":
        """Returns the steps that lie in a span, numbered from its start, with empty accounts.

        `earlier` must have those that were found before `latest`. It returns None if no steady step lies in the span,
        unless the run has none either.
        """
        part = SteadyState()
        if not (self.span and len(self.budgets.rows)):
            return part
        found = [*earlier, *filter(None, [self.latest])]
        rows = np.concatenate([self.budgets.rows[:0], *(one.rows for one in found)])
        rows = rows[(rows[:, START] >= max(since, self.budgets.rows[0, START])) & (rows[:, END] <= until)]
        if not (rows[:, PHASE] == budgets.STEADY).any():
            return None
        first, last = int(rows[0, START]), int(rows[-1, END])
        part.pid, part.gpu, part.span = self.pid, self.gpu, (max(first, self.span[0]), last)
        rows[:, NUMBER] -= rows[0, NUMBER]
        part.budgets.add_rows(rows)
        tracker = part.finder.trackers[self.pid]
        tracker.count, tracker.range_name = int(rows[:, STEPS].sum()), self.finder.trackers[self.pid].range_name
        columns = ((one.turns.start, one.turns.end, one.turns.is_step, one.phases) for one in found)
        starts, ends, is_step, phases = map(np.concatenate, zip(*columns, strict=True))
        inside = (starts >= first) & (ends <= last)
        part._add_durations(starts[inside], ends[inside], phases[inside])
        part.edges[self.pid] = np.append(first, ends[inside & is_step])[-_RECENT_STEPS - 1 :]
        return part

    def without_steps(self) -> "SteadyState":
        run = SteadyState()
        run.rest.update({gpu: self.whole(gpu) for gpu in {*self.start_up, *self.steady, *self.rest}})
        return run

    def is_inside_steps_of(self, kernels: float) -> bool:
        """Whether its loop is only a part of a step that has so many kernels."""
        return bool(2 * self.budgets.steady[KERNELS] < kernels * self.budgets.steady[STEPS])

    def kernels_per_step(self, span: tuple[int, int]) -> float:
        return kernels_per_step(span, *self.budgets.rows[:, [START, END, STEPS, KERNELS]].T)

    def accounts(self, gpu: int) -> Iterator[tuple[Account, int, int]]:
        """Yields a GPU's accounts, each with the span of time that it takes."""
        if self.span:
            yield self.start_up[gpu], 0, self.span[0]
            yield self.steady[gpu], *self.span
        yield self.rest[gpu], self.span[1] if self.span else 0, _NEVER

    def whole(self, gpu: int) -> Account:
        total = Account()
        for accounts in (self.start_up, self.steady, self.rest):
            total.update(accounts[gpu])
        return total

    def _keep_edges(self, found: dict[int, Turns]) -> None:
        for pid, turns in found.items():
            if len(turns.end):
                earlier = turns.start[:1] if turns.is_new or pid not in self.edges else self.edges[pid]
                self.edges[pid] = np.append(earlier, turns.end[turns.is_step])[-_RECENT_STEPS - 1 :]
        self.edges = {pid: edges for pid, edges in self.edges.items() if pid in self.finder.trackers}

    def _leader(self, ranks: Mapping[int, int]) -> int:
        """Of the processes that have spent about the longest in steps, it is the one with the lowest rank."""
        covered = {pid: tracker.covered_ns for pid, tracker in self.finder.trackers.items() if tracker.count}
        near = [pid for pid, time_ns in covered.items() if 3 * time_ns >= max(covered.values())]
        return (
            self.pid
            if self.pid in near
            else min(near, key=lambda pid: (ranks.get(pid, _NEVER), pid), default=_NO_PROCESS)
        )

    def _restart(self, pid: int, work: Columns) -> None:
        _move(self.steady, self.start_up)
        self.pid, self.span, self.budgets, self.durations, self.other_phases_ns = pid, None, Budgets(), Stats(1, ""), 0
        if (own := pids_of(work) == pid).any():
            self.gpu = int(np.bincount(work["gpu"][own], (work["end"] - work["start"] + 1)[own]).argmax())

    def _add_turns(self, turns: Turns, backlog: Backlog) -> None:
        phases = np.where(turns.is_step, budgets.STEADY, budgets.OTHER_PHASE)
        for table in ("pause", "lost"):
            phases[touching({"start": turns.start, "end": turns.end}, backlog.table(table))] = budgets.PARTLY_TRACED
        since = None
        if self.span is None and len(turns.end) and turns.end[-1] >= self._accounted_until:
            # Time that is already in the accounts cannot be divided any more, so the turns that have some are left out.
            early = int(np.searchsorted(turns.start, self._accounted_until))
            edges = np.append(turns.start, turns.end[-1])
            turns, phases, since = turns.after(early), phases[early:], int(edges[early])
            phases[: turns.warm_up] = budgets.WARM_UP
            _move(self.rest, self.start_up)
            self.span = int(edges[early + turns.warm_up]), int(edges[-1])
        elif self.span is None:
            turns, phases = Turns.none(), phases[:0]
        elif len(turns.end):
            _move(self.rest, self.steady)
            self.span = self.span[0], int(turns.end[-1])
        self.budgets.begin(turns, phases, since)
        self._begun = turns, phases
        self._add_durations(turns.start, turns.end, phases)

    def _add_durations(self, starts: Array, ends: Array, phases: Array) -> None:
        lengths, steady = ends - starts, phases == budgets.STEADY
        self.other_phases_ns += int(lengths[phases == budgets.OTHER_PHASE].sum())
        if steady.any():
            self.durations.add(np.zeros(steady.sum(), np.intp), [""], starts[steady], lengths[steady])
