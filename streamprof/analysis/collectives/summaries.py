"""What a node sends in place of its ranks' collectives and host samples. Its size does not depend on their number."""

from collections import Counter

import numpy as np

from streamprof.analysis.collectives.calls import OTHER, REST, Calls, Operation, groups_of
from streamprof.analysis.collectives.intake import Intake
from streamprof.analysis.collectives.lines import GPU, Line
from streamprof.analysis.collectives.members import Member
from streamprof.analysis.collectives.totals import MAX_START_UP
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, sums
from streamprof.model.events import Event, RankSummary

MAX_CALLS = 32
MAX_OPERATIONS = 24
_MAX_HOST_LINES, _MAX_GPU_LINES = 6, 4
_MAX_SITE_LENGTH = 240
_MAX_HELD_CALLS = 1_000_000
# 2**64 over the golden ratio. Its multiples are spread evenly, and keep in step with no loop.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class RankSummaries:
    def __init__(self) -> None:
        self._intake = Intake()
        self._sent: dict[int, tuple[int, Array]] = {}
        """For each member, the end of its last summary, and its totals until then."""
        self._calls = Counter[int]()

    def add(self, batch: Batch[Event]) -> None:
        if self._intake.rows < _MAX_HELD_CALLS:
            self._intake.add(batch)

    def take(self, until: int) -> list[RankSummary]:
        """Returns a summary for each member that has finished any work since its last one."""
        if self._intake.lines.is_full:
            self._intake.lines.fold({})
        if not (members := self._intake.members.all):
            return []
        calls = self._intake.calls()
        self._intake.keep(calls.take(calls.end > until))
        calls = calls.take(calls.end <= until)
        by_member = dict(groups_of(calls.member, calls.end))
        summaries = (
            self._summary(one, calls.take(by_member.get(one.index, np.zeros(0, int))), until) for one in members
        )
        return [summary for summary in summaries if summary]

    def _summary(self, member: Member, calls: Calls, until: int) -> RankSummary | None:
        first, last = member.span()
        start, before = self._sent.get(member.index, (first, np.zeros(4, np.int64)))
        if not first or first >= until:
            return None
        # Work that came late is added to the next summary.
        paused = self._intake.members.paused_ns(member.pid, first, until)
        totals = np.append(member.covered(np.array([first, until])), paused)
        if not calls.rows and totals[0] == before[0]:
            return None
        end = max(min(last, until), start)
        self._sent[member.index] = end, totals
        busy, compute, comm, paused = (totals - before).tolist()
        overlaps = np.where(calls.overlap < 0, member.computing(calls.start, calls.end), calls.overlap)
        calls = calls._replace(overlap=overlaps, end=end - calls.end)
        operations, calls = self._with_few_operations(calls)
        # A viewer can leave start-up out of its findings only if those calls are listed.
        listed = _sampled(calls, max(MAX_START_UP - self._calls[member.index], 0))
        self._calls[member.index] += calls.rows
        return RankSummary(
            start_ns=start,
            end_ns=end,
            pid=member.pid,
            gpu=member.gpu,
            rank=self._intake.members.rank_of(member),
            busy_ns=busy,
            compute_ns=compute,
            comm_ns=comm,
            paused_ns=paused,
            operations=tuple(operations),
            calls=tuple(map(tuple, np.array(listed[2:]).T.tolist())),
            lines=_main_lines(self._intake.lines.take([member.pid], end)[member.pid]),
        )

    def _with_few_operations(self, calls: Calls) -> tuple[list[Operation], Calls]:
        """Numbers the operations afresh. If there are too many, those with the least time lose their sizes or all."""
        used, codes = np.unique(calls.operation, return_inverse=True)
        numbers, renumbered = dict[Operation, int](), np.zeros(len(used), np.int64)
        for place in np.argsort(-sums(codes, calls.total, len(used)), kind="stable").tolist():
            operation = self._intake.operations.all[used[place]]
            if len(numbers) >= MAX_OPERATIONS * 2 // 3:
                operation = operation._replace(bytes=0)
            if len(numbers) >= MAX_OPERATIONS - 1 and operation not in numbers:
                operation = OTHER
            renumbered[place] = numbers.setdefault(operation, len(numbers))
        return list(numbers), calls._replace(operation=renumbered[codes])


def _sampled(calls: Calls, first: int) -> Calls:
    """Keeps the first few calls and `MAX_CALLS` others, and sums the rest by operation.

    Each rank prefers the same sequence numbers, so their samples match. Calls without numbers are matched in order, so
    their sample is the first few.
    """
    if calls.rows <= MAX_CALLS:
        return calls
    numbered = calls.sequence >= 0
    share = round(MAX_CALLS * numbered.mean())
    preferred = np.flatnonzero(numbered)[np.argsort(calls.sequence[numbered].astype(np.uint64) * _SCATTER)]
    listed = np.zeros(calls.rows, bool)
    listed[preferred[:share]] = listed[np.flatnonzero(~numbered)[: MAX_CALLS - share]] = True
    listed[:first] = True
    rest = calls.take(~listed)
    used, codes = np.unique(rest.operation, return_inverse=True)
    overlaps = rest.overlap * (rest.total / np.maximum(rest.duration, 1))
    duration, overlap, count = (sums(codes, own, len(used)) for own in (rest.total, overlaps, rest.calls))
    totals = {"operation": used, "duration": duration, "overlap": overlap, "calls": count}
    return Calls.concat([calls.take(listed), Calls.of(len(used), member=0, origin=0, sequence=REST, end=1, **totals)])


def _main_lines(profile: Counter[Line]) -> tuple[tuple[str, str, int], ...]:
    lines = [(line.site[-_MAX_SITE_LENGTH:], line.reason, total) for line, total in profile.most_common()]
    on_host, on_gpu = ([line for line in lines if (line[1] == GPU) == wanted] for wanted in (False, True))
    return (*on_host[:_MAX_HOST_LINES], *on_gpu[:_MAX_GPU_LINES])
