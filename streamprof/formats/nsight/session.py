"""What an export says of its clock, its processes and its GPUs.

The tables that hold the job's environment, command lines and output are never read.
"""

import os
from collections import defaultdict

import numpy as np

from streamprof.formats.nsight.database import Database, Text
from streamprof.model.columns import Array
from streamprof.model.events import Gpu

# A global id has a thread's id in its low 24 bits, its process's id in the next 24, and its machine's above those.
ID_BITS = 24
ID_MASK = (1 << ID_BITS) - 1

# Times count from the session's start, unless `--ts-normalize` has made them count from the epoch. This is 18 years.
_LONGEST_SESSION_NS = 1 << 59
_LOSS_WARNINGS = "text LIKE '%not all % might have been collected%' OR text LIKE '%events were dropped%'"


class Session:
    """A process is known by its key, which is its global id without the bits of a thread."""

    def __init__(self, database: Database, title: str) -> None:
        self._title = title
        self.start_ns = max((ns for (ns,) in database.rows("TARGET_INFO_SESSION_START_TIME", utcEpochNs=0)), default=0)
        self.duration_ns = max((ns for (ns,) in database.rows("ANALYSIS_DETAILS", duration=0)), default=0)
        has_warnings = "text" in database.columns("DIAGNOSTIC_EVENT")
        self.may_lack_events = has_warnings and any(database.read("DIAGNOSTIC_EVENT", _LOSS_WARNINGS, severity=0))
        self.ranks = {id >> ID_BITS: rank for id, rank in database.rows("MPI_RANKS", globalTid=0, rank=-1)}
        # A process may have set its name to its whole command line.
        self.names = {
            id >> ID_BITS: os.path.basename(name.partition(" ")[0])
            for id, name in database.rows("PROCESSES", globalPid=0, name=Text("name"))
        }
        self.autograd_threads: defaultdict[int, list[int]] = defaultdict(list)
        for chunk in database.read("ThreadNames", globalTid=0, nameId=-1):
            is_autograd = database.strings(chunk["nameId"]).test(lambda name: name.startswith("pt_autograd"))
            for id in chunk["globalTid"][is_autograd].tolist():
                self.autograd_threads[id >> ID_BITS].append(id & ID_MASK)

        uuid, name = Text("uuid"), Text("name")
        self._gpus = {id: rest for id, *rest in database.rows("TARGET_INFO_CUDA_GPU", deviceId=0, uuid=uuid, name=name)}
        self._gpus |= {id: rest for id, *rest in database.rows("TARGET_INFO_GPU", id=0, uuid=uuid, name=name)}
        devices = database.rows("TARGET_INFO_CUDA_DEVICE", pid=-1, cudaId=-1, gpuId=-1, uuid=uuid)
        self._devices = {(pid, device): rest for pid, device, *rest in devices}

    @property
    def has_unclear_devices(self) -> bool:
        """Whether a process's device numbers could mean any of several GPUs, as before schema 3.16.4."""
        return len(self._gpus) > 1 and not self._devices

    def epoch_ns(self, times: Array) -> Array:
        return np.where(times < _LONGEST_SESSION_NS, times + self.start_ns, times)

    def gpu(self, key: int, device: int) -> Gpu:
        """Returns the GPU that a process knows by a number, which depends on its CUDA_VISIBLE_DEVICES."""
        id, own_uuid = self._devices.get((key & ID_MASK, device), (device, ""))
        uuid, name = self._gpus.get(id := id if id >= 0 else device, ("", ""))
        # A MIG instance has a UUID of its own.
        if uuid := own_uuid or uuid:
            return Gpu(device, uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}", name or "GPU")
        return Gpu(device, f"{self._title}: GPU {id}", name or "GPU")
