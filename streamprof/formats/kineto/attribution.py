"""Links GPU work to the call that launched it and to the ranges around that call, which Kineto does not record.

To keep memory bounded, this is done for one slice of host time after another. What a slice finds for a batch is written
to the spill file as a patch. The sum of a batch's patches gives its missing columns.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from streamprof.formats.kineto.autograd import Columns, NodeMakers
from streamprof.formats.kineto.origins import NO_ORIGIN, Origins
from streamprof.formats.kineto.roles import Role, roles_of
from streamprof.formats.spill import SpillFile
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, distinct_rows, intern, looked_up
from streamprof.model.events import ApiCall, Collective, Event, Kernel, Range, Sync, Trait
from streamprof.model.nesting import Nesting

SLICE_EVENTS = 400_000
SAMPLE_EVERY = 1000

_AUTOGRAD = "autograd::engine::"
# Older traces give a graph's nodes no graph id. The name of the launching call still shows that they are in a graph.
_UNKNOWN_GRAPH = -1
_WORK_TOTALS = ("gpu_ns", "kernels")
# The values of a row that no patch changes.
_DEFAULTS = {
    "range": {"parent_id": -1, "depth": 0, "gpu_ns": 0, "kernels": 0},
    "call": {"origin": NO_ORIGIN},
    "work": {"thread": -1, "launch_ns": 0, "range_id": -1, "range_name": -1, "in_graph": 0, "origin": NO_ORIGIN},
}


@dataclass
class _Chunk:
    """Refers to the columns of one batch in the spill file."""

    table: str
    place: int
    rows: range
    """The numbers of its rows within its table. A range's number is also its id."""
    low: int
    high: int
    """`low` and `high` bound its times or, for GPU work, its correlation ids."""
    patches: list[int] = field(default_factory=list)


class Attribution:
    """Call `add` with every batch, then run `solve`, then call `complete` with the same batches in the same order."""

    def __init__(self, spill: SpillFile) -> None:
        self.ambiguous = 0
        """How many events were left without a launch, because calls of several processes have their id."""
        self._spill = spill
        self._chunks: defaultdict[str, deque[_Chunk]] = defaultdict(deque)
        self._sampled_starts: list[Array] = []
        self._threads: dict[tuple[int, ...], int] = {}
        self._autograd_threads: set[int] = set()
        self._names: dict[str, int] = {}

    @property
    def pids(self) -> list[int]:
        return list(dict.fromkeys(pid for pid, _ in self._threads))

    def add(self, batch: Batch[Event]) -> None:
        if _has_launch(batch):
            ids, totals = batch["correlation_id"], batch.duration_ns * batch.has(Trait.GPU_WORK)
            kernels = np.full(len(batch), batch.type is Kernel)
            self._add_chunk("work", {"id": ids, "gpu_ns": totals, "kernels": kernels}, ids, ids)
        elif batch.type in (ApiCall, Range):
            codes, threads = distinct_rows([batch["pid"], batch["tid"]])
            starts, thread = batch["start_ns"], looked_up(intern(self._threads, threads), codes)
            self._sampled_starts.append(starts[::SAMPLE_EVERY].copy())
            if batch.type is ApiCall:
                in_graph = batch.texts("name").test(lambda name: "GraphLaunch" in name)
                columns = {"start": starts, "thread": thread, "id": batch["correlation_id"], "in_graph": in_graph}
                self._add_chunk("call", columns, starts, starts)
                return
            ends, names = np.maximum(batch["end_ns"], starts), batch.texts("name")
            self._autograd_threads.update(
                np.unique(thread[names.test(lambda name: name.startswith(_AUTOGRAD))]).tolist()
            )
            columns = {"start": starts, "end": ends, "thread": thread}
            columns["name"] = looked_up(intern(self._names, names.values), names.codes)
            columns["annotation"] = batch.texts("form").equals("annotation")
            columns |= {"role": roles_of(batch), "sequence": batch["range_id"]}
            self._add_chunk("range", columns, starts, ends)

    def solve(self) -> Iterator[None]:
        """Links the events. It yields after each slice of time, so that the caller can cancel."""
        self._name_list = list(self._names)
        self._origins = Origins(self._name_list)
        samples = np.sort(np.concatenate(self._sampled_starts or [np.zeros(0, np.int64)]))
        step = max(SLICE_EVENTS // SAMPLE_EVERY, 1)
        slices = list(pairwise([-(2**63), *np.unique(samples[step::step]).tolist(), 2**63 - 1]))
        # Whether an operator made an autograd node may only show in a later slice.
        makers = NodeMakers()
        for since, until in slices:
            self._add_makers(makers.feed(self._numbered_ranges(since, until)))
            yield None
        self._add_makers(makers.finish())
        for since, until in slices:
            self._solve_slice(since, until)
            yield None

    def complete(self, batch: Batch[Event], usual_pid: int) -> dict[str, Any]:
        """Returns the columns that the trace did not give for a batch."""
        if batch.type is Range:
            chunk = self._chunks["range"].popleft()
            return {"range_id": np.array(chunk.rows)} | self._patched(chunk)
        if batch.type is ApiCall:
            return self._origins.columns(self._patched(self._chunks["call"].popleft())["origin"])
        if not _has_launch(batch):
            return {}
        found = self._patched(self._chunks["work"].popleft())
        pid, tid = np.array([*self._threads, (usual_pid, -1)])[found.pop("thread")].T
        names = Texts.from_numbers(found.pop("range_name"), lambda code: self._name_list[code] if code >= 0 else "")
        if (in_graph := found.pop("in_graph")).any() and batch.type is not Sync:
            found["graph_id"] = np.where(batch["graph_id"] == 0, _UNKNOWN_GRAPH * in_graph, batch["graph_id"])
        origin = self._origins.columns(found.pop("origin"))
        return found | origin | {"pid": pid, "tid": tid, "range": names}

    def _add_chunk(self, table: str, columns: Columns, lows: Array, highs: Array) -> None:
        chunks = self._chunks[table]
        first = chunks[-1].rows.stop if chunks else 0
        rows = range(first, first + len(lows))
        chunks.append(_Chunk(table, self._spill.put(columns), rows, int(lows.min()), int(highs.max())))

    def _patch(self, chunk: _Chunk, rows: Array, values: Columns) -> None:
        changes = {name: values[name] - default for name, default in _DEFAULTS[chunk.table].items()}
        chunk.patches.append(self._spill.put((rows, changes)))

    def _patch_rows(self, chunks: list[_Chunk], numbers: Array, values: Columns) -> None:
        """Patches rows of several chunks, which are given by their numbers in ascending order."""
        for chunk in chunks:
            part = slice(*np.searchsorted(numbers, [chunk.rows.start, chunk.rows.stop]))
            self._patch(chunk, numbers[part] - chunk.rows.start, {name: values[name][part] for name in values})

    def _patched(self, chunk: _Chunk) -> Columns:
        columns = {name: np.full(len(chunk.rows), default) for name, default in _DEFAULTS[chunk.table].items()}
        for rows, changes in map(self._spill.get, chunk.patches):
            for name, change in changes.items():
                columns[name][rows] += change
        return columns

    def _overlapping(self, table: str, low: int, high: int) -> list[_Chunk]:
        return [chunk for chunk in self._chunks[table] if chunk.low <= high and chunk.high >= low]

    def _gather(self, chunks: list[_Chunk], wanted: Callable[[Columns], Array]) -> Columns:
        """Returns the wanted rows of some chunks, in order, with a column of their row numbers."""
        parts: defaultdict[str, list[Array]] = defaultdict(list)
        for chunk in chunks:
            rows = np.flatnonzero(wanted(columns := self._spill.get(chunk.place)))
            parts["number"].append(chunk.rows.start + rows)
            for name, column in columns.items():
                parts[name].append(column[rows])
        return defaultdict(lambda: np.zeros(0, np.int64), {name: np.concatenate(some) for name, some in parts.items()})

    def _numbered_ranges(self, since: int, until: int) -> Columns:
        """Returns the ranges that start in a slice and have a sequence number."""
        chunks = self._overlapping("range", since, until)
        return self._gather(chunks, lambda held: (held["sequence"] >= 0) & _starts_in(held, since, until))

    def _add_makers(self, makers: Columns) -> None:
        if len(starts := makers["start"]):
            columns = {name: makers[name] for name in ("thread", "start", "sequence")} | {"range_id": makers["number"]}
            self._add_chunk("maker", columns, starts, starts)

    def _makers_around(self, ranges: Columns, since: int, until: int) -> Columns:
        """Returns the ranges that made autograd nodes during a slice, or during one of its operators or functions."""
        rows = ((ranges["role"] == Role.OPERATOR) | (ranges["sequence"] >= 0)) & (ranges["role"] < Role.ENGINE)
        low, high = int(ranges["start"][rows].min(initial=since)), int(ranges["end"][rows].max(initial=until))
        makers = self._gather(self._overlapping("maker", low, high), lambda held: _starts_in(held, low, high))
        makers["is_new"] = _starts_in(makers, since, until)
        return makers

    def _solve_slice(self, since: int, until: int) -> None:
        call_chunks, range_chunks = (self._overlapping(table, since, until) for table in ("call", "range"))
        calls = self._gather(call_chunks, lambda held: _starts_in(held, since, until))
        ranges = self._gather(range_chunks, lambda held: (held["end"] >= since) & (held["start"] < until))
        found = {name: np.full(len(ranges["start"]), default) for name, default in _DEFAULTS["range"].items()}
        threads = {
            thread: np.flatnonzero(ranges["thread"] == thread) for (thread,) in distinct_rows([ranges["thread"]])[1]
        }

        innermost = np.full(len(calls["start"]), -1)
        for thread, rows in threads.items():
            nesting, within = Nesting(ranges["start"][rows], ranges["end"][rows]), np.append(rows, -1)
            own = calls["thread"] == thread
            innermost[own] = within[nesting.at(calls["start"][own])]
            # A range's parent and depth are set in the slice in which it starts.
            new = ranges["start"][rows] >= since
            found["parent_id"][rows[new]] = _pick(ranges["number"], within[nesting.parents()[new]])
            found["depth"][rows[new]] = nesting.depths()[new]
        calls |= {"range_id": _pick(ranges["number"], innermost), "range_name": _pick(ranges["name"], innermost)}

        pid_of, autograd_threads = (
            np.array([pid for pid, _ in self._threads]),
            np.array(list(self._autograd_threads), np.int64),
        )
        calls["origin"] = self._origins.solve(calls, ranges, self._makers_around(ranges, since, until), threads, pid_of)
        self._patch_rows(call_chunks, calls["number"], {"origin": calls["origin"]})
        totals = self._link_work(calls, pid_of)
        for thread, rows in threads.items():
            _add_work_totals(found, rows, ranges, calls["start"], totals, calls["thread"] == thread)
            # PyTorch launches the backward pass from its autograd threads, for the thread that called backward().
            if thread not in self._autograd_threads:
                on_its_behalf = np.isin(calls["thread"], autograd_threads[pid_of[autograd_threads] == pid_of[thread]])
                _add_work_totals(found, rows[ranges["annotation"][rows]], ranges, calls["start"], totals, on_its_behalf)
        self._patch_rows(range_chunks, ranges["number"], found)

    def _link_work(self, calls: Columns, pid_of: Array) -> Columns:
        """Links GPU work to these calls, and returns each call's GPU time and number of kernels."""
        totals = {name: np.zeros(len(calls["id"]), np.int64) for name in _WORK_TOTALS}
        # Of the calls that share an id, the first is the outermost.
        order = np.lexsort((calls["start"], calls["id"]))
        order = order[calls["id"][order] >= 0]
        if not len(ids := calls["id"][order]):
            return totals
        pids = pid_of[calls["thread"][order]]
        shared = ids[1:][(ids[1:] == ids[:-1]) & (pids[1:] != pids[:-1])]
        for chunk in self._overlapping("work", int(ids[0]), int(ids[-1])):
            work = self._spill.get(chunk.place)
            at = np.searchsorted(ids, work["id"]).clip(max=len(ids) - 1)
            rows = np.flatnonzero((ids[at] == work["id"]) & (self._patched(chunk)["thread"] < 0))
            ambiguous = np.isin(work["id"][rows], shared)
            self.ambiguous += int(ambiguous.sum())
            call = order[at[rows := rows[~ambiguous]]]
            for name in _WORK_TOTALS:
                np.add.at(totals[name], call, work[name][rows].astype(np.int64))
            linked = {name: calls[name][call] for name in ("thread", "range_id", "range_name", "in_graph", "origin")}
            self._patch(chunk, rows, linked | {"launch_ns": calls["start"][call]})
        return totals


def _has_launch(batch: Batch[Event]) -> bool:
    """Whether its events are linked to an API call by their correlation ids."""
    return batch.has(Trait.GPU_WORK) or batch.type in (Sync, Collective)


def _starts_in(columns: Columns, since: int, until: int) -> Array:
    mask: Array = (columns["start"] >= since) & (columns["start"] < until)
    return mask


def _add_work_totals(
    found: Columns, rows: Array, ranges: Columns, launched: Array, totals: Columns, mask: Array
) -> None:
    """Adds to each of the given ranges the GPU work of the masked calls that began inside it."""
    order = np.flatnonzero(mask)
    order = order[np.argsort(launched[order], kind="stable")]
    first, last = (np.searchsorted(launched[order], ranges[edge][rows]) for edge in ("start", "end"))
    for name, amounts in totals.items():
        running = np.append(0, np.cumsum(amounts[order]))
        found[name][rows] += running[last] - running[first]


def _pick(column: Array, rows: Array) -> Array:
    """Returns the values at some rows. Row -1 has the value -1."""
    picked: Array = np.append(column, np.int64(-1))[rows]
    return picked
