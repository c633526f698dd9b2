"""The kinds of event.

These classes are the schema of everything else: batch columns, recordings and the wire are derived from their fields,
and their traits say how the analysis, the timeline and the exports treat them. Every field has a default, which is
what a source that lacks the field gives.
"""

from collections.abc import Iterator
from enum import Flag, auto
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec

__all__ = [
    "ApiCall",
    "Collective",
    "Communicator",
    "Event",
    "Frame",
    "Gpu",
    "GpuWork",
    "Graph",
    "GraphNode",
    "HostSample",
    "Kernel",
    "Loss",
    "Memcpy",
    "Memory",
    "Memset",
    "Overhead",
    "Pause",
    "Pending",
    "Process",
    "Range",
    "RankSummary",
    "Resource",
    "Sample",
    "Step",
    "Summary",
    "Sync",
    "UnifiedMemory",
]

Int32 = Annotated[int, "int32"]
Time = Annotated[int, "time"]
"""Nanoseconds since the Unix epoch, or 0 for none. A replay and `relative=true` shift the fields of this type."""
Dim3 = tuple[int, int, int]


class Trait(Flag):
    """What a kind of event is like. Code that is not about one particular kind tests these, not the type."""

    GPU_WORK = auto()
    """It occupies a GPU, so it counts as busy time and is drawn on its stream. Subclasses of `GpuWork` have this."""
    THREAD_LANE = auto()
    """It is a span of a host thread's time, drawn in that thread's lane. The kind needs `tid` and `lane`."""
    COUNTER = auto()
    """It gives a quantity's value at a time, drawn as a track. The kind needs `gpu` and `series`."""
    CONTROL = auto()
    """It describes the stream and not the program. Filters' conditions do not apply to it."""
    STATE = auto()
    """It gives a current state, which a later event replaces. It is not kept in the timeline or counted in totals."""


class Series(NamedTuple):
    """Where a kind with the `COUNTER` trait has its values."""

    value: str
    """The field that holds the value."""
    name: str | None = None
    """The track's name, or None if each event's `name` field gives it."""
    unit: str | None = None
    """The value's unit, or None if each event's `unit` field gives it."""


class Event(msgspec.Struct, frozen=True, gc=False, tag_field="kind"):
    """What all events have. Times are nanoseconds since the Unix epoch; an id that does not apply is -1."""

    kind: ClassVar[str]
    traits: ClassVar[Trait] = Trait(0)
    lane: ClassVar[str]
    """With `THREAD_LANE`, the name of the thread's lane that it is drawn in. A `depth` field gives the lane rows."""
    series: ClassVar[Series]
    """With `COUNTER`, where its values are."""

    name: str = ""
    start_ns: Time = 0
    end_ns: Time = 0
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
        """`end_ns - start_ns`, or 0 for an event that is not `timed`."""
        return self.end_ns - self.start_ns if self.timed else 0


class Frame(msgspec.Struct, frozen=True, gc=False):
    """One call in a Python stack."""

    file: str
    line: int
    function: str


Stack = tuple[Frame, ...]


class FromPython(Event, frozen=True):
    """An event that Python code caused. What is not known is left empty."""

    stack: Stack = ()
    """The Python frames that caused it, outermost first."""
    site: str = ""
    """The "file:line" of the innermost frame in the user's own code, or else the innermost outside the framework."""
    operator: str = ""
    """The outermost PyTorch operator, such as "aten::linear", or in a backward pass the autograd node."""
    stage: str = ""
    """One of "forward", "backward", "optimizer" or empty."""


class GpuWork(FromPython, frozen=True):
    """Something that ran on a GPU. The call that launched it has the same `pid` and `correlation_id`."""

    traits = Trait.GPU_WORK

    gpu: str = ""
    """The GPU's UUID. Unlike `device`, it means the same in every process."""
    context: int = -1
    graph_id: int = 0
    graph_node_id: int = 0
    launch_ns: Time = 0
    """When the call that launched it began, or 0 if that was not seen."""
    tid: int = -1
    """The thread that made that call."""
    range: str = ""
    """The name of the innermost range that was open at its launch. `range_id` is that range's id."""
    range_id: int = -1
    external_id: int = -1


class Kernel(GpuWork, frozen=True, tag="kernel"):
    """One execution of a kernel. `name` is demangled and `raw_name` is not."""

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
    fill: int = 0
    memory: str = ""


class GraphNode(msgspec.Struct, frozen=True, gc=False):
    """The nodes of a graph that have one name and were captured at one line."""

    name: str
    count: int
    site: str = ""
    operator: str = ""


class Graph(GpuWork, frozen=True, tag="graph"):
    """One replay of a CUDA graph that was traced whole, so that its nodes were not timed. `stack` is its launch's."""

    kind = "graph"

    nodes: tuple[GraphNode, ...] = ()
    """The kernels, copies and memsets that were captured into it, if they are known. There are at most 256 entries."""


class Collective(FromPython, frozen=True, tag="collective"):
    """One rank's part in a collective, a send or a receive. It arrives when its kernels have ended.

    `name` is the operation, such as "all_reduce". Its times run from its first kernel's start to its last one's end, so
    the members of a group have the same times. One that launched no kernel is not `timed`.
    """

    kind = "collective"

    gpu: str = ""
    tid: int = -1
    launch_ns: Time = 0
    """When the host called it, or launched the graph that holds it."""
    communicator: str = ""
    """An id that is the same on every rank of the communicator."""
    rank: Int32 = -1
    """This process's rank in the communicator, which has `size` ranks."""
    size: Int32 = -1
    sequence: int = -1
    """How many collectives came before it on this communicator. A send or a receive counts only its pair's."""
    bytes: int = 0
    """The size of its whole buffer, as nccl-tests counts it. For an all-gather, that is the output."""
    peer: Int32 = -1
    """The rank at the other end of a send or a receive, or the root of a broadcast or a reduce."""
    graph_id: int = 0


class Communicator(FromPython, frozen=True, tag="communicator"):
    """How far one rank has got on one communicator. A later event replaces it.

    If something is unfinished, `name`, `sequence`, `bytes`, `peer`, `stack` and `start_ns` are those of the oldest
    such call. Otherwise `name` is empty, and `sequence` is that of the collective to come. `end_ns` is the present.
    """

    kind = "communicator"
    traits = Trait.STATE

    gpu: str = ""
    tid: int = -1
    """The thread that last called it."""
    now_site: str = ""
    """From a broker, the rank's current line. `now_reason` is a host sample's reason, or "gpu" for a long kernel."""
    now_reason: str = ""
    communicator: str = ""
    rank: Int32 = -1
    size: Int32 = -1
    sequence: int = -1
    entered: int = 0
    """How many collectives the host has called on it, finished or not, without sends and receives. -1 if not known."""
    bytes: int = 0
    peer: Int32 = -1
    destroyed: bool = False
    """True in the last event of one that the program has destroyed or aborted."""


class ApiCall(FromPython, frozen=True, tag="api"):
    """A call of the CUDA runtime or driver, timed on the thread that made it. `result` is its return code."""

    kind = "api"
    traits = Trait.THREAD_LANE
    lane = "calls"

    tid: int = -1
    context: int = -1
    domain: str = ""
    group: str = ""
    result: Int32 = 0
    error: str = ""
    """The name of `result`, unless that is 0."""
    kernel: str = ""
    """For a launch, the kernel's demangled name."""
    phase: str = "call"
    """With `enter_exit`, each call makes two events: "enter", an instant, and "exit", which spans the call."""


class Sync(FromPython, frozen=True, tag="sync"):
    """A wait for a context, a stream or an event, which `name` gives."""

    kind = "sync"

    context: int = -1
    event_id: int = -1


class Range(Event, frozen=True, tag="range"):
    """A named span of a thread's or a task's time. It arrives after all the GPU work that was launched inside it.

    `form` is "block" for `streamprof.range`; "push", "start" or "mark" for NVTX; "annotation" or "operator" for Kineto.
    """

    kind = "range"
    traits = Trait.THREAD_LANE
    lane = "ranges"

    tid: int = -1
    range_id: int = -1
    parent_id: int = -1
    depth: Int32 = 0
    """How many of its own thread's ranges it lies inside."""
    domain: str = ""
    form: str = ""
    tags: dict[str, Any] = msgspec.field(default_factory=dict)
    closed: bool = True
    """False if it was still open when tracing ended or paused, which is then its end."""
    gpu_ns: int = 0
    """The summed durations of its kernels, copies and sets, those of inner ranges included."""
    kernels: int = 0
    gpu_start_ns: Time = 0
    gpu_end_ns: Time = 0


class Memory(FromPython, frozen=True, tag="memory"):
    """An allocation, a free or a change to a pool, which `name` gives."""

    kind = "memory"
    traits = Trait.COUNTER
    series = Series("live_bytes", "allocated", "bytes")

    gpu: str = ""
    context: int = -1
    memory: str = ""
    address: int = 0
    bytes: int = 0
    live_bytes: int = 0
    """Afterwards, how much of this GPU's memory the process has allocated since tracing began, and not freed."""
    pool: int = 0
    pool_bytes: int = 0
    pool_used_bytes: int = 0


class Resource(Event, frozen=True, tag="resource"):
    """A context, a stream or a module, which `name` gives, was "created", "destroyed", or "found" as tracing began."""

    kind = "resource"

    gpu: str = ""
    context: int = -1
    action: str = ""
    module_id: int = -1
    bytes: int = 0


class UnifiedMemory(Event, frozen=True, tag="unified_memory"):
    """A "migration" of managed memory, or a "gpu_fault" or "cpu_fault" on it."""

    kind = "unified_memory"

    gpu: str = ""
    address: int = 0
    bytes: int = 0
    count: int = 0
    src_device: Int32 = -1
    dst_device: Int32 = -1
    cause: str = ""


class Overhead(Event, frozen=True, tag="overhead"):
    """Time that CUPTI or the driver took for itself."""

    kind = "overhead"

    tid: int = -1


class Sample(Event, frozen=True, tag="sample"):
    """A metric's value over a span, for a whole GPU, whoever is using it."""

    kind = "sample"
    traits = Trait.COUNTER
    series = Series("value")

    gpu: str = ""
    value: float = 0.0
    unit: str = ""


class Pending(FromPython, frozen=True, tag="pending"):
    """A call or GPU work that is taking long, from its start until now. It is repeated until that finishes.

    `what` is "call" for a call that has not returned, or the `kind` of GPU work that is unfinished.
    """

    kind = "pending"
    traits = Trait.STATE

    what: str = ""
    gpu: str = ""
    context: int = -1
    tid: int = -1
    range: str = ""
    range_id: int = -1
    external_id: int = -1

    @property
    def age_ns(self) -> int:
        """How long it has been running or waiting."""
        return self.duration_ns


class HostSample(Event, frozen=True, tag="host_sample"):
    """Consecutive samples of one thread that all had the same stack. `name` is its innermost function.

    The first was taken at `start_ns`, and the rest at about even steps. `end_ns` is one step after the last.
    """

    kind = "host_sample"
    traits = Trait.THREAD_LANE
    lane = "python"

    stack: Stack = ()
    site: str = ""
    tid: int = -1
    samples: Int32 = 0
    reason: str = ""
    """What the thread was doing: "dataloader", "gc", "compile", "import", "io", "sleep", "gil", "wait" or "python"."""
    gil_site: str = ""
    """With the reason "gil", the site of the thread that held the GIL."""
    worker: Int32 = -1
    """If the thread is in a child process that is not traced itself, such as a DataLoader's worker, that one's pid."""


class Step(Event, frozen=True, tag="step"):
    """One turn of a process's loop, found from its launches. Only a subscriber that names this kind gets it."""

    kind = "step"
    traits = Trait.THREAD_LANE
    lane = "steps"

    gpu: str = ""
    tid: int = -1
    number: int = 0
    """How many steps came before it in its process."""
    gpu_ns: int = 0
    """The summed durations of its kernels, graphs and uploads."""
    kernels: int = 0


class Summary(Event, frozen=True, tag="summary"):
    """A GPU's figures over a window of time. Nodes of a large job send these in place of every kernel."""

    kind = "summary"

    gpu: str = ""
    busy_ns: int = 0
    compute_ns: int = 0
    comm_ns: int = 0
    overlap_ns: int = 0
    paused_ns: int = 0


class RankSummary(Event, frozen=True, tag="rank_summary"):
    """A rank's figures since its last such event. A node sends these in place of every collective and host sample."""

    kind = "rank_summary"

    gpu: str = ""
    rank: Int32 = -1
    busy_ns: int = 0
    compute_ns: int = 0
    comm_ns: int = 0
    paused_ns: int = 0
    operations: tuple[tuple[str, str, str, int, int], ...] = ()
    """Each has a communicator, a library, a name, bytes and a size."""
    calls: tuple[tuple[int, int, int, int, int, int, int, int], ...] = ()
    """A sample of its collectives, and the totals of the rest. docs/cluster.md gives the columns."""
    lines: tuple[tuple[str, str, int], ...] = ()
    """The sites with the most time, each with its reason and its nanoseconds."""


class Gpu(msgspec.Struct, frozen=True):
    """A GPU as one process sees it."""

    device: int
    uuid: str
    name: str


class Process(Event, frozen=True, tag="process"):
    """The current state of a traced process. A later event for the same process replaces an earlier one.

    `name` is the command's name, and the times run from the start of tracing to this event. `state` is "running",
    "ended", "vanished" if it died too suddenly to send its last events, or "cut_off" if it outlived the program that
    was being profiled.
    """

    kind = "process"
    traits = Trait.CONTROL | Trait.STATE

    host: str = ""
    state: str = ""
    paused_since_ns: Time = 0
    """While its tracing is paused, when that began. Otherwise 0."""
    budget: float = 0.0
    """If it is traced only in windows, the share of its time that they may cost."""
    rank: Int32 = -1
    local_rank: Int32 = -1
    world_size: Int32 = -1
    gpus: tuple[Gpu, ...] = ()
    clock_offset_ns: int = 0
    """For a process whose events come through a broker, an estimate of how far ahead its host's clock is."""
    cupti_version: Int32 = 0
    cupti_path: str = ""


class Pause(Event, frozen=True, tag="pause"):
    """A span in which a process's GPU work was not traced. It arrives as it ends.

    `name` is "paused", or "resuming" for the time from there to the first traced work.
    """

    kind = "pause"
    traits = Trait.CONTROL


class Loss(Event, frozen=True, tag="loss"):
    """`count` events from between these times were dropped, at the stage that `name` gives."""

    kind = "loss"
    traits = Trait.CONTROL

    count: int = 0


def _kinds_under(base: type[Event]) -> Iterator[type[Event]]:
    for cls in base.__subclasses__():
        if "kind" in vars(cls):
            yield cls
        yield from _kinds_under(cls)


KINDS: dict[str, type[Event]] = {cls.kind: cls for cls in _kinds_under(Event)}
"""Every kind that is defined above, by its `kind`."""


def kinds_with(traits: Trait) -> tuple[type[Event], ...]:
    """Returns the kinds that have any of the traits."""
    return tuple(cls for cls in KINDS.values() if cls.traits & traits)
