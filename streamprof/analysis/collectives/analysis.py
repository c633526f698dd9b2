"""Matches collectives across ranks, in bounded memory."""

import numpy as np
from msgspec.structs import replace

from streamprof.analysis.collectives.calls import Calls, groups_of
from streamprof.analysis.collectives.hangs import HangWatch
from streamprof.analysis.collectives.intake import Intake
from streamprof.analysis.collectives.libraries import bus_factor
from streamprof.analysis.collectives.matching import match
from streamprof.analysis.collectives.members import Member
from streamprof.analysis.collectives.results import CollectiveResults, CollectiveRow, RankRow, SteadyRank
from streamprof.analysis.collectives.stragglers import find_stragglers
from streamprof.analysis.collectives.totals import MemberTotals, Totals
from streamprof.analysis.collectives.waiting import split
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import Event

# Calls wait for those of other ranks until there are this many. The older half are then reduced to totals.
MIN_HELD_CALLS = 131_072
_HELD_CALLS_PER_MEMBER = 320


class CollectiveAnalysis:
    def __init__(self, span: tuple[int, int] | None, *, brief: bool) -> None:
        """With `brief` it does nothing. Hangs and start-up belong to a whole run, and not to a span."""
        self._span, self._brief = span, brief
        self._intake = Intake(span)
        self.members = self._intake.members
        self._hangs = HangWatch()
        self._totals = Totals(has_start_up=span is None)
        self._results: CollectiveResults | None = None

    def add(self, batch: Batch[Event]) -> None:
        """Takes every batch."""
        if self._brief:
            return
        if self._span is None:
            self._hangs.add(batch)
        if self._intake.add(batch):
            self._changed()

    def update(self, later: Intake) -> None:
        self._intake.update(later)
        self._changed()

    def results(self) -> CollectiveResults:
        if not self.members.all:
            return CollectiveResults([], [], self._hangs.hangs())
        if self._results is None:
            calls, matches = self._matched()
            totals = self._with(calls, matches)
            steady = [
                self._steady(self.members.all[index], own) for index, own in totals.members.items() if own.last_ns
            ]
            self._results = CollectiveResults(
                self._rank_rows(totals),
                self._collective_rows(totals),
                [],
                steady,
                find_stragglers(steady, self._intake.lines),
                self._clock_offsets(calls, matches),
            )
        return replace(self._results, hangs=self._hangs.hangs())

    def _changed(self) -> None:
        self._results = None
        if self._intake.rows > max(MIN_HELD_CALLS, _HELD_CALLS_PER_MEMBER * len(self.members.all)):
            self._fold_calls()
        if self._intake.lines.is_full:
            self._fold_lines()

    def _matched(self) -> tuple[Calls, Array]:
        calls = self._intake.calls()
        ranked = np.array([self.members.rank_of(member) >= 0 for member in self.members.all], bool)
        return calls, match(calls, self._intake.operations, ranked)

    def _with(self, calls: Calls, matches: Array) -> Totals:
        if not calls.rows:
            return self._totals
        return self._totals.plus(calls, matches, split(calls, matches, self._intake.operations), self.members.all)

    def _fold_calls(self) -> None:
        calls, matches = self._matched()
        # Leaving out the kernels that have events of their own may have made room.
        if calls.rows > MIN_HELD_CALLS * 3 // 4:
            is_old = np.zeros(calls.rows, bool)
            is_old[matches[: calls.rows // 2]] = True
            is_old = is_old[matches]
            self._totals = self._with(calls.take(is_old), (np.cumsum(is_old) - 1)[matches[is_old]])
            self._intake.keep(calls.take(~is_old))

    def _fold_lines(self) -> None:
        members = self._with(*self._matched()).members
        spans = {self.members.all[index].pid: (own.steady_from, 2**62) for index, own in members.items()}
        self._intake.lines.fold(spans)

    def _steady(self, member: Member, own: MemberTotals) -> SteadyRank:
        start = own.steady_from or min(member.span()[0] or own.first_ns, own.first_ns)
        busy, compute, _ = (int(times[0]) for times in member.covered(np.array([start, own.last_ns])))
        late_count, mean_late_ns = own.steady_lateness.main()
        sums = ("count", "matched", "transfer_ns", "exposed_transfer_ns", "exposed_waiting_ns")
        return SteadyRank(
            rank=self.members.rank_of(member),
            pid=member.pid,
            gpu=member.gpu,
            start_ns=start,
            end_ns=own.last_ns,
            traced_ns=own.last_ns - start - self.members.paused_ns(member.pid, start, own.last_ns),
            busy_ns=busy,
            compute_ns=compute,
            late_count=late_count,
            late_ns=own.steady_lateness.total_ns,
            mean_late_ns=mean_late_ns,
            **{name: own.steady[name] for name in sums},
        )

    def _rank_rows(self, totals: Totals) -> list[RankRow]:
        rows = []
        for rank, member in self.members.by_rank().items():
            own, process = totals.members.get(member.index) or MemberTotals(0), self.members.processes.get(member.pid)
            busy, compute, comm = member.totals()
            rows.append(
                RankRow(
                    rank=rank,
                    pid=member.pid,
                    host=process.host if process else "",
                    gpu=member.gpu,
                    busy_ns=busy,
                    compute_ns=compute,
                    comm_ns=comm,
                    count=own.count,
                    waiting_ns=own.waiting_ns,
                    late_count=own.lateness.main()[0],
                    late_ns=own.lateness.total_ns,
                )
            )
        return rows

    def _collective_rows(self, totals: Totals) -> list[CollectiveRow]:
        rows = []
        for number, sums in totals.operations.items():
            operation, (count, matched, total_ns, waiting_ns) = self._intake.operations.all[number], sums.tolist()
            transfer_ns = total_ns - waiting_ns
            rate = operation.bytes * count * 1e9 / transfer_ns if transfer_ns > 0 else 0.0
            rows.append(
                CollectiveRow(
                    **operation._asdict(),
                    count=count,
                    matched=matched,
                    total_ns=total_ns,
                    waiting_ns=waiting_ns,
                    transfer_ns=transfer_ns,
                    algorithm_bytes_per_second=rate,
                    bus_bytes_per_second=rate * bus_factor(operation.name, operation.size),
                )
            )
        return sorted(rows, key=lambda row: (-row.total_ns, row.communicator, row.name, row.bytes))

    def _clock_offsets(self, calls: Calls, matches: Array) -> dict[int, int]:
        if not calls.rows:
            return {}
        first = calls.member == calls.member.min()
        ends = np.zeros(calls.rows, np.int64)
        ends[matches[first]] = calls.end[first]
        rows = np.flatnonzero(ends[matches])
        offsets = calls.end[rows] - ends[matches[rows]]
        by_member = groups_of(calls.member[rows], offsets)
        return {self.members.all[index].pid: int(offsets[own[len(own) // 2]]) for index, own in by_member}
