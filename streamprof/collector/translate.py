"""Turns one process's records into events. No I/O."""

import os
import socket
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.collector.correlation import CorrelationIds
from streamprof.collector.cuda_names import error_name
from streamprof.collector.demangle import demangle
from streamprof.collector.graph_contents import GraphContents
from streamprof.collector.messages import Table, reporting_damage
from streamprof.collector.origins import StackTable
from streamprof.collector.ranks import parse_variables, ranks_of
from streamprof.model import clock
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import columns_of
from streamprof.model.events import (
    KINDS,
    ApiCall,
    Event,
    FromPython,
    Gpu,
    Graph,
    HostSample,
    Kernel,
    Loss,
    Pause,
    Pending,
    Process,
    Trait,
)
from streamprof.model.notices import Notice
from streamprof.model.unknown import skip_unknown

# Work that was launched during a pause may still be running, untraced, after it. So a pause lasts until the first
# traced work starts, if that is within this time.
_MAX_RESUMING_NS = 10 * 10**9


class Translator:
    def __init__(self, notify: Callable[[Notice], None], budget: float = 0) -> None:
        self._notify = notify
        self.process = Process(host=socket.gethostname(), budget=budget)
        self.received = 0
        """How many of the events in the collector's shared counts have arrived, or have been reported as lost."""
        self.rank_variables: dict[str, int] = {}
        self.highest_local_rank = -1
        """The highest LOCAL_RANK of all the processes on this node."""
        self._ids = CorrelationIds()
        self._stacks = StackTable()
        self._graphs = GraphContents(self._stacks.site_of)
        self.final_state = "ended"
        """The state that the process gets when its collector stops normally."""
        self._resumed_ns = 0
        self._last_table_ns = 0

    def translate(self, table: Table) -> list[Batch[Event]]:
        self._last_table_ns = clock.now_ns()
        with reporting_damage():
            return list(self._translate(table))

    def _translate(self, table: Table) -> Iterator[Batch[Event]]:
        if table.name in KINDS:
            batch = self._events(KINDS[table.name], table)
            self.received += 0 if Trait.STATE in batch.type.traits else batch.weight
            if self._resumed_ns and Trait.GPU_WORK in batch.type.traits and (span := batch.span()):
                resumed, self._resumed_ns = self._resumed_ns, 0
                if 0 < span[0] - resumed < _MAX_RESUMING_NS:
                    yield Batch.of([Pause("resuming", resumed, span[0], self.process.pid)])
            if batch.type is HostSample and self.process.pid == os.getpid():
                batch = batch.where(self._stacks.is_programs(table))
            if len(batch):
                yield batch
        elif table.name == "status":
            yield from self._status(**next(table.rows()))
        elif table.name == "device":
            yield self._update_process(gpus=tuple(Gpu(**row) for row in table.rows()))
        elif table.name == "stack":
            self._stacks.define(table)
        elif table.name == "stack_removed":
            self._stacks.remove(table)
        elif table.name == "graph_contents":
            self._graphs.define(table)
        elif table.name == "stopped":
            yield from self.end(self.final_state)
        else:
            self.received += table.length
            yield skip_unknown(table.name, table.length, self._notify, self.process.pid)

    def end(self, state: str, undelivered: int = 0) -> Iterator[Batch[Event]]:
        """Yields the process's last events. `undelivered` is how many events it produced but never sent."""
        now = clock.now_ns()
        if undelivered:
            yield Batch.of([Loss("exit", min(self._last_table_ns, now), now, self.process.pid, count=undelivered)])
        yield from self._end_pause(now)
        yield self._update_process(state=state, paused_since_ns=0)

    def learn_local_rank(self, local_rank: int) -> list[Batch[Event]]:
        """Takes another process's LOCAL_RANK into account. Returns a `Process` event if this one's rank changes."""
        self.highest_local_rank = max(self.highest_local_rank, local_rank)
        ranks = ranks_of(self.rank_variables, self.highest_local_rank, len(self.process.gpus))
        return [self._update_process()] if ranks.rank != self.process.rank else []

    def _status(self, time_ns: int, paused: bool, rank_variables: str, **identity: Any) -> Iterator[Batch[Event]]:
        self.rank_variables = parse_variables(rank_variables)
        if not paused and self.process.paused_since_ns:
            yield from self._end_pause(time_ns)
            self._ids.restart()
            self._resumed_ns = time_ns
        since = (self.process.paused_since_ns or time_ns) if paused else 0
        yield self._update_process(
            start_ns=self.process.start_ns or time_ns, state="running", paused_since_ns=since, **identity
        )

    def _end_pause(self, time_ns: int) -> Iterator[Batch[Event]]:
        if since := self.process.paused_since_ns:
            yield Batch.of([Pause("paused", since, max(time_ns, since), self.process.pid)])

    def _update_process(self, **changes: Any) -> Batch[Event]:
        process = replace(self.process, end_ns=clock.now_ns(), **changes)
        ranks = ranks_of(self.rank_variables, self.highest_local_rank, len(process.gpus))
        self.process = replace(process, **ranks._asdict())
        return Batch.of([self.process])

    def _events(self, kind: type[Event], table: Table) -> Batch[Event]:
        columns: dict[str, Any] = {**table.columns, "pid": self.process.pid}
        if "correlation_id" in columns:
            columns["correlation_id"] = self._ids.widened(columns["correlation_id"])
        if "gpu" in columns_of(kind):
            columns["gpu"] = Texts.from_numbers(columns["device"], self._gpu)
        if issubclass(kind, FromPython):
            columns |= self._stacks.origin_columns(columns["stack"], columns["stage"])
            columns["operator"] = columns["operator_name"]
        if kind is HostSample:
            columns |= self._stacks.sample_columns(columns["stack"], columns["gil_stack"], columns["state"])
        if kind is Graph:
            columns["nodes"] = self._graphs.column(columns["contents"])
        if kind is Kernel:
            columns["raw_name"] = columns["name"]
        if kind in (Kernel, Pending):
            columns["name"] = columns["name"].map(demangle)
        if kind is ApiCall:
            columns["kernel"] = columns["kernel"].map(demangle)
            keys = columns["result"].astype(np.int64) * 2 + columns["domain"].equals("driver")
            columns["error"] = Texts.from_numbers(keys, lambda key: error_name(key // 2, driver=bool(key % 2)))
        return Batch(kind, table.length, columns)

    def _gpu(self, device: int) -> str:
        known = (gpu.uuid for gpu in self.process.gpus if gpu.device == device)
        return next(known, f"{self.process.host}:{self.process.pid}:{device}" if device >= 0 else "")
