"""Follows one process's loop as its launches arrive, in bounded memory."""

from typing import NamedTuple

import numpy as np

from streamprof.analysis.steps.detection import Loop, find_loop
from streamprof.analysis.steps.launches import Launches, Mark
from streamprof.model.columns import Array

_FIRST_STEPS = 3
_SURE_AFTER_NS = 5_000_000_000
_MAX_RANGES = 100_000


class Turns(NamedTuple):
    """Consecutive spans of time. Each is a step, or the work of another phase between two steps, such as evaluation."""

    start: Array
    end: Array
    kernels: Array
    gpu_ns: Array
    is_step: Array
    number: Array
    """How many steps came before it."""
    warm_up: int = 0
    """How many of them, from the first, belong to start-up."""
    is_new: bool = False
    """Whether they are the first of a loop, so that any steps before them were another loop's."""

    @staticmethod
    def none() -> "Turns":
        empty = np.zeros(0, np.int64)
        return Turns(empty, empty, empty, empty, empty.astype(bool), empty)

    def after(self, count: int) -> "Turns":
        """Returns them without the first few."""
        return Turns._make([*(column[count:] for column in self[:6]), max(self.warm_up - count, 0), self.is_new])

    def inside(self, since: int, until: int) -> "Turns":
        turns, count = self.after(int(np.searchsorted(self.start, since))), int((self.end > until).sum())
        return Turns._make([*(column[: max(len(column) - count, 0)] for column in turns[:6]), *turns[6:]])


class Tracker:
    def __init__(self, span: tuple[int, int] | None = None) -> None:
        """Given a span, it leaves out the turns that are not wholly inside."""
        self._span = span
        self.count = 0
        self.covered_ns = 0
        """The time that its steps have taken."""
        self.range_name = ""
        """The name of the ranges that mark the steps, if any do."""
        self._loop: Loop | None = None
        self._recent = Launches.none()
        self._done = 0
        """How many of the recent launches are in turns that have been returned."""
        self._seen = self._next_look = 0
        self._settled = False
        """Whether it has seen all the launches that it has room for, so that more could not change the loop."""
        self._last_end = 0
        self._usual = (1.0, 1.0, 1.0)
        """A step's launches, GPU time and time."""
        self._ranges = np.zeros((2, 0), np.int64)
        """The starts and ends of the ranges that have not been used, in the order of their ends."""
        self._by_ranges = False

    @property
    def is_sure(self) -> bool:
        """Whether the loop is unlikely to turn out to be a part of a longer one, or of start-up."""
        return self._settled or self.covered_ns >= _SURE_AFTER_NS or bool(self._loop and self._loop.trains)

    def add_ranges(self, name: str, starts: Array, ends: Array) -> None:
        """Adds ranges that each mark a step. It keeps to the first name, unless a profiler's comes."""
        if not self.range_name or (name == "ProfilerStep" and name != self.range_name):
            self.range_name, self._ranges, self._by_ranges = name, self._ranges[:, :0], False
        if name == self.range_name:
            ranges = np.hstack([self._ranges, [starts, ends]])
            self._ranges = ranges[:, np.argsort(ranges[1], kind="stable")[-_MAX_RANGES:]]

    def add(self, launches: Launches, waits: Array, loads: Array, *, limit: int, final: bool) -> Turns:
        """Takes the next launches, and returns the turns that they complete.

        `waits` and `loads` are the times at which the host waited for the GPU and loaded modules. It keeps at most
        `limit` launches. Unless it is `final`, the last launch is held back, since what follows it is not known.
        """
        recent = self._recent = self._recent.followed_by(launches)
        if not recent.size:
            return Turns.none()
        self._seen += launches.size
        recent.mark_before(waits if final else waits[waits < recent.launch[-1]], Mark.THEN_WAITS)
        recent.mark_before(loads[loads >= recent.launch[0]], Mark.LOADS_MODULE, 1)
        usable = recent.size - (not final)
        rows, is_new = self._range_rows(final) if self.range_name else self._loop_rows(limit, final)
        turns = self._turns(rows[(rows >= self._done) & (rows < usable)], is_new)
        self._settled |= bool(self.count) and (self._by_ranges or recent.size >= limit)
        if dropped := max(self._done * self._settled, recent.size - limit, 0):
            self._recent = Launches(*(column[dropped:].copy() for column in recent))
            self._done = max(self._done - dropped, 0)
        return turns

    def _range_rows(self, final: bool) -> tuple[Array, bool]:
        launch, ends = self._recent.launch, self._ranges[1]
        due = len(ends) if final else np.searchsorted(ends, launch[-1])
        firsts, afters = np.searchsorted(launch, self._ranges[:, :due])
        self._ranges = self._ranges[:, due:]
        if is_new := not self._by_ranges and bool((afters > firsts).any()):
            self._by_ranges, self._done = True, int(firsts[afters > firsts][0])
        return np.unique(afters[afters > 0] - 1) if self._by_ranges else afters[:0], is_new

    def _loop_rows(self, limit: int, final: bool) -> tuple[Array, bool]:
        recent, loop = self._recent, self._loop
        rows = loop.ends(recent) if loop else np.zeros(0, np.int64)
        if final or self._seen >= self._next_look:
            self._next_look = self._seen + min(self._seen // 2, limit // 2)
            if (other := self._better_loop(rows)) is not None:
                rows = other.ends(recent)
                # The same kernel may also run during the set-up.
                distances = np.diff(rows, append=rows[-1] + other.period)
                first = 0 if other.trains else int((distances <= 8 * other.period + 2).argmax())
                self._loop, self._done, self._settled = other, 0, False
                return rows[first:], True
        return rows, False

    def _better_loop(self, rows: Array) -> Loop | None:
        recent, loop = self._recent, self._loop
        if loop is None:
            return find_loop(recent)
        last_end = max(self._last_end, int(recent.end[rows[-1]]) if len(rows) else 0)
        if self._settled:
            # An evaluation does not end a training loop, unless it goes on for far longer.
            stopped = recent.end[-1] - last_end > self.covered_ns * (3 if loop.trains else 0.5)
            return find_loop(recent) if stopped else None
        if (other := find_loop(recent)) is None or other == loop:
            return None
        ends = other.ends(recent)
        goes_on = len(ends) < 3 or last_end >= recent.end[ends[-3]]
        return None if goes_on and 2 / 3 < other.period / loop.period < 3 / 2 else other

    def _turns(self, rows: Array, is_new: bool) -> Turns:
        if not len(rows):
            return Turns.none()
        recent = self._recent
        if is_new:
            if not self._by_ranges:
                period = int(np.median(np.diff(rows))) if len(rows) > 1 else int(rows[0]) + 1
                self._done = max(int(rows[0]) + 1 - period, 0)
            self.count, self.covered_ns = 0, 0
            earlier = recent.end[: self._done]
            self._last_end = int(earlier.max() if self._done else recent.start[: rows[0] + 1].min())
        part = recent.part(slice(self._done, rows[-1] + 1))
        ends = np.maximum.accumulate(np.append(self._last_end, part.end))
        gpu_ns, kernels = (np.append(0, np.cumsum(column)) for column in (part.gpu_ns, part.kernels))
        edges = np.append(0, rows + 1 - self._done)
        if is_new or len(rows) > 2 * _FIRST_STEPS:
            self._usual = (*(float(np.median(np.diff(one))) for one in (edges, gpu_ns[edges], ends[edges])),)  # type: ignore[assignment]
        splits = self._other_phases(edges, gpu_ns, ends)
        edges = np.union1d(edges, splits)
        is_step = ~np.isin(edges[1:], splits)
        times = ends[edges]
        turns = Turns(times[:-1], times[1:], np.diff(kernels[edges]), np.diff(gpu_ns[edges]), is_step, edges[1:])
        if is_new:
            loads = np.add.reduceat(part.has(Mark.LOADS_MODULE), edges[:-1]) > 0
            turns = turns._replace(
                warm_up=_warm_up(np.diff(times), loads | ~is_step | (np.diff(edges) < self._usual[0] / 2))
            )
        self._done, self._last_end = int(rows[-1]) + 1, int(times[-1])
        return self._counted(turns.inside(*self._span) if self._span else turns)._replace(is_new=is_new)

    def _counted(self, turns: Turns) -> Turns:
        """Numbers the turns, and adds them to the totals."""
        number = self.count + np.cumsum(turns.is_step) - turns.is_step
        self.count += int(turns.is_step.sum())
        self.covered_ns += int((turns.end - turns.start).sum())
        return turns._replace(number=number)

    def _other_phases(self, edges: Array, gpu_ns: Array, ends: Array) -> Array:
        """Returns where another phase ends and a step begins. A step that only compiled first has little more work."""
        launches, usual_gpu_ns, usual_ns = self._usual
        long = np.flatnonzero(np.diff(edges) >= max(1.5 * launches, launches + 2))
        since, until = edges[long], edges[long + 1] - round(launches)
        more_ns = gpu_ns[until] - gpu_ns[since]
        works = (more_ns >= 0.5 * usual_gpu_ns) & (
            more_ns * usual_ns >= 0.1 * usual_gpu_ns * (ends[until] - ends[since])
        )
        splits: Array = until[works]
        return splits[:0] if self._by_ranges else splits


def _warm_up(durations: Array, unusual: Array) -> int:
    """Returns how many turns belong to start-up: the first few if they are unusual, and any slow ones that follow."""
    if len(durations) < 2:
        return 0
    first = min(_FIRST_STEPS, len(durations) // 2)
    slow = durations > 1.5 * np.percentile(durations[first:], 90)
    count = int(np.flatnonzero(np.append(True, (slow | unusual)[:first]))[-1])
    while count < len(durations) // 4 and slow[count]:
        count += 1
    return count
