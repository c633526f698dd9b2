"""Makes `Collective` events from the arguments that PyTorch gives NCCL's kernels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from streamprof.formats.kineto.document import Args, TraceEvent
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, distinct_rows
from streamprof.model.events import Collective, Event

# PyTorch has several names for most operations, such as _allgather_base and all_gather_into_tensor_coalesced. The first
# of these that a name holds, without its underscores, gives the operation. A barrier is an all-reduce of one number.
_OPERATIONS = {
    "allreduce": "all_reduce",
    "barrier": "all_reduce",
    "reducescatter": "reduce_scatter",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "send", "recv")},
}
_ELEMENT_BYTES = {
    **dict.fromkeys(("Byte", "Char", "Bool", "QInt8", "QUInt8"), 1),
    **dict.fromkeys(("Short", "UInt16", "Half", "BFloat16"), 2),
    **dict.fromkeys(("Int", "UInt32", "Float", "ComplexHalf", "QInt32"), 4),
    **dict.fromkeys(("Long", "UInt64", "Double", "ComplexFloat"), 8),
    "ComplexDouble": 16,
}
_TRANSFERS = ("send", "recv")
_MAX_ELEMENTS = 2**48


def _integer(value: Any, otherwise: int, limit: int = 2**31) -> int:
    number = int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value) else value
    return int(number) if isinstance(number, int | float) and 0 <= number < limit else otherwise


@lru_cache(maxsize=256)
def _operation(name: str) -> str:
    plain = name.lower().replace("_", "")
    return next((operation for part, operation in _OPERATIONS.items() if part in plain), name)


@lru_cache(maxsize=256)
def _ranks(text: str) -> tuple[int, ...]:
    """Returns a process group's ranks. PyTorch cuts a long list short, and then only those before the cut are known."""
    return tuple(map(int, re.findall(r"\d{1,9}", text.partition("...")[0])))


def _bytes(args: Args, name: str, size: int) -> int:
    given, taken = (_integer(count, 0, _MAX_ELEMENTS) for count in (args.elements_in, args.elements_out))
    count = given if name == "all_to_all" else max(given, taken)
    # With a list of tensors, PyTorch counts the elements of only one.
    if name in ("all_gather", "reduce_scatter", "gather", "scatter") and given == taken:
        count *= min(max(size, 1), _MAX_ELEMENTS // max(count, 1))
    dtype = str(args.dtype)
    return count * _ELEMENT_BYTES.get(dtype, int(dtype.startswith(("Float8", "Float4"))))


class Collectives:
    """Call `extract` with all the kernels of one profiler, and then `complete` with each batch that it gave."""

    def __init__(self) -> None:
        self._ranks: dict[str, tuple[int, ...]] = {}
        self._starts: defaultdict[tuple[str, str, int], list[Array]] = defaultdict(list)
        """The start times of the calls that are counted together."""
        self._ordered: dict[tuple[str, str, int], Array] = {}

    def extract(self, events: Sequence[TraceEvent], kernels: Batch[Event]) -> Batch[Event] | None:
        """Returns the collectives of some kernels, which are given both as entries and as a batch."""
        rows = [row for row, event in enumerate(events) if event.args and isinstance(event.args.collective, str)]
        if not rows:
            return None
        kernels = kernels.select(np.array(rows))
        shared = ("start_ns", "end_ns", "device", "stream", "correlation_id", "graph_id")
        batch: Batch[Event] = Batch.of([self._collective(events[row].args or Args()) for row in rows])
        batch = batch.replace(**{name: kernels[name] for name in shared})
        for key, mask in _counted_together(batch):
            self._starts[key].append(batch["start_ns"][mask])
        return batch

    def complete(self, batch: Batch[Event], rank: int, world_size: int) -> dict[str, Array]:
        """Returns a batch's ranks and sequence numbers. Where the trace gives none, they count from its start."""
        sequences = batch["sequence"].copy()
        for key, mask in _counted_together(batch):
            if key not in self._ordered:
                self._ordered[key] = np.sort(np.concatenate(self._starts.pop(key)))
            mask = mask & (sequences < 0)
            sequences[mask] = np.searchsorted(self._ordered[key], batch["start_ns"][mask])
        communicators: Texts = batch.texts("communicator")
        places = [own.index(rank) if rank in (own := self._ranks[name]) else -1 for name in communicators.values]
        ranks = np.where(batch["size"] == world_size, rank, np.array(places)[communicators.codes])
        return {"sequence": sequences, "rank": np.where(ranks >= 0, ranks, batch["rank"])}

    def _collective(self, args: Args) -> Collective:
        name, size, ranks = _operation(args.collective), _integer(args.group_size, -1), _ranks(str(args.group_ranks))
        # Groups that are split from one parent can have the same name, and differ only in their ranks.
        communicator = "" if args.group is None else str(args.group) + (f"@{ranks[0]}" if ranks and ranks[0] else "")
        self._ranks[communicator] = ranks
        return Collective(
            name,
            communicator=communicator,
            rank=_integer(args.group_rank, -1),
            size=size,
            # PyTorch counts from 1, and counts the sends and receives of all pairs together.
            sequence=-1 if name in _TRANSFERS else _integer(args.collective_number, 0, 2**62) - 1,
            bytes=_bytes(args, name, size),
            peer=_integer({"send": args.destination, "recv": args.source}.get(name), -1),
        )


def _counted_together(batch: Batch[Event]) -> list[tuple[tuple[str, str, int], Array]]:
    """Returns a key and a mask for each communicator's collectives, and for each pair's sends and receives."""
    communicators = batch.texts("communicator")
    directions = batch.texts("name").map(lambda name: name if name in _TRANSFERS else "")
    codes, rows = distinct_rows([communicators.codes, directions.codes, batch["peer"]])
    keys = ((communicators.values[own], directions.values[direction], peer) for own, direction, peer in rows)
    return [(key, codes == code) for code, key in enumerate(keys)]
