"""Turns one process's records into events. No I/O."""

import socket
import time
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.capture.cuda_names import error_name
from streamprof.capture.demangle import demangle
from streamprof.capture.messages import Table
from streamprof.model.batch import Batch, Texts
from streamprof.model.columns import columns_of
from streamprof.model.events import KINDS, ApiCall, Event, Gpu, Kernel, Pending, Process


class Translator:
    def __init__(self) -> None:
        self.process = Process(host=socket.gethostname())

    def translate(self, table: Table) -> Batch[Event]:
        if table.name in KINDS:
            return self._events(KINDS[table.name], table)
        rows = list(table.rows())
        if table.name == "started":
            started = rows[0]
            return self._news(start_ns=started.pop("time_ns"), state="running", **started)
        if table.name == "device":
            return self._news(gpus=tuple(Gpu(**row) for row in rows))
        return self._news(state="ended")

    def vanish(self) -> Batch[Event]:
        return self._news(state="vanished")

    def _news(self, **changes: Any) -> Batch[Event]:
        self.process = replace(self.process, end_ns=time.time_ns(), **changes)
        return Batch.of([self.process])

    def _events(self, kind: type[Event], table: Table) -> Batch[Event]:
        columns: dict[str, Any] = {**table.columns, "pid": self.process.pid}
        if "gpu" in columns_of(kind):
            columns["gpu"] = Texts.from_numbers(columns["device"], self._gpu)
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
