"""Finds the steps of every process."""

import re
from collections import defaultdict
from functools import partial

import numpy as np

from streamprof.analysis.backlog import Backlog, Columns, pids_of, rows_of
from streamprof.analysis.idle import activities_of
from streamprof.analysis.names import range_group
from streamprof.analysis.pieces import Activity
from streamprof.analysis.steps.launches import Symbols
from streamprof.analysis.steps.tracking import Tracker, Turns
from streamprof.model.batch import Batch
from streamprof.model.columns import distinct_rows
from streamprof.model.events import Event

_STEP_RANGE = re.compile(r"(ProfilerStep|(?:train(?:ing)?[ _])?(?:step|iter|iteration))[ _]?\d*", re.IGNORECASE)
_MAX_PROCESSES = 64
# How many launches one process may keep, and all of them together.
_MAX_LAUNCHES, _MAX_ALL_LAUNCHES = 200_000, 400_000


def step_name(name: str) -> str:
    """Returns a range's name without its number if such a range marks a step, and otherwise nothing."""
    return found[1] if (found := _STEP_RANGE.fullmatch(range_group(name))) else ""


class StepFinder:
    def __init__(self, span: tuple[int, int] | None = None) -> None:
        """Given a span, it finds the steps that are wholly inside, from the launches there."""
        self._span = span
        self.trackers: defaultdict[int, Tracker] = defaultdict(partial(Tracker, span))
        self._last_work: dict[int, int] = {}

    def add_ranges(self, ranges: Batch[Event]) -> None:
        codes, names = ranges.texts("name").map(step_name)
        if any(names):
            marks_step = np.array(list(map(bool, names)))[codes] & ranges["closed"] & (ranges.duration_ns > 0)
            for pid, code in distinct_rows([ranges["pid"][marks_step], codes[marks_step]])[1]:
                if pid in self.trackers or len(self.trackers) < _MAX_PROCESSES:
                    own = marks_step & (ranges["pid"] == pid) & (codes == code)
                    self.trackers[pid].add_ranges(names[code], ranges["start_ns"][own], ranges["end_ns"][own])

    def add(self, work: Columns, backlog: Backlog, symbols: Symbols, *, final: bool) -> dict[int, Turns]:
        """Takes the next work, and returns each process's new turns. With `final`, no more work may follow."""
        pids, calls, modules = pids_of(work), backlog.table("call"), backlog.table("module")
        syncs = rows_of(calls, activities_of(list(backlog.labels))[calls["label"]] == Activity.SYNC)
        working = [pid for (pid,) in distinct_rows([pids])[1]]
        self._make_room(working, int(work["start"].max(initial=0)))
        limit = min(_MAX_LAUNCHES, _MAX_ALL_LAUNCHES // max(len(self.trackers), 1))
        turns = {}
        for pid in [pid for pid in self.trackers if final or pid in working]:
            launches, downloads = symbols.launches(work if working == [pid] else rows_of(work, pids == pid))
            launches = launches.around(*self._span) if self._span else launches
            waits = np.append(syncs["start"][pids_of(syncs) == pid], downloads)
            loads = modules["end"][pids_of(modules) == pid]
            turns[pid] = self.trackers[pid].add(launches, waits, loads, limit=limit, final=final)
        return turns

    def _make_room(self, working: list[int], now_ns: int) -> None:
        """Starts to follow new processes. At the limit, each takes the place of one that has stopped working."""
        stopped = sorted(self.trackers.keys() - set(working), key=lambda pid: -self._last_work.get(pid, 0))
        for pid in working:
            if pid not in self.trackers and len(self.trackers) >= _MAX_PROCESSES and stopped:
                self._last_work.pop(gone := stopped.pop(), None)
                del self.trackers[gone]
            if pid in self.trackers or len(self.trackers) < _MAX_PROCESSES:
                self.trackers[pid]
                self._last_work[pid] = now_ns
