"""Works out what Kineto leaves to its reader: who launched what, inside which range."""

from collections import defaultdict
from typing import Any

import numpy as np

from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import Array, distinct_rows, intern
from streamprof.model.events import ApiCall, Event, GpuWork, Kernel, Range, Sync
from streamprof.model.nesting import Nesting

_AUTOGRAD = "autograd::engine::"


class Attribution:
    """Is shown every batch, then `solve`s, and then completes the same batches in the same order.

    It holds about 50 bytes for each call, range and piece of work.
    """

    def __init__(self) -> None:
        self._parts: defaultdict[str, defaultdict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self._threads: dict[tuple[int, ...], int] = {}
        self._names: dict[str, int] = {}
        self._ranges_completed = 0

    @property
    def pids(self) -> list[int]:
        return list(dict.fromkeys(pid for pid, _ in self._threads))

    def note(self, batch: Batch[Event]) -> None:
        columns = {"start": batch["start_ns"], "end": np.maximum(batch["end_ns"], batch["start_ns"])}
        if issubclass(batch.type, GpuWork):
            table = "work"
            columns |= {
                "id": batch["correlation_id"],
                "timed": batch.timed,
                "kernel": np.full(len(batch), batch.type is Kernel),
            }
        elif batch.type is ApiCall:
            table, columns = "call", {"start": batch["start_ns"], "id": batch["correlation_id"]}
        elif batch.type is Range:
            table, (codes, names) = "range", batch.texts("name")
            columns |= {
                "name": intern(self._names, names)[codes],
                "annotation": batch.texts("form").equals("annotation"),
            }
        else:
            return
        if table != "work":
            codes, threads = distinct_rows([batch["pid"], batch["tid"]])
            columns["thread"] = intern(self._threads, threads)[codes]
        for name, column in columns.items():
            self._parts[table][name].append(column)

    def solve(self) -> None:
        calls, work, ranges = map(self._table, ("call", "work", "range"))
        # Of the calls that share an id, the first is the outermost.
        order = np.lexsort((calls["start"], calls["id"]))
        self._calls = {name: calls[name][order] for name in ("id", "start", "thread")}
        self._calls["range"] = np.full(len(order), -1)
        self._range_names = ranges["name"]
        self._ranges = {
            name: np.zeros(len(ranges["start"]), np.int64) for name in ("parent_id", "depth", "gpu_ns", "kernels")
        }

        call = self._call_of(work["id"])
        work_thread, launched = (np.append(self._calls[name], -1)[call] for name in ("thread", "start"))
        spent = {"gpu_ns": (work["end"] - work["start"]) * work["timed"], "kernels": work["kernel"]}
        is_autograd = np.array([name.startswith(_AUTOGRAD) for name in self._names], bool)[ranges["name"]]
        helpers = np.unique(ranges["thread"][is_autograd])
        pid_of = np.array([pid for pid, _ in self._threads])

        for thread in np.unique(ranges["thread"]).tolist():
            rows = np.flatnonzero(ranges["thread"] == thread)
            nesting = Nesting(ranges["start"][rows], ranges["end"][rows])
            ids = np.append(rows, -1)
            self._ranges["parent_id"][rows] = ids[nesting.parents()]
            self._ranges["depth"][rows] = nesting.depths()
            own = self._calls["thread"] == thread
            self._calls["range"][own] = ids[nesting.at(self._calls["start"][own])]
            self._add_work(rows, ranges, work_thread == thread, launched, spent)
            # PyTorch launches the backward pass from threads of its own, on behalf of the one that asked for it.
            if thread not in helpers:
                for_it = np.isin(work_thread, helpers[pid_of[helpers] == pid_of[thread]])
                self._add_work(rows[ranges["annotation"][rows]], ranges, for_it, launched, spent)
        self._name_list = list(self._names)

    def complete(self, batch: Batch[Event], usual_pid: int) -> dict[str, Any]:
        """The columns that a batch lacks."""
        if batch.type is Range:
            rows = np.arange(self._ranges_completed, self._ranges_completed + len(batch))
            self._ranges_completed += len(batch)
            return {"range_id": rows} | {name: column[rows] for name, column in self._ranges.items()}
        if not issubclass(batch.type, GpuWork | Sync):
            return {}
        call = self._call_of(batch["correlation_id"])
        thread, start, range_id = (
            _pick(self._calls[name], call, none) for name, none in (("thread", -1), ("start", 0), ("range", -1))
        )
        pid, tid = np.array([*self._threads, (usual_pid, -1)])[thread].T
        names = Texts.from_numbers(
            _pick(self._range_names, range_id, -1), lambda code: self._name_list[code] if code >= 0 else ""
        )
        return {"pid": pid, "tid": tid, "launch_ns": start, "range_id": range_id, "range": names}

    def _table(self, name: str) -> defaultdict[str, Array]:
        parts = self._parts.pop(name, defaultdict(list))
        joined = {column: np.concatenate(parts.pop(column)) for column in list(parts)}
        return defaultdict(lambda: np.zeros(0, np.int64), joined)

    def _call_of(self, ids: Array) -> Array:
        rows = np.searchsorted(self._calls["id"], ids)
        rows[rows == len(self._calls["id"])] = -1
        return np.where((ids >= 0) & (_pick(self._calls["id"], rows, -1) == ids), rows, -1)

    def _add_work(
        self, rows: Array, ranges: dict[str, Array], mask: Array, launched: Array, spent: dict[str, Array]
    ) -> None:
        """Adds to some ranges the masked work that was launched inside them."""
        order = np.flatnonzero(mask)
        order = order[np.argsort(launched[order])]
        first, last = (np.searchsorted(launched[order], ranges[edge][rows]) for edge in ("start", "end"))
        for name, amounts in spent.items():
            running = np.append(0, np.cumsum(amounts[order], dtype=np.int64))
            self._ranges[name][rows] += running[last] - running[first]


def _pick(column: Array, rows: Array, otherwise: int) -> Array:
    """The values at some rows, of which -1 is none."""
    return np.where(rows >= 0, column[rows], otherwise) if len(column) else np.full(len(rows), otherwise)
