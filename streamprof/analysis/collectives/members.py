"""The members of a job. Each is one process's use of one GPU, so ranks that share a GPU are told apart."""

import numpy as np

from streamprof.analysis.intervals import IntervalSet
from streamprof.analysis.summaries import Summaries
from streamprof.model.columns import Array
from streamprof.model.events import Process, RankSummary, Summary

MAX_MEMBERS = 16_384
_MAX_INTERVALS = 250_000
MAX_COMPUTE_INTERVALS = 750_000
_MAX_THREADS = 64
# Small parts wait to be merged, since the cost of that depends mostly on how often it is done.
_MERGE_AT_ROWS, _MERGE_AT_PARTS = 16_384, 64


class _Intervals:
    """An `IntervalSet` that is brought up to date when it is asked for."""

    def __init__(self, limit: int = _MAX_INTERVALS) -> None:
        self._merged = IntervalSet(limit)
        self._parts: list[tuple[Array, Array]] = []
        self._rows = 0

    def add(self, starts: Array, ends: Array) -> None:
        self._parts.append((starts, ends))
        self._rows += len(starts)
        if self._rows >= _MERGE_AT_ROWS or len(self._parts) >= _MERGE_AT_PARTS:
            self.merged()

    def merged(self) -> IntervalSet:
        if self._parts:
            self._merged.add(*map(np.concatenate, zip(*self._parts, strict=True)))
            self._parts, self._rows = [], 0
        return self._merged


class Member:
    def __init__(self, index: int, pid: int, gpu: str) -> None:
        self.index, self.pid, self.gpu = index, pid, gpu
        self.busy, self.compute, self.comm = _Intervals(), _Intervals(MAX_COMPUTE_INTERVALS), _Intervals()
        self.new_kernels = self.overlaps_due_ns = 0
        """How many kernels it has had since its calls' overlaps were last stored, and how far it had got by then."""
        self.summaries: Summaries | None = None
        """Once it has any, these take the place of its own events, which only some ranks send."""
        self.place = (-1, -1)
        """The size of its largest communicator, and its rank in that."""

    def add_summary(self, summary: RankSummary) -> None:
        self.summaries = self.summaries or Summaries()
        times = {name: getattr(summary, name) for name in ("start_ns", "end_ns", "busy_ns", "compute_ns", "comm_ns")}
        self.summaries.add(Summary(**times))
        self.place = max(self.place, (MAX_MEMBERS, summary.rank)) if summary.rank >= 0 else self.place

    def unions(self) -> list[IntervalSet]:
        return [own.merged() for own in (self.busy, self.compute, self.comm)]

    def span(self) -> tuple[int, int]:
        """Returns the first start and the last end of its work."""
        busy = self.summaries or self.busy.merged()
        return busy.first or 0, busy.last or 0

    def totals(self) -> tuple[int, ...]:
        """Returns its busy, compute and communication times."""
        if self.summaries:
            return self.summaries.totals[:3]
        return tuple(own.total for own in self.unions())

    def covered(self, edges: Array) -> list[Array]:
        """Returns each of `totals` between adjacent edges."""
        if self.summaries:
            return self.summaries.covered(edges)[:3]
        return [own.covered(edges) for own in self.unions()]

    def computing(self, starts: Array, ends: Array) -> Array:
        """Returns how long its own kernels computed during each of some intervals, which must be recent."""
        if not len(starts):
            return np.zeros(len(starts), np.int64)
        edges, places = np.unique(np.concatenate([starts, ends]), return_inverse=True)
        before = np.append(0, np.cumsum(self.compute.merged().covered(edges)))[places]
        during: Array = before[len(starts) :] - before[: len(starts)]
        return during


class Members:
    """A process is followed if it is one of several ranks, or else from its first communication."""

    def __init__(self) -> None:
        self.all: list[Member] = []
        self.processes: dict[int, Process] = {}
        self.threads: dict[int, set[int]] = {}
        """For each pid that is followed, its main thread and those that have launched work."""
        self._by_pid: dict[int, list[Member]] = {}
        self._pauses: dict[int, _Intervals] = {}

    def add_process(self, process: Process) -> None:
        if process.pid in self.processes or len(self.processes) < MAX_MEMBERS:
            self.processes[process.pid] = process
            if process.rank >= 0 and process.world_size != 1:
                self.follow(process.pid)

    def follow(self, pid: int) -> None:
        if pid not in self.threads and len(self.threads) < MAX_MEMBERS:
            self.threads[pid] = {pid}

    def add_threads(self, pid: int, tids: Array) -> None:
        if len(known := self.threads[pid]) < _MAX_THREADS:
            known.update(tids[np.diff(tids, prepend=-2) != 0].tolist())

    def get(self, pid: int, gpu: str) -> Member | None:
        """Returns the member, which is added if it is new. An empty `gpu` stands for whichever the process uses."""
        if pid not in self.threads:
            return None
        own = self._by_pid.setdefault(pid, [])
        for member in own:
            if gpu in ("", member.gpu) or not member.gpu:
                member.gpu = member.gpu or gpu
                return member
        if len(self.all) >= MAX_MEMBERS:
            return None
        own.append(Member(len(self.all), pid, gpu))
        self.all.append(own[-1])
        return own[-1]

    def same_as(self, other: Member) -> Member:
        """Returns its member for one of another analysis, and adds it if it is new."""
        self.follow(other.pid)
        return self.get(other.pid, other.gpu) or Member(-1, other.pid, other.gpu)

    def reduce_after(self, earlier: "Members") -> None:
        """Keeps only the time that its work adds to that of work which started earlier."""
        for member in self.all:
            for own, other in zip(member.unions(), earlier.same_as(member).unions(), strict=True):
                own.reduce_after(other)

    def update(self, later: "Members") -> None:
        """Adds work that has been reduced after this."""
        for added in later.all:
            member = self.same_as(added)
            member.place = max(member.place, added.place, key=lambda place: place[0])
            self.threads.get(member.pid, set()).update(later.threads[member.pid])
            for own, other in zip(member.unions(), added.unions(), strict=True):
                own.update(other)

    def add_pause(self, pid: int, start: int, end: int) -> None:
        if pid in self.threads:
            self._pauses.setdefault(pid, _Intervals()).add(np.array([start]), np.array([end]))

    def paused_ns(self, pid: int, start: int, end: int) -> int:
        """Returns how long a process was not traced for, within a span."""
        return int(self._pauses[pid].merged().covered(np.array([start, end]))[0]) if pid in self._pauses else 0

    def is_summarised(self, pid: int) -> bool:
        return any(member.summaries for member in self._by_pid.get(pid, ()))

    def rank_of(self, member: Member) -> int:
        """Returns its launcher's rank. Without one, or if its process holds several, it is its communicator's."""
        process = self.processes.get(member.pid)
        holds_several = sum(other.place[1] >= 0 for other in self._by_pid[member.pid]) > 1
        return process.rank if process and process.rank >= 0 and not holds_several else member.place[1]

    def by_rank(self) -> dict[int, Member]:
        """Returns the member that stands for each rank: the one that communicates most, or else works most."""
        ranked = ((self.rank_of(member), member) for member in sorted(self.all, key=lambda one: one.totals()[::-1]))
        return dict(sorted({rank: member for rank, member in ranked if rank >= 0}.items()))
