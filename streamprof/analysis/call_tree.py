"""Python stacks merged into a tree, and flame graphs of the time that they account for."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from streamprof.analysis.copying import ShallowContainers
from streamprof.model.events import Frame, Stack

ROOT = 0
_MAX_NODES = 100_000


class Flame(NamedTuple):
    """One bar of a flame graph. A leaf that is not a Python frame, such as a kernel, has no file."""

    frame: Frame
    depth: int
    offset_ns: int
    """The total of the bars to its left."""
    total_ns: int


class CallTree(ShallowContainers):
    """Holds each frame once for each path to it. Once it is full, a new stack ends at its deepest known frame."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, Frame], int] = {}
        self._edges: list[tuple[int, Frame]] = [(ROOT, Frame("", 0, ""))]
        self._frames: dict[Frame, Frame] = {}

    def node(self, stack: Stack) -> int:
        """Returns the node of a stack's innermost frame."""
        node = ROOT
        for frame in stack:
            if (child := self._nodes.get((node, frame))) is None:
                if len(self._edges) >= _MAX_NODES:
                    break
                edge = node, self._frames.setdefault(frame, frame)
                child = self._nodes[edge] = len(self._edges)
                self._edges.append(edge)
            node = child
        return node

    def flames(self, times: Iterable[tuple[int, str, int]]) -> list[Flame]:
        """Lays out times, each given with its node and the name of a leaf under that.

        Each bar comes before its children, which are in order of their totals, the greatest first.
        """
        totals: defaultdict[int, int] = defaultdict(int)
        leaves: defaultdict[int, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        for node, leaf, time_ns in times:
            totals[node] += time_ns
            leaves[node][leaf] += time_ns
        children: defaultdict[int, list[int]] = defaultdict(list)
        # A node is always newer than its parent, so this order completes each total before it is passed up.
        for node in range(max(totals, default=ROOT), ROOT, -1):
            if totals.get(node):
                parent = self._edges[node][0]
                totals[parent] += totals[node]
                children[parent].append(node)

        def bars_under(node: int, depth: int, offset_ns: int) -> list[tuple[Flame, int | None]]:
            parts: list[tuple[int, Frame, int | None]] = [(totals[n], self._edges[n][1], n) for n in children[node]]
            parts += [(time_ns, Frame("", 0, leaf), None) for leaf, time_ns in leaves[node].items() if time_ns]
            bars = []
            for time_ns, frame, child in sorted(parts, key=lambda part: (-part[0], part[1].function, part[1].line)):
                bars.append((Flame(frame, depth, offset_ns, time_ns), child))
                offset_ns += time_ns
            return bars[::-1]

        flames, waiting = [], bars_under(ROOT, 0, 0)
        while waiting:
            flame, child = waiting.pop()
            flames.append(flame)
            if child is not None:
                waiting += bars_under(child, flame.depth + 1, flame.offset_ns)
        return flames
