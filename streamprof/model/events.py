"""The event types.

These classes are the schema of everything else: batch columns, recordings and the wire are derived from their fields.
Every field has a default, which is what a source that lacks it gives.
"""

from typing import Annotated, ClassVar

import msgspec

Int32 = Annotated[int, "int32"]
Dim3 = tuple[int, int, int]


class Event(msgspec.Struct, frozen=True, gc=False, tag_field="kind"):
    """What all events have. Times are nanoseconds since the Unix epoch; an id that does not apply is -1."""

    kind: ClassVar[str]

    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    pid: Int32 = -1
    device: Int32 = -1
    stream: int = -1
    correlation_id: int = -1

    @property
    def timed(self) -> bool:
        """False if CUPTI could not time the event, as for work still running when its process exits."""
        return 0 < self.start_ns <= self.end_ns

    @property
    def duration_ns(self) -> int:
        """0 for an event that is not `timed`."""
        return self.end_ns - self.start_ns if self.timed else 0


class GpuWork(Event, frozen=True):
    """Something that ran on a GPU. It shares its `correlation_id` with the call, in the same process, that asked."""

    gpu: str = ""
    """The GPU's UUID. Unlike `device`, it means the same in every process."""
    context: int = -1
    graph_id: int = 0
    graph_node_id: int = 0


class Kernel(GpuWork, frozen=True, tag="kernel"):
    """A kernel's run. `name` is demangled and `raw_name` is not."""

    kind = "kernel"

    raw_name: str = ""
    grid: Dim3 = (0, 0, 0)
    block: Dim3 = (0, 0, 0)
    registers: Int32 = 0
    static_shared_bytes: Int32 = 0
    dynamic_shared_bytes: Int32 = 0


class Memcpy(GpuWork, frozen=True, tag="memcpy"):
    """A copy. An end that is in host memory has device -1."""

    kind = "memcpy"

    bytes: int = 0
    direction: str = ""
    src_memory: str = ""
    dst_memory: str = ""
    src_device: Int32 = -1
    dst_device: Int32 = -1


class Memset(GpuWork, frozen=True, tag="memset"):
    """A fill of memory with one value."""

    kind = "memset"

    bytes: int = 0
    value: int = 0
    memory: str = ""


class ApiCall(Event, frozen=True, tag="api"):
    """A call of the CUDA runtime or driver, timed on the thread that made it. `result` is its return code."""

    kind = "api"

    tid: int = -1
    context: int = -1
    domain: str = ""
    group: str = ""
    result: Int32 = 0


class Gpu(msgspec.Struct, frozen=True):
    """A GPU as one process sees it."""

    device: int
    uuid: str
    name: str


class Process(Event, frozen=True, tag="process"):
    """What is known of a traced process. A later event for the same process replaces an earlier one.

    `name` is the command's name, and the times run from the start of tracing to this news. `state` is "running",
    "ended", or "vanished" if it died too suddenly to send its last events.
    """

    kind = "process"

    host: str = ""
    state: str = ""
    gpus: tuple[Gpu, ...] = ()
    cupti_version: Int32 = 0
    cupti_path: str = ""


class Loss(Event, frozen=True, tag="loss"):
    """`count` events from between these times were dropped, at the stage that `name` gives."""

    kind = "loss"

    count: int = 0


KINDS: dict[str, type[Event]] = {cls.kind: cls for cls in (Kernel, Memcpy, Memset, ApiCall, Process, Loss)}
