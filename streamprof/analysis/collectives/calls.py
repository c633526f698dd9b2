"""The table of calls: each member's part in each collective, from whichever kind of event tells of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from streamprof.analysis.collectives.libraries import NCCL, library_of, operation_of
from streamprof.model.batch import Batch
from streamprof.model.columns import Array, distinct_rows, sums
from streamprof.model.events import Event

UNNUMBERED = -1
REST = -2
"""The `sequence` of a row that holds the totals of the calls that a summary does not list."""

_MAX_OPERATIONS = 32_768
_MAX_EXACT_SIZES = 64
_PEER_BITS = 24


class Origin(IntEnum):
    COLLECTIVE = 0
    NCCL_KERNEL = 1
    OTHER_KERNEL = 2
    SUMMARY = 3


class Operation(NamedTuple):
    communicator: str
    library: str
    name: str
    bytes: int
    size: int


OTHER = Operation("", "", "(others)", 0, -1)


class Operations:
    """Numbers the distinct operations, and bounds them. `OTHER` is number 0."""

    def __init__(self) -> None:
        self.all = [OTHER]
        self._numbers = {OTHER: 0}
        self._sizes = Counter[tuple[str, str]]()

    def number(self, operation: Operation) -> int:
        if operation not in self._numbers and self._sizes[operation.communicator, operation.name] >= _MAX_EXACT_SIZES:
            # Sizes that keep changing, as in a mixture of experts, are rounded to four binary digits.
            unit = 1 << max(operation.bytes.bit_length() - 4, 0)
            operation = operation._replace(bytes=(operation.bytes + unit // 2) // unit * unit)
        if operation not in self._numbers and len(self.all) < _MAX_OPERATIONS:
            self._numbers[operation] = len(self.all)
            self._sizes[operation.communicator, operation.name] += 1
            self.all.append(operation)
        return self._numbers.get(operation, 0)


class Calls(NamedTuple):
    """Columns of integers. A summary's rows have those from `operation` on, in this order."""

    member: Array
    origin: Array
    operation: Array
    pair: Array
    """For a send or a receive, a number that stands for the two ranks and the direction. Otherwise 0."""
    sequence: Array
    end: Array
    duration: Array
    total: Array
    """Its share of the duration, which is less than all if other calls ran in the same kernel."""
    overlap: Array
    """How much of the duration had compute beside it, or -1 while its member's kernels can still tell."""
    calls: Array

    @staticmethod
    def of(length: int, **columns: Any) -> "Calls":
        given = {"pair": 0, "sequence": UNNUMBERED, "total": columns["duration"], "overlap": -1, "calls": 1} | columns
        return Calls(*(np.broadcast_to(given[name], length).astype(np.int64) for name in Calls._fields))

    @staticmethod
    def concat(parts: Sequence["Calls"]) -> "Calls":
        if not parts:
            return Calls(*(np.zeros(0, np.int64) for _ in Calls._fields))
        return parts[0] if len(parts) == 1 else Calls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def rows(self) -> int:
        return len(self.member)

    @property
    def start(self) -> Array:
        start: Array = self.end - self.duration
        return start

    def take(self, rows: Array) -> "Calls":
        return Calls(*(column[rows] for column in self))


def groups_of(keys: Array, then: Array | None = None) -> Iterator[tuple[int, Array]]:
    """Yields each distinct key with its rows, which are in the order of `then`, if that is given."""
    order = np.argsort(keys, kind="stable") if then is None else np.lexsort((then, keys))
    if len(order):
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[rows[0]]), rows


def kernel_calls(kernels: Batch[Event], rows: Array, members: Array, operations: Operations) -> Calls:
    """Returns some rows of a batch, which must be communication kernels, as calls. `members` has one for each."""
    codes, names = kernels.texts("name")
    used, codes = np.unique(codes[rows], return_inverse=True)
    known = [Operation("", library_of(names[code]), operation_of(names[code]), 0, -1) for code in used.tolist()]
    return Calls.of(
        len(rows),
        member=members,
        origin=np.array([Origin.NCCL_KERNEL if one.library == NCCL else Origin.OTHER_KERNEL for one in known])[codes],
        operation=np.array([operations.number(one) for one in known])[codes],
        end=kernels["end_ns"][rows],
        duration=kernels["end_ns"][rows] - kernels["start_ns"][rows],
    )


def collective_calls(batch: Batch[Event], members: Array, operations: Operations) -> Calls:
    """Returns timed `Collective` events as calls."""
    (name, names), (communicator, communicators) = batch.texts("name"), batch.texts("communicator")
    sends, receives = (batch.texts("name").equals(direction) for direction in ("send", "recv"))
    ranks, peers, sizes = (batch[column].astype(np.int64) for column in ("rank", "peer", "size"))
    bytes = np.maximum(batch["bytes"], 0)
    launch, launches = distinct_rows([members, batch["stream"], batch["start_ns"], batch["end_ns"]])

    # PyTorch makes an all-to-all from a send to each rank and a receive from each. The first send stands for them all.
    everyone = (
        (sums(launch, sends, len(launches))[launch] >= np.maximum(sizes - 1, 2)) & (sizes > 1) & (sends | receives)
    )
    kept = ~everyone
    firsts = np.flatnonzero(everyone & sends)
    kept[firsts[np.unique(launch[firsts], return_index=True)[1]]] = True
    bytes = np.where(everyone, sums(launch, bytes * sends, len(launches))[launch], bytes)
    names, name = [*names, "all_to_all"], np.where(everyone, len(names), name)

    paired = (sends | receives) & ~everyone
    pair = np.where(sends, ranks << _PEER_BITS | peers, peers << _PEER_BITS | ranks) + 1
    pair = np.where(paired, np.where((ranks >= 0) & (peers >= 0), pair, -1), 0)
    unnumbered = everyone | batch.texts("communicator").equals("") | (batch["sequence"] < 0)
    weights = np.maximum(bytes, 1) * kept
    codes, distinct = distinct_rows([communicator[kept], name[kept], bytes[kept], sizes[kept]])
    numbers = [operations.number(Operation(communicators[c], NCCL, names[n], b, size)) for c, n, b, size in distinct]
    return Calls.of(
        len(codes),
        member=members[kept],
        origin=Origin.COLLECTIVE,
        operation=np.array(numbers)[codes],
        pair=pair[kept],
        sequence=np.where(unnumbered, UNNUMBERED, batch["sequence"])[kept],
        end=batch["end_ns"][kept],
        duration=batch.duration_ns[kept],
        total=np.rint(batch.duration_ns * (weights / sums(launch, weights, len(launches))[launch]))[kept],
    )


def without_repeats(calls: Calls, summarised: Array) -> Calls:
    """Leaves out the kernels of calls that have their own event, and the events of members that send summaries."""
    kept = ~summarised[calls.member] | (calls.origin == Origin.SUMMARY)
    described, kernels = calls.origin == Origin.COLLECTIVE, calls.origin == Origin.NCCL_KERNEL
    if described.any() and kernels.any():
        starts = calls.start
        for _, rows in groups_of(calls.member, starts):
            if len(own := rows[described[rows]]):
                rows = rows[kernels[rows]]
                before = np.searchsorted(starts[own], starts[rows], "right") - 1
                kept[rows] &= (before < 0) | (np.maximum.accumulate(calls.end[own])[before] < calls.end[rows])
    return calls if kept.all() else calls.take(kept)
