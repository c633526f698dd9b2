"""The report's figures of steps and of the steady state."""

from collections import Counter

import numpy as np
from msgspec import Struct

from streamprof.analysis.account import Account, WorkTime
from streamprof.analysis.lines import describe_part
from streamprof.analysis.origins import Origins
from streamprof.analysis.results import Budget, SlowStep, Steady, Steps
from streamprof.analysis.steps.budgets import (
    END,
    KERNELS,
    NUMBER,
    PHASE,
    PHASES,
    START,
    STEADY,
    STEPS,
    budget_of,
    sum_of,
)
from streamprof.analysis.steps.steady import SteadyState
from streamprof.analysis.time_use import TimeAnalysis
from streamprof.analysis.units import duration
from streamprof.model.columns import Array

MAX_SLOW_STEPS = 5
_SLOW_FACTOR = 1.5


class StepBar(Struct):
    """A step, a run of steps, or the time between two steps."""

    start_ns: int
    end_ns: int
    number: int
    """How many steps came before it."""
    steps: int
    phase: str
    """One of "steady", "warm_up", "other_phase" and "partly_traced"."""
    budget: Budget
    """That of its mean step."""
    difference: str
    """If its steps are slow, what they have that the usual step lacks."""


def steps(run: SteadyState, time: TimeAnalysis) -> Steps | None:
    if run.pid not in run.finder.trackers or not (durations := run.durations.durations().get("")):
        return None
    tracker, rows = run.finder.trackers[run.pid], run.budgets.rows
    usual = _UsualStep(rows)
    single = rows[(rows[:, STEPS] == 1) & (rows[:, PHASE] == STEADY)]
    slowest = single[np.argsort(single[:, START] - single[:, END], kind="stable")[:MAX_SLOW_STEPS]]
    budget = budget_of(run.budgets.steady, durations.events)
    return Steps(
        count=tracker.count,
        steady_count=durations.events,
        mean_ns=budget.total_ns,
        p50_ns=durations.p50_ns,
        p99_ns=durations.p99_ns,
        max_ns=durations.max_ns,
        range=tracker.range_name,
        pid=run.pid,
        rank=time.ranks.get(run.pid, -1),
        gpu=list(time.backlog.gpus)[run.gpu],
        other_phases_ns=run.other_phases_ns,
        budget=budget,
        slowest=[
            SlowStep(int(row[NUMBER]), int(row[START]), budget_of(row), difference)
            for row in slowest
            if (difference := usual.difference(row))
        ],
    )


def steady(run: SteadyState, time: TimeAnalysis, origins: Origins, whole: tuple[int, int]) -> Steady:
    assert run.span
    total = Account()
    for account in run.steady.values():
        total.update(account)
    idle = list(total.lines.totals(origins.places, time.stalls))
    return Steady(
        start_ns=run.span[0],
        end_ns=run.span[1],
        busy_share=total.busy_ns / max(total.busy_ns + total.idle_ns, 1),
        busy_ns=total.busy_ns,
        idle_ns=total.idle_ns,
        gpu_work_ns=sum(WorkTime(*totals).total_ns for _, totals in total.work.items()),
        startup_ns=max(run.span[0] - whole[0], 0),
        teardown_ns=max(whole[1] - run.span[1], 0),
        kernels=origins.kernels(total.work),
        sites=origins.sites(idle, total.work),
        library_sites=origins.library_sites(idle, total.work),
    )


def bars(run: SteadyState) -> list[StepBar]:
    rows = run.budgets.rows
    usual = _UsualStep(rows)
    return [
        StepBar(
            start_ns=int(row[START]),
            end_ns=int(row[END]),
            number=int(row[NUMBER]),
            steps=int(row[STEPS]),
            phase=PHASES[row[PHASE]],
            budget=budget_of(row, max(int(row[STEPS]), 1)),
            difference=usual.difference(row),
        )
        for row in rows
    ]


class _UsualStep:
    """The mean of the steady steps whose times are nearest to the median."""

    def __init__(self, rows: Array) -> None:
        rows = rows[(rows[:, PHASE] == STEADY) & (rows[:, STEPS] > 0)]
        rows = rows[np.argsort((rows[:, END] - rows[:, START]) / rows[:, STEPS])]
        ranks = np.cumsum(rows[:, STEPS]) / max(rows[:, STEPS].sum(), 1)
        first, last = np.searchsorted(ranks, [0.4, 0.5])
        total = sum_of(rows[first : last + 1])
        count = max(int(total[STEPS]), 1)
        self._budget, self._kernels = budget_of(total, count), total[KERNELS] / count

    def difference(self, row: Array) -> str:
        """Says where a slow row's steps spend their extra time. It returns "" for a row that is not slow."""
        count, usual = int(row[STEPS]), self._budget
        if not count or not 0 < _SLOW_FACTOR * usual.total_ns * count <= row[END] - row[START]:
            return ""
        own = budget_of(row, count)
        more = Counter(own.classes | own.idle) - Counter(usual.classes | usual.idle)
        parts = [
            f"{duration(time_ns)} more {describe_part(name)}"
            for name, time_ns in more.most_common(3)
            if time_ns >= 0.1 * (own.total_ns - usual.total_ns)
        ]
        if (kernels := row[KERNELS] / count) >= 1.2 * self._kernels:
            parts.append(f"{kernels:,.0f} kernels, where the usual step has {self._kernels:,.0f}")
        return "; ".join(parts)
