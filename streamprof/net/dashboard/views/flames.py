"""The flame graph of GPU time or of idle time, with only the bars that are wide enough to see."""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Literal

import anyio
from msgspec import Struct

from streamprof.analysis.names import matcher, short_name, short_site
from streamprof.model.events import Frame
from streamprof.model.stacks import REASONS
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.flame_cache import Graph, Measure
from streamprof.net.dashboard.flame_tree import Node, Search
from streamprof.net.dashboard.frames import OwnerName, owner_name, place_of, shortened
from streamprof.net.dashboard.questions import Span, Width

_MIN_BAR_PIXELS = 3
_MAX_BARS = 2500


class Bar(Struct):
    id: int
    """It names the same stack in every answer with the same folding. A merged bar has its parent's."""
    sort: OwnerName | Literal["root", "leaf", "merged"]
    """A leaf is GPU work or an idle reason. A merged bar stands for the `hidden` bars that are too narrow to see."""
    name: str
    place: str
    """A frame's "file:line"."""
    short: str
    """`place` without its folders."""
    depth: int
    offset_ns: int
    """Its distance from the left edge of the bar that is zoomed into."""
    total_ns: int
    hidden: int
    """For a framework frame, how many others are folded into it."""
    matches: bool


class FlameGraph(Struct):
    bars: list[Bar]
    """Each is followed by those under it. The first ones are the path from the root to the bar that is zoomed into."""
    zoom_depth: int
    """The depth of that bar. It is 0 if the question's `zoom` is not in the graph."""
    whole_ns: int
    """All the GPU time or idle time. The root has the part of it that has a stack."""
    matching_ns: int | None
    """The time in the whole graph under frames that match the search, if there is one."""


class FlamesQuestion(Question, tag="flames", frozen=True):
    answered_at_close = True

    width: Width
    of: Measure = "gpu"
    span: Span | None = None
    """The selection. By default it is the whole run."""
    fold: bool = True
    """Whether each run of framework frames is one bar."""
    zoom: int = 0
    """The id of the bar that takes the whole width."""
    search: str = ""

    async def answer(self, client: Client) -> FlameGraph:
        graph = await client.flames.graph(self.span and client.feed.absolute(self.span), self.of)
        return await anyio.to_thread.run_sync(self.draw, graph, limiter=client.feed.quick)

    def draw(self, graph: Graph) -> FlameGraph:
        root, search = graph.tree.root(fold=self.fold), self._search(graph)
        top = root.find(self.zoom) or root
        shown, ancestors = _widest(top, top.total_ns * _MIN_BAR_PIXELS / self.width), top.path()[:-1]

        def bars_from_top() -> Iterator[Bar]:
            waiting: list[tuple[Node, int, int] | Bar] = [(top, len(ancestors), 0)]
            while waiting:
                if isinstance(item := waiting.pop(), Bar):
                    yield item
                    continue
                node, depth, offset_ns = item
                yield self._bar(node, depth, offset_ns, search)
                under: list[tuple[Node, int, int] | Bar] = []
                for child in filter(shown.__contains__, node.children):
                    under.append((child, depth + 1, offset_ns))
                    offset_ns += child.total_ns
                if narrow := [child for child in node.children if child not in shown]:
                    matches = search is None or any(map(search.matches_within, narrow))
                    total_ns = sum(child.total_ns for child in narrow)
                    under.append(
                        Bar(node.id, "merged", "", "", "", depth + 1, offset_ns, total_ns, len(narrow), matches)
                    )
                waiting += reversed(under)

        bars = [self._bar(node, depth, 0, search) for depth, node in enumerate(ancestors)]
        matching_ns = search.total_ns() if search else None
        return FlameGraph([*bars, *bars_from_top()], len(ancestors), graph.whole_ns, matching_ns)

    def _search(self, graph: Graph) -> Search | None:
        has_text = matcher(self.search)

        def test(frame: Frame) -> bool:
            if frame.file:
                return has_text(f"{place_of(frame)} in {frame.function}")
            return has_text(frame.function) or has_text(self._leaf_name(frame))

        return Search(graph.tree, test) if self.search.strip() else None

    def _leaf_name(self, leaf: Frame) -> str:
        return short_name(leaf.function) if self.of == "gpu" else REASONS.get(leaf.function, leaf.function)

    def _bar(self, node: Node, depth: int, offset_ns: int, search: Search | None) -> Bar:
        frame, place = node.frame, place_of(node.frame) if node.frame.file else ""
        return Bar(
            id=node.id,
            sort=owner_name(frame) if place else "leaf" if node.parent else "root",
            name=shortened(frame.function if place else self._leaf_name(frame)),
            place=shortened(place),
            short=shortened(short_site(place)),
            depth=depth,
            offset_ns=offset_ns,
            total_ns=node.total_ns,
            hidden=node.folded_frames,
            matches=search is None or search.matches(node),
        )


def _widest(top: Node, min_total_ns: float) -> set[Node]:
    """Returns the nodes to draw: the widest, up to a limit. Each may need a merged bar under it too."""
    order = count()
    shown: set[Node] = set()
    candidates = [(0, next(order), top)]
    while candidates and len(shown) < _MAX_BARS:
        shown.add(node := heapq.heappop(candidates)[2])
        for child in node.children:
            if child.total_ns < min_total_ns:
                break
            heapq.heappush(candidates, (-child.total_ns, next(order), child))
    return shown
