"""Finds the loop in a sequence of launches.

A launch that comes at even distances is a candidate to end the steps. There are usually several levels of them: the
layers of a model, the steps, and such things as logging. A step is the optimizer's level, or else the finest level that
leaves nothing out. Layers leave out the model's head, and a level that waits for results or uploads input is whole.
"""

from typing import NamedTuple

import numpy as np

from streamprof.analysis.steps.launches import Launches, Mark
from streamprof.model.columns import Array

_MIN_INTERVALS = 3
_MIN_REGULAR_SHARE = 0.6
_MAX_LEVELS = 16
_MAX_LAYERS = 128
_LEFT_OUT_SHARE = 0.005
_EVERY, _LAST_OF_RUN, _WAIT = range(3)


class Loop(NamedTuple):
    """Which launches end a step."""

    symbol: int
    which: int
    """Whether it is every launch of the symbol, the last of each run of them, or each that the host waits for."""
    period: int
    """The usual number of launches in a step."""
    trains: bool

    def ends(self, launches: Launches) -> Array:
        """Returns the rows that end a step."""
        rows = np.flatnonzero(
            _matches(launches, self.which) & ((launches.symbol == self.symbol) | (self.which == _WAIT))
        )
        # Another thread's launch can split a run in two.
        return rows[np.diff(rows, append=rows[-1:] + self.period) > self.period // 4] if len(rows) else rows


def _matches(launches: Launches, which: int) -> Array:
    if which == _WAIT:
        return launches.has(Mark.THEN_WAITS) & ~launches.has(Mark.IN_MODULE) | _last_waits(launches)
    return np.diff(launches.symbol, append=-1) != 0 if which == _LAST_OF_RUN else np.ones(launches.size, bool)


def _last_waits(launches: Launches) -> Array:
    """Waits after a module's launch count if they are few, since a model's last launch is inside it too."""
    waits = launches.has(Mark.THEN_WAITS)
    return waits if 8 * waits.sum() <= launches.size else np.zeros(launches.size, bool)


class _Candidates(NamedTuple):
    """One row for each candidate. Only its regular intervals count, which are those of about its usual distance."""

    id: Array
    period: Array
    intervals: Array
    first: Array
    last: Array
    score: Array
    """The time that they cover, with later time counting for more."""

    @property
    def launches(self) -> Array:
        covered: Array = self.period * self.intervals
        return covered

    def where(self, mask: Array) -> "_Candidates":
        return _Candidates(*(column[mask] for column in self))


def _candidates(launches: Launches) -> _Candidates:
    in_runs = np.zeros(int(launches.symbol.max()) + 1, bool)
    in_runs[launches.symbol[~(last_of_run := _matches(launches, _LAST_OF_RUN))]] = True
    kinds = (
        np.arange(launches.size),
        np.flatnonzero(last_of_run & in_runs[launches.symbol]),
        np.flatnonzero(_matches(launches, _WAIT)),
    )
    # Each occurrence is a candidate's id and a row, in one number, so that one plain sort groups them.
    ids = [(launches.symbol[rows].astype(np.int64) * (which != _WAIT) * 3 + which) for which, rows in enumerate(kinds)]
    occurrences = np.sort(np.concatenate(ids) << 32 | np.concatenate(kinds))
    same = np.flatnonzero(np.diff(occurrences >> 32) == 0)
    since, until = occurrences[same] & 0xFFFFFFFF, occurrences[same + 1] & 0xFFFFFFFF
    id, firsts, group, counts = np.unique(occurrences[same] >> 32, True, True, True)
    period = np.sort(group << 32 | until - since)[firsts + counts // 2] & 0xFFFFFFFF
    regular = np.abs(until - since - period[group]) <= (period * 0.15 + (period >= 4))[group]
    since, until, group = since[regular], until[regular], group[regular]

    # An autotuner repeats itself too, but it comes first, and it loads modules all the while.
    times, loads = launches.end - launches.end.min(), np.cumsum(launches.has(Mark.LOADS_MODULE))
    weights = (1 + 4 * (times[until] / max(times.max(), 1)) ** 2) * np.where(loads[until] > loads[since], 0.1, 1)
    score = np.bincount(group, np.maximum(times[until] - times[since], 1) * weights, len(id))
    intervals = np.bincount(group, minlength=len(id))
    ends = np.cumsum(intervals)
    found = _Candidates(id, period, intervals, since[ends - intervals], until[ends - 1], score)
    return found.where((intervals >= _MIN_INTERVALS) & (intervals >= _MIN_REGULAR_SHARE * counts))


def _levels(found: _Candidates) -> list[int]:
    """Returns the best candidate of each period, the finest first. Of equals, the last in a step is the best."""
    levels: list[int] = []
    for row in np.argsort(found.period, kind="stable").tolist():
        if not levels or found.period[row] > 1.3 * found.period[levels[-1]]:
            levels.append(row)
        elif (found.intervals[row], found.first[row]) > (found.intervals[levels[-1]], found.first[levels[-1]]):
            levels[-1] = row
    return levels[:_MAX_LEVELS]


def _whole_level(found: _Candidates, launches: Launches) -> int:
    """Returns the candidate that is a step. `launches` are those of the loop."""
    counts, gpu_ns = np.bincount(launches.symbol), np.bincount(launches.symbol, launches.gpu_ns + 1)
    uploads = (launches.has(Mark.UPLOAD) & ~launches.has(Mark.IN_MODULE)).sum()
    marked = max(_matches(launches, _WAIT).sum(), uploads)
    levels, shares = _levels(found), []
    for level in levels:
        recurs = counts >= 0.7 * found.intervals[level]
        shares.append(min(gpu_ns[recurs].sum() / gpu_ns.sum(), counts[recurs].sum() / counts.sum()))
    level = next(
        level
        for level, share in zip(levels, shares, strict=True)
        if share >= max(shares) - _LEFT_OUT_SHARE or (share >= 0.6 and marked >= 0.7 * found.intervals[level])
    )
    # A model that is nothing but equal layers leaves nothing out, and only the wait at its end shows the step.
    waits = np.flatnonzero((found.id == _WAIT) & (found.period <= _MAX_LAYERS * found.period[level]))
    outside = launches.has(Mark.GRAPH) | launches.has(Mark.HAS_STACK) & ~launches.has(Mark.IN_MODULE)
    only_layers = max(marked, outside.sum()) < 0.7 * found.intervals[level]
    return int(waits[0]) if len(waits) and only_layers else level


def _without_earlier_waits(found: _Candidates) -> _Candidates:
    """Waits are all alike, so they can join the job's loop to an earlier and quicker one, such as an autotuner's."""
    waits = found.id == _WAIT
    if waits.any() and not waits.all():
        best = int(np.where(waits, 0, found.score).argmax())
        same_time = found.score[best] >= 0.9 * found.score[waits]
        if same_time & (found.launches[waits] > 1.5 * (found.last[best] - found.first[best])):
            return found.where(~waits)
    return found


def find_loop(launches: Launches) -> Loop | None:
    """Returns the loop that the launches spend most time in, or None if nothing repeats."""
    if launches.size <= _MIN_INTERVALS or not len((found := _candidates(launches)).id):
        return None
    is_optimizer = np.isin(found.id // 3, launches.symbol[launches.has(Mark.OPTIMIZER)]) & (found.id != _WAIT)
    # The launches inside an optimizer repeat too, but cover little.
    training = found.where(is_optimizer & (found.launches >= 0.1 * found.launches.max()) & (found.period > 1))
    if trains := bool(len(training.id)):
        found = training.where(training.launches >= 0.7 * training.launches.max())
        row = _levels(found)[0]
    else:
        found = _without_earlier_waits(found)
        best = int(found.score.argmax())
        first, last = found.first[best], found.last[best]
        # A loop in the set-up, such as the one that makes a model's layers, is not the job's.
        if launches.gpu_ns[last:].sum() > 4 * launches.gpu_ns[first : last + 1].sum():
            return None
        shared = np.minimum(found.last, last) - np.maximum(found.first, first)
        found = found.where(np.minimum(shared, found.launches) >= 0.5 * found.launches[best])
        row = _whole_level(found, launches.part(slice(first + 1, last + 1)))
    return Loop(*divmod(int(found.id[row]), 3), int(found.period[row]), trains)
