"""The sums that remain of calls once they have been matched."""

from collections import Counter, defaultdict
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from streamprof.analysis.collectives.calls import REST, Calls, groups_of
from streamprof.analysis.collectives.members import Member
from streamprof.analysis.collectives.waiting import Split
from streamprof.analysis.intervals import union
from streamprof.model.columns import Array, sums

# Start-up is at most this many calls, and a quarter of all. It is at least the first few, if there are enough others.
MAX_START_UP, _MIN_START_UP = 32, 3
_MAIN_SHARE = 0.9


class Lateness:
    """How often a rank was late, by the power of two of how late."""

    def __init__(self) -> None:
        self.total_ns = 0
        self._table = np.zeros((2, 64), np.int64)

    def plus(self, late: Array, matched: Array) -> "Lateness":
        other, measured = copy(self), late[matched & (late > 0)]
        other.total_ns += int(late.sum())
        if len(measured):
            powers = np.log2(measured).astype(np.intp)
            other._table = self._table + np.array([np.bincount(powers, minlength=64), sums(powers, measured, 64)])
        return other

    def main(self) -> tuple[int, int]:
        """Returns the number and the mean of the longest delays that hold most of the time. The rest are noise."""
        counts, totals = np.cumsum(self._table[:, ::-1], axis=1)
        last = np.searchsorted(totals, _MAIN_SHARE * totals[-1])
        return int(counts[last]), int(totals[last] // max(counts[last], 1))


@dataclass
class MemberTotals:
    steady_from: int
    """When its last call of start-up ended, or 0."""
    count: int = 0
    waiting_ns: int = 0
    lateness: Lateness = field(default_factory=Lateness)
    # The rest leave out start-up.
    first_ns: int = 2**63 - 1
    last_ns: int = 0
    steady: Counter[str] = field(default_factory=Counter)
    steady_lateness: Lateness = field(default_factory=Lateness)


class Totals:
    def __init__(self, *, has_start_up: bool) -> None:
        self.members: dict[int, MemberTotals] = {}
        self.operations: defaultdict[int, Array] = defaultdict(lambda: np.zeros(4, np.int64))
        """For each operation: its calls, those that were matched, their time, and their waiting."""
        self._has_start_up = has_start_up

    def plus(self, calls: Calls, matches: Array, split: Split, members: list[Member]) -> "Totals":
        """Returns these totals with some more calls. This object does not change."""
        other = copy(self)
        other.members, other.operations = self.members.copy(), self.operations.copy()
        shares = calls.total / np.maximum(calls.duration, 1)
        waiting, late = (np.rint(times * shares).astype(np.int64) for times in (split.waiting, split.late))
        used, codes = np.unique(calls.operation, return_inverse=True)
        table = np.array([sums(codes, own, len(used)) for own in (calls.calls, split.matched, calls.total, waiting)])
        for operation, row in zip(used.tolist(), table.T, strict=True):
            other.operations[operation] = other.operations[operation] + row

        by_member = dict(groups_of(calls.member, calls.end))
        in_start_up = np.zeros(calls.rows, bool)
        for index, rows in by_member.items():
            if index not in other.members:
                other.members[index] = MemberTotals(_end_of_start_up(calls, rows) if self._has_start_up else 0)
            in_start_up[matches[rows[calls.end[rows] <= other.members[index].steady_from]]] = True
        is_steady = ~in_start_up[matches]

        for index, rows in by_member.items():
            own = other.members[index] = copy(other.members[index])
            own.count += int(calls.calls[rows].sum())
            own.waiting_ns += int(waiting[rows].sum())
            own.lateness = own.lateness.plus(late[rows], split.matched[rows])
            if len(rows := rows[is_steady[rows]]):
                some, known = calls.take(rows), split.known[rows]
                own.first_ns = min(own.first_ns, int((some.start - split.late[rows]).min()))
                own.last_ns = max(own.last_ns, int(some.end[-1]))
                own.steady_lateness = own.steady_lateness.plus(late[rows], split.matched[rows])
                own.steady = own.steady + _exposure(members[index], some, split.waiting[rows], known)
                own.steady.update(count=int(some.calls.sum()), matched=int(split.matched[rows].sum()))
        return other


def _end_of_start_up(calls: Calls, rows: Array) -> int:
    """Start-up lasts until a rank stops making calls of new operations and sizes. Its ranks arrive far apart."""
    rows = rows[calls.sequence[rows] != REST]
    if len(rows) < 2:
        return 0
    _, firsts = np.unique(calls.operation[rows[: min(len(rows) // 4, MAX_START_UP)]], return_index=True)
    return int(calls.end[rows[max(firsts.max(initial=0), min(len(rows) // 8, _MIN_START_UP) - 1)]])


def _exposure(member: Member, calls: Calls, waiting: Array, known: Array) -> Counter[str]:
    """Returns a member's time in transfer, and its time in transfer and in waiting with no compute beside it."""
    starts, is_rest = calls.start, calls.sequence == REST

    def exposed(lengths: Array) -> int:
        # Where only the amount of compute beside a call is known, it is taken to be at the start, as is usual.
        since, until = starts + calls.overlap.clip(0), starts + lengths
        is_long = until > since
        total = int((until - since)[is_long & is_rest].sum())
        for rows, is_recent in (
            (is_long & ~is_rest & (calls.overlap >= 0), False),
            (is_long & (calls.overlap < 0), True),
        ):
            if rows.any():
                firsts, lasts = union(since[rows], until[rows])
                total += int((lasts - firsts).sum()) - (int(member.computing(firsts, lasts).sum()) if is_recent else 0)
        return total

    # Where other calls show how much of the time is waiting, one that cannot be split is not taken for transfer.
    counted = known if known.any() else ~known
    exposed_waiting = exposed(waiting)
    transfer = calls.total * (1 - waiting / np.maximum(calls.duration, 1))
    return Counter(
        transfer_ns=round(transfer[counted].sum()),
        exposed_transfer_ns=exposed(calls.duration * counted) - exposed_waiting,
        exposed_waiting_ns=exposed_waiting,
    )
