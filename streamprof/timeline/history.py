"""An index over the store's chunks, from which any span draws at the same cost however many events it has.

The chunks are the leaves of a tree. Each branch has a downsampled view of everything under it, about a thousand marks
wide, and a query descends only as far as its pixels need. At the memory limit the oldest leaves are evicted, and later
the finer views of them, so the distant past stays visible at a lower resolution.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamprof.hub.chunks import Update
from streamprof.timeline.leaf import Leaf, enclosing, timeline_events
from streamprof.timeline.marks import Label, Marks

_BRANCHING = 4
_VIEW_WIDTH = 1024
# The share of the memory limit that downsampled views may take before the finest of evicted spans are dropped.
_VIEWS_SHARE = 0.25
# A level at which a node's own view is always fine enough.
_COARSEST_LEVEL = 62


class _Node:
    def __init__(self, content: "Leaf | Sequence[_Node]") -> None:
        self.leaf = content if isinstance(content, Leaf) else None
        self.children: tuple[_Node, ...] = () if isinstance(content, Leaf) else tuple(content)
        parts: Sequence[Leaf | _Node] = [content] if isinstance(content, Leaf) else content
        self.start: int = min(part.start for part in parts)
        self.end: int = max(part.end for part in parts)
        self.active: tuple[int, int] | None = enclosing(part.active for part in parts)
        self.height: int = self.children[0].height + 1 if self.children else 0
        self.view: Marks | None = None
        """The downsampled view, with one mark for each lane and 2**level nanoseconds."""
        self.level = 0
        pieces = (piece for child in self.children for piece, _ in child.pieces(self.start, self.end, _COARSEST_LEVEL))
        if drawn := [piece for piece in pieces if len(piece)]:
            extent = max(int(piece.start.max()) for piece in drawn) - min(int(piece.start.min()) for piece in drawn)
            self.level = max((extent // _VIEW_WIDTH).bit_length(), *(child.level for child in self.children))
            self.view = Marks.concat([piece.reduced(self.level) for piece in drawn]).in_order().reduced(self.level)

    @property
    def has_detail(self) -> bool:
        """Whether it holds anything finer than its own downsampled view."""
        return bool(self.leaf or self.children)

    def pieces(self, start: int, end: int, level: int) -> Iterator[tuple[Marks, bool]]:
        """Yields sorted marks for a span, each part with whether it is as fine as the level asks."""
        if self.end < start or self.start > end:
            return
        leaf, children = self.leaf, self.children
        if self.view is not None and (self.level <= level or not children):
            is_inside = start <= self.start and self.end <= end
            yield self.view if is_inside else self.view.within(start, end), self.level <= level
        elif leaf:
            yield leaf.marks(start, end), True
        else:
            for child in children:
                yield from child.pieces(start, end, level)

    def leaves(self, start: int, end: int) -> Iterator[Leaf]:
        if self.end >= start and self.start <= end:
            yield from [leaf] if (leaf := self.leaf) else []
            for child in self.children:
                yield from child.leaves(start, end)


class Drawing(NamedTuple):
    marks: Marks | None
    coarse: bool
    """Whether part of the span has been evicted, and is drawn coarser than the pixels."""


class History:
    """The timeline's index. One thread adds to it, while any number of threads query it."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        """The limit on `nbytes`."""
        self.extent: tuple[int, int] | None = None
        """The span of its events. Host samples count only if it has nothing else."""
        self.evicted: tuple[int, int] | None = None
        """A span that covers every event that has been evicted."""
        self._chunk_bytes = self._leaf_bytes = self._view_bytes = 0
        self._sealed: list[_Node] = []
        self._latest_labels: Sequence[Label] = ()
        self._roots: tuple[_Node, ...] = ()
        # The branches that still have their children, oldest first: the parents of leaves, and those higher up.
        self._leaf_parents: deque[_Node] = deque()
        self._upper_branches: list[_Node] = []

    @property
    def index_bytes(self) -> int:
        """The memory of its marks and its downsampled views."""
        return self._leaf_bytes + self._view_bytes

    @property
    def nbytes(self) -> int:
        """`index_bytes`, plus the memory of the chunks that it refers to, which it shares with the store."""
        return self.index_bytes + self._chunk_bytes

    def add(self, update: Update) -> None:
        for chunk, batches in update.sealed:
            if events := timeline_events(batches):
                self._add_leaf(Leaf(chunk, events, sealed=True, shared=self._latest_labels))
        roots = list(self._sealed)
        if update.open and (events := timeline_events(update.open.unmerged())):
            roots.append(_Node(Leaf(update.open, events, sealed=False)))
        self._roots = tuple(roots)
        if roots:
            self.extent = enclosing(root.active for root in roots) or enclosing((r.start, r.end) for r in roots)

    def holds(self, start: int, end: int) -> bool:
        """Returns whether no event of a span has been evicted."""
        return self.evicted is None or end < self.evicted[0] or start > self.evicted[1]

    def leaves(self, start: int, end: int) -> Iterator[Leaf]:
        """Yields the leaves that overlap a span, in the order of the stream."""
        return (leaf for root in self._roots for leaf in root.leaves(start, end))

    def draw(self, start: int, end: int, width: int) -> Drawing:
        """Draws a span at a width in pixels, with up to one mark a pixel for each lane."""
        level = ((end - start) // width).bit_length()
        pieces = [piece for root in self._roots for piece in root.pieces(start, end, level)]
        parts = [marks.reduced(level) for marks, _ in pieces if len(marks)]
        marks = Marks.concat(parts).in_order().reduced(level) if len(parts) > 1 else next(iter(parts), None)
        return Drawing(marks, not all(fine for _, fine in pieces))

    def _add_leaf(self, leaf: Leaf) -> None:
        self._chunk_bytes += leaf.chunk_bytes
        self._leaf_bytes += leaf.index_bytes
        self._latest_labels = leaf.labels
        sealed = self._sealed
        sealed.append(_Node(leaf))
        while len(sealed) >= _BRANCHING and sealed[-_BRANCHING].height == sealed[-1].height:
            branch = _Node(sealed[-_BRANCHING:])
            sealed[-_BRANCHING:] = [branch]
            self._view_bytes += branch.view.nbytes if branch.view else 0
            (self._leaf_parents if branch.height == 1 else self._upper_branches).append(branch)
        while self.nbytes > self.max_bytes and self._evict():
            pass

    def _evict(self) -> bool:
        """Drops the children of one branch. Returns False if there is no such branch left."""
        views_only = (node for node in self._upper_branches if not any(child.has_detail for child in node.children))
        drop_views = self._view_bytes > self.max_bytes * _VIEWS_SHARE or not self._leaf_parents
        if drop_views and (node := min(views_only, key=lambda node: node.height, default=None)):
            self._upper_branches.remove(node)
            self._view_bytes -= sum(child.view.nbytes for child in node.children if child.view)
        elif self._leaf_parents:
            node = self._leaf_parents.popleft()
            self._chunk_bytes -= sum(child.leaf.chunk_bytes for child in node.children if child.leaf)
            self._leaf_bytes -= sum(child.leaf.index_bytes for child in node.children if child.leaf)
            start, end = self.evicted or (node.start, node.end)
            self.evicted = min(start, node.start), max(end, node.end)
        else:
            return False
        node.children = ()
        return True
