"""Where one GPU's time went, over a part of a run."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streamprof.analysis.backlog import Columns
from streamprof.analysis.copying import ShallowContainers
from streamprof.analysis.idle import Explained
from streamprof.analysis.idle_lines import IdleLines
from streamprof.analysis.key_totals import KeyTotals
from streamprof.analysis.pieces import SHORT, BusyPieces, cut_to, sums_by_row
from streamprof.model.columns import Array


class WorkTime(NamedTuple):
    """The totals of one key's work."""

    launches: int = 0
    total_ns: int = 0
    busy_ns: int = 0
    """The time that it added to the GPU's busy time."""
    chained_ns: int = 0
    """The part of that in which it was an elementwise kernel that followed another."""


class Account(ShallowContainers):
    """Everything in it adds up, so that the accounts of adjacent parts of a run can be joined."""

    def __init__(self) -> None:
        self.busy_ns = self.idle_ns = self.graph_nodes = 0
        self.work = KeyTotals(3)
        """The fields of a `WorkTime` for each key."""
        self.lines = IdleLines()
        self.gaps = Counter[int]()
        """How many gaps the host caused, by stall."""
        self.examples: dict[int, tuple[int, int]] = {}
        """A long gap of each stall, or a late one of the short gaps."""
        self.calls = Counter[tuple[int, ...]]()
        self.calls_ns = Counter[tuple[int, ...]]()
        """The number and time of the calls that wait, copy, allocate or free, by place and activity."""

    def update(self, later: "Account") -> None:
        self.busy_ns += later.busy_ns
        self.idle_ns += later.idle_ns
        self.graph_nodes += later.graph_nodes
        self.work.update(later.work)
        self.lines.update(later.lines)
        self.gaps.update(later.gaps)
        self.calls.update(later.calls)
        self.calls_ns.update(later.calls_ns)
        for stall, span in later.examples.items():
            self._offer_example(stall, span)

    def add_work(self, busy: BusyPieces, is_elementwise: Array) -> None:
        """`is_elementwise` has an entry for each key."""
        lengths, elementwise = busy.end - busy.start, is_elementwise.take(busy.key)
        self.busy_ns += int(lengths.sum())
        self.graph_nodes += int(np.count_nonzero(busy.in_graph))
        chained = elementwise & np.append(False, elementwise[:-1])
        self.work.add(busy.key, busy.duration_ns, lengths, lengths * chained)

    def add_gaps(self, gaps: Explained, since: int, until: int) -> None:
        """Adds the parts of the gaps that lie in a span."""
        rows, starts, ends = cut_to(gaps.start, gaps.end, since, until)
        if not len(starts):
            return
        self.idle_ns += int((ends - starts).sum())
        for pieces in gaps.pieces:
            self.lines.add(pieces.within(since, until))
        by_host = np.flatnonzero(gaps.host_ns[rows])
        stalls = gaps.stall[rows][by_host]
        counts = np.bincount(stalls)
        self.gaps.update({stall: int(counts[stall]) for stall in np.flatnonzero(counts).tolist()})
        short, long = by_host[stalls == SHORT], by_host[stalls != SHORT]
        long = long[np.argsort((ends - starts)[long])]
        examples = np.append(long, short[len(short) * 3 // 4 :][:1])
        for stall, row in dict(zip(gaps.stall[rows][examples].tolist(), examples.tolist(), strict=True)).items():
            self._offer_example(stall, (int(starts[row]), int(ends[row])))

    def add_calls(self, calls: Columns) -> None:
        """The columns are "place", "activity", "start" and "end"."""
        lengths = calls["end"] - calls["start"]
        self.calls.update(sums_by_row(np.ones_like(lengths), calls["place"], calls["activity"]))
        self.calls_ns.update(sums_by_row(lengths, calls["place"], calls["activity"]))

    def _offer_example(self, stall: int, span: tuple[int, int]) -> None:
        start, end = self.examples.setdefault(stall, span)
        if stall == SHORT or span[1] - span[0] > end - start:
            self.examples[stall] = span
