"""Idle and busy time, cut into pieces that each have one explanation."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamprof.analysis.copying import ShallowContainers
from streamprof.model.columns import Array, distinct_rows, sums


class Activity(IntEnum):
    """What a piece of idle time was spent on."""

    BETWEEN_CALLS = 0
    SYNC = 1
    ALLOCATE = 2
    FREE = 3
    COPY = 4
    OTHER_CALL = 5
    QUEUED = 6
    UNKNOWN = 7

    @property
    def reason(self) -> str:
        """Its name in reports. Between calls, the samples give a better one."""
        names = {self.BETWEEN_CALLS: "host", self.SYNC: "sync", self.QUEUED: "queued", self.UNKNOWN: "unknown"}
        return names.get(self, "cuda_call")


class Stall(NamedTuple):
    """What surrounds a long gap. Gaps are grouped by this, since that needs no stacks."""

    next_work: int = -1
    """The key of the work that ends it."""
    label: int = 0
    """The range or the call that the host spent most of it in."""
    loads_module: bool = False
    """Whether a module was loaded during it, as one is after code is compiled."""
    before_graph: bool = False


SHORT = 0
"""The stall of the gaps that are not long."""
_MAX_STALLS = 5_000


class Stalls(ShallowContainers):
    """Numbers the stalls. Past its limit, new ones are told apart only by whether they load a module."""

    def __init__(self) -> None:
        self.all = [Stall()]
        self._codes: dict[Stall, int] = {}

    def of(self, next_work: Array, labels: Array, loads_module: Array, before_graph: Array) -> Array:
        codes, rows = distinct_rows([next_work, labels, loads_module.astype(np.int8), before_graph.astype(np.int8)])
        stalls = (Stall(work, label, bool(loads), bool(graph)) for work, label, loads, graph in rows)
        return np.array(list(map(self._code, stalls)), np.int32)[codes]

    def _code(self, stall: Stall) -> int:
        if len(self.all) >= _MAX_STALLS and stall not in self._codes:
            stall = Stall(loads_module=stall.loads_module)
        if (code := self._codes.setdefault(stall, len(self.all))) == len(self.all):
            self.all.append(stall)
        return code


class Hits(NamedTuple):
    """The host samples that were taken during some pieces."""

    piece: Array
    place: Array
    weight: Array


NO_HITS = Hits(*[np.zeros(0, np.int64)] * 3)


class IdlePieces(NamedTuple):
    """Pieces of idle time, in order. Between calls, `place` is that of the launch that ends the gap."""

    start: Array
    end: Array
    activity: Array
    place: Array
    stall: Array
    tracing_ns: Array
    """How much of each is estimated to be tracing's own cost."""
    hits: Hits = NO_HITS

    def within(self, since: int, until: int) -> "IdlePieces":
        rows, start, end = cut_to(self.start, self.end, since, until)
        inside = (self.hits.piece >= rows.start) & (self.hits.piece < rows.stop)
        hits = Hits(self.hits.piece[inside] - rows.start, self.hits.place[inside], self.hits.weight[inside])
        tracing_ns = np.minimum(self.tracing_ns[rows], end - start)
        return IdlePieces(start, end, self.activity[rows], self.place[rows], self.stall[rows], tracing_ns, hits)


class BusyPieces(NamedTuple):
    """The time that each piece of work adds to a GPU's busy time, in order. Work inside other work adds none."""

    start: Array
    end: Array
    key: Array
    duration_ns: Array
    """The whole of the work's own time."""
    in_graph: Array

    def within(self, since: int, until: int) -> "BusyPieces":
        rows, start, end = cut_to(self.start, self.end, since, until)
        return BusyPieces(start, end, self.key[rows], self.duration_ns[rows], self.in_graph[rows])


def cut_to(starts: Array, ends: Array, since: int, until: int) -> tuple[slice, Array, Array]:
    """Returns which of some disjoint intervals, which are in order, lie in a span, and their parts inside it."""
    last = int(np.searchsorted(starts, until))
    rows = slice(min(int(np.searchsorted(ends, since, "right")), last), last)
    starts, ends = starts[rows], ends[rows]
    if len(starts) and (starts[0] < since or ends[-1] > until):
        return rows, starts.clip(since, until), ends.clip(since, until)
    return rows, starts, ends


def split_at(edges: Array, starts: Array, ends: Array) -> tuple[Array | slice, Array, Array]:
    """Cuts disjoint intervals, which are in order, at ascending edges.

    Returns each part's row, the number of edges before it, and its length.
    """
    firsts = np.searchsorted(starts, edges)
    bins = np.repeat(np.arange(len(edges) + 1), np.diff(firsts, prepend=0, append=len(starts)))
    cut = np.flatnonzero(np.append(ends, 0)[firsts - 1] > edges)
    if not len(cut):
        return slice(None), bins, ends - starts
    limits, rows = np.append(edges, np.iinfo(np.int64).max), firsts[cut] - 1
    lengths = np.minimum(ends, limits[bins]) - starts, np.minimum(ends[rows], limits[cut + 1]) - edges[cut]
    return np.append(np.arange(len(starts)), rows), np.append(bins, cut + 1), np.concatenate(lengths)


def sums_by_row(lengths: Array, *keys: Array) -> dict[tuple[int, ...], int]:
    """Adds up the lengths for each distinct row of the keys."""
    if not len(lengths):
        return {}
    codes, rows = distinct_rows(keys)
    return dict(zip(rows, sums(codes, lengths, len(rows)).tolist(), strict=True))
