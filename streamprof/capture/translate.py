"""Turns one process's records into events. No I/O."""

import socket
import time
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.capture.demangle import demangle
from streamprof.capture.messages import Table
from streamprof.model.batch import Batch, Texts
from streamprof.model.events import KINDS, Event, Gpu, GpuWork, Kernel, Process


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
        if issubclass(kind, GpuWork):
            devices, codes = np.unique(columns["device"], return_inverse=True)
            columns["gpu"] = Texts(codes.astype(np.int32), [self._gpu(device) for device in devices.tolist()])
        if kind is Kernel:
            raw = columns["raw_name"] = columns["name"]
            columns["name"] = Texts(raw.codes, [demangle(name) for name in raw.values])
        return Batch(kind, table.length, columns)

    def _gpu(self, device: int) -> str:
        known = (gpu.uuid for gpu in self.process.gpus if gpu.device == device)
        return next(known, f"{self.process.host}:{self.process.pid}:{device}")
