"""Turns the numbers in one process's records of whole graphs into their nodes. No I/O."""

from collections import Counter
from collections.abc import Callable

import msgspec

from streamprof.collector.demangle import demangle
from streamprof.collector.messages import Table
from streamprof.model.batch import Texts
from streamprof.model.columns import Array
from streamprof.model.events import GraphNode

# The collector relies on this many being kept: see native/attribution/graph_contents.h.
_KEPT = 2048
_MAX_NODES = 256
_OTHER = "(other)"

_Counts = Counter[tuple[str, str, str]]
"""Numbers of nodes, by name, site and operator."""


class GraphContents:
    """The reader's copy of the contents that the collector has defined. All batches share its strings."""

    def __init__(self, site_of: Callable[[int], str]) -> None:
        self._site_of = site_of
        self._encoded: dict[int, str] = {}

    def define(self, table: Table) -> None:
        for row in table.rows():
            counts = _Counts()
            for line in filter(None, row["nodes"].split("\n")):
                count, stack, operator, name = line.split("\t", 3)
                counts[demangle(name) or _OTHER, self._site_of(int(stack)), operator] += int(count)
            nodes = [GraphNode(name, count, *origin) for (name, *origin), count in _bounded(counts).items()]
            self._encoded[row["number"]] = msgspec.json.encode(nodes).decode()
            if len(self._encoded) > _KEPT:
                del self._encoded[next(iter(self._encoded))]

    def column(self, numbers: Array) -> Texts:
        return Texts.from_numbers(numbers, lambda number: self._encoded.get(number, "[]"))


def _bounded(counts: _Counts) -> _Counts:
    """Keeps the commonest entries. The rest lose their site and operator and, if still too many, their name."""
    if len(counts) <= _MAX_NODES:
        return counts
    whole = dict(counts.most_common(_MAX_NODES // 2))
    names: Counter[str] = Counter()
    for key in counts.keys() - whole.keys():
        names[key[0]] += counts[key]
    named = set(sorted(names, key=lambda name: (-names[name], name))[: _MAX_NODES // 2 - 1])
    merged = _Counts()
    for key, count in counts.items():
        merged[key if key in whole else (key[0] if key[0] in named else _OTHER, "", "")] += count
    return merged
