"""A process's work as a sequence of launches, in which the same launch has the same symbol in every step."""

import re
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from streamprof.analysis.backlog import Columns
from streamprof.analysis.places import NOWHERE
from streamprof.analysis.work_keys import WorkKey, WorkKeys
from streamprof.model.columns import Array

_OPTIMIZER_KERNEL = re.compile(r"multi_tensor_apply|adam|_sgd|lamb_|optimizer", re.IGNORECASE)


class Mark(IntFlag):
    """What is known of a launch, beyond its symbol."""

    OPTIMIZER = 1
    UPLOAD = 2
    GRAPH = 4
    IN_MODULE = 8
    """It was launched during a module's forward or backward pass."""
    HAS_STACK = 16
    THEN_WAITS = 32
    """The host waited for the GPU before the next launch."""
    LOADS_MODULE = 64
    """A module was loaded since the launch before."""
    DOWNLOAD = 128


class Launches(NamedTuple):
    """Kernels, graphs and uploads, in the order of their launches. A graph counts once."""

    symbol: Array
    marks: Array
    launch: Array
    start: Array
    end: Array
    """The latest end of the work of this launch."""
    gpu_ns: Array
    kernels: Array

    @staticmethod
    def none() -> "Launches":
        dtypes = np.int32, np.uint8, np.int64, np.int64, np.int64, np.int64, np.int32
        return Launches(*(np.zeros(0, dtype) for dtype in dtypes))

    @property
    def size(self) -> int:
        return len(self.symbol)

    def part(self, rows: slice) -> "Launches":
        return Launches(*(column[rows] for column in self))

    def around(self, since: int, until: int) -> "Launches":
        """Returns those in a span, and one more on each side, which shows whether the span cuts a step there."""
        inside = np.flatnonzero((self.start >= since) & (self.end <= until))
        return self.part(slice(max(inside[0] - 1, 0), inside[-1] + 2) if len(inside) else slice(0))

    def has(self, mark: Mark) -> Array:
        mask: Array = self.marks & np.uint8(mark) != 0
        return mask

    def mark_before(self, times: Array, mark: Mark, shift: int = 0) -> None:
        """Marks the last launch before each time, or the one `shift` places after that."""
        rows = np.searchsorted(self.launch, times, "right") - 1 + shift
        self.marks[rows[(rows >= 0) & (rows < self.size)]] |= np.uint8(mark)

    def followed_by(self, later: "Launches") -> "Launches":
        """The nodes of one graph may lie on both sides."""
        joined = Launches(*(np.concatenate(pair) for pair in zip(self, later, strict=True)))
        if self.size and later.size and later.launch[0] <= self.launch[-1]:
            np.maximum.accumulate(joined.launch, out=joined.launch)
            if later.launch[0] == self.launch[-1]:
                return _merged(joined, np.delete(np.arange(joined.size), self.size))
        return joined


def _merged(rows: Launches, firsts: Array) -> Launches:
    """Makes one launch of each run of rows. Its symbol is the least of theirs, which does not depend on their order."""
    if len(firsts) == rows.size:
        return rows
    ways = np.minimum, np.bitwise_or, np.minimum, np.minimum, np.maximum, np.add, np.add
    return Launches(*(way.reduceat(column, firsts, dtype=column.dtype) for way, column in zip(ways, rows, strict=True)))


class Symbols:
    """Gives each key of work its symbol. Memsets, other copies and a compiler's own launches have none."""

    def __init__(self, keys: WorkKeys) -> None:
        self._keys = keys
        self._codes: dict[tuple[object, ...], int] = {}
        self._table = np.zeros((3, 0), np.int32)

    def launches(self, work: Columns) -> tuple[Launches, Array]:
        """Returns the launches of one process's work, and the times at which it asked for downloads."""
        if new := self._keys.all[self._table.shape[1] :]:
            self._table = np.hstack([self._table, np.array(list(map(self._describe, new)), np.int32).T])
        symbol = self._table[:2].take(work["key"] + work["in_graph"] * self._table.shape[1])
        marks = self._table[2].astype(np.uint8).take(work["key"])
        launch = work["launch"] if work["launch"].all() else np.where(work["launch"] > 0, work["launch"], work["start"])
        downloads = launch[marks == Mark.DOWNLOAD]
        rows = np.flatnonzero(symbol >= 0)
        if not len(rows):
            return Launches.none(), downloads
        if (np.diff(launch[rows]) < 0).any():
            rows = rows[np.argsort(launch[rows], kind="stable")]
        start, end = work["start"][rows], work["end"][rows]
        each = Launches(symbol[rows], marks[rows], launch[rows], start, end, end - start, np.ones(len(rows), np.int32))
        firsts = np.flatnonzero(np.diff(each.launch, prepend=-1))
        merged = _merged(each, firsts)
        # A graph is not the kernel that it starts with, and an optimizer or an upload inside it marks nothing.
        is_graph = work["in_graph"][rows[firsts]] | (merged.kernels > 1)
        marks = np.where(is_graph, merged.marks & np.uint8(Mark.HAS_STACK) | np.uint8(Mark.GRAPH), merged.marks)
        return merged._replace(symbol=merged.symbol * 2 + is_graph, marks=marks), downloads

    def _describe(self, key: WorkKey) -> tuple[int, int, int]:
        """Returns its symbol, its symbol as a graph's node, and its marks."""
        place = self._keys.places.all[key.place]
        if (key.kind in ("memcpy", "memset") and key.direction != "HtoD") or place.in_compiler:
            return -1, -1, Mark.DOWNLOAD * (key.direction == "DtoH")
        marks = Mark.UPLOAD * (key.direction == "HtoD") | Mark.HAS_STACK * (key.place != NOWHERE)
        marks |= Mark.IN_MODULE * (key.stage in ("forward", "backward"))
        identity: tuple[object, ...] = key.name, key.place, key.stage
        if key.stage == "optimizer":
            marks, identity = marks | Mark.OPTIMIZER, (place.site,)
        elif not key.stage and _OPTIMIZER_KERNEL.search(key.name):
            marks |= Mark.OPTIMIZER
        # A node's stack changes when its graph is updated, as JAX does after the first launch. Its line stays.
        as_node = key.name, place.site, key.stage
        return self._code(identity), self._code(as_node), marks

    def _code(self, identity: tuple[object, ...]) -> int:
        return self._codes.setdefault(identity, len(self._codes))
