"""The results of the analysis, as data. docs/analysis.md defines each figure."""

from msgspec import Struct

from streamprof.analysis.collectives.results import CollectiveRow, Hang, RankRow
from streamprof.model.events import Trait, kinds_with


class Timing(Struct, kw_only=True):
    """The number and durations of some events."""

    count: int
    total_ns: int
    mean_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int
    max_at_ns: int
    """When the longest began."""


class Shape(Timing):
    """A kernel's launches with one grid and block."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    occupancy: float | None = None
    """The share of a multiprocessor's warps that such blocks can fill. It is None on a GPU that is not known."""


class KernelRow(Timing):
    """The kernels with one name."""

    name: str
    shapes: list[Shape]


class ApiRow(Timing):
    """The calls of one CUDA function."""

    name: str
    group: str
    failed: int


class CopyRow(Timing):
    """The copies in one direction, or all memsets."""

    name: str
    """The direction, or "set" for memsets."""
    bytes: int
    bytes_per_second: float
    """The rate while copying. It is 0 if the copies took no measurable time."""
    pageable_count: int
    pageable_ns: int
    tiny_count: int
    tiny_ns: int


class RangeRow(Timing):
    """The ranges with one name, and the GPU work launched inside them."""

    name: str
    gpu_ns: int
    kernels: int


class ErrorRow(Struct):
    """The calls of one CUDA function that failed with one error."""

    name: str
    error: str
    count: int
    total_ns: int
    first_at_ns: int


class Total(Struct):
    """The GPU work of one operator, stage, class or kernel."""

    name: str
    count: int
    total_ns: int


class IdleReason(Struct):
    """Why a line left the GPU idle. docs/analysis.md lists the reasons."""

    reason: str
    total_ns: int
    waiting_for: str = ""
    """The site that most often held the GIL, or at which the DataLoader's workers spent the most time."""


class SiteRow(Struct):
    """A line of Python, with the GPU work that it launched and the idle time that it caused."""

    site: str
    function: str
    count: int
    """How many kernels, copies and memsets it launched."""
    gpu_ns: int
    idle_ns: int
    idle_reasons: list[IdleReason]


class Cause(Struct, frozen=True):
    """Why a GPU was idle.

    `cause` is "call" or "range" if the host had not launched yet and was inside the one that `name` gives, and "host"
    if it was in its own code. It is "queued" if the work had been launched, and was waiting. It is "lost" where events
    were lost, and "unknown" if the launch was not seen.
    """

    cause: str
    name: str = ""
    total_ns: int = 0


class Gap(Struct):
    """An idle gap, with the cause of most of it."""

    start_ns: int
    end_ns: int
    cause: str
    name: str


class Device(Struct):
    """One physical GPU's busy time, idle time and memory."""

    gpu: str
    name: str
    ranks: list[int]
    start_ns: int
    span_ns: int
    busy_ns: int
    idle_ns: int
    comm_ns: int
    compute_ns: int
    overlap_ns: int
    idle_causes: list[Cause]
    longest_gaps: list[Gap]
    launch_delay: Timing | None
    live_bytes: int
    peak_bytes: int
    paused_ns: int = 0
    """The part of the span that is neither busy nor idle, because tracing was paused."""

    @property
    def traced_ns(self) -> int:
        return self.span_ns - self.paused_ns

    @property
    def busy_share(self) -> float:
        """The share of its traced time in which it was busy, from 0 to 1. It is 0 if no time was traced."""
        return _busy_share([self])


def _busy_share(devices: list[Device]) -> float:
    traced = sum(device.traced_ns for device in devices)
    return min(sum(device.busy_ns for device in devices) / traced, 1.0) if traced > 0 else 0.0


class Finding(Struct):
    """Something to fix, with the time that it costs, the evidence for it, and advice."""

    id: str
    title: str
    at_stake_ns: int
    evidence: str
    advice: str
    start_ns: int
    """With `end_ns`, a span of time in which the problem can be seen."""
    end_ns: int
    gpu: str = ""
    sites: list[str] = []
    """The lines to change, the likeliest first."""
    share: float = 0.0
    """The time at stake as a share of the steady state, and so of the mean step, or else of the whole run."""


class Budget(Struct):
    """A step's time. `stages` and `classes` each add up to `busy_ns`, and `idle` to the rest. The largest is first."""

    total_ns: int
    busy_ns: int
    stages: dict[str, int]
    classes: dict[str, int]
    idle: dict[str, int]


class SlowStep(Struct):
    """A steady step that took much longer than the usual one."""

    number: int
    start_ns: int
    budget: Budget
    difference: str
    """What it has that the usual step lacks, in words."""


class Steps(Struct, kw_only=True):
    """The steps of one process. All but `count` are of the steady ones."""

    count: int
    steady_count: int
    mean_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int
    range: str
    """The name of the ranges that mark the steps. It is empty if they were found from the launches."""
    pid: int
    rank: int
    gpu: str
    other_phases_ns: int
    """The time between steady steps that went to other work, such as evaluation."""
    budget: Budget
    """That of the mean step."""
    slowest: list[SlowStep]


class Steady(Struct, kw_only=True):
    """The run without its start-up and teardown. Busy and idle time are summed over GPUs."""

    start_ns: int
    end_ns: int
    busy_share: float
    busy_ns: int
    idle_ns: int
    gpu_work_ns: int
    """The summed durations of its GPU work."""
    startup_ns: int
    teardown_ns: int
    kernels: list[Total]
    sites: list[SiteRow]
    library_sites: list[SiteRow]


class CounterRow(Struct):
    """A metric that was sampled on a GPU. The mean is weighted by time."""

    name: str
    gpu: str
    unit: str
    mean: float
    max: float


class Results(Struct):
    """The fields of a report."""

    start_ns: int
    end_ns: int
    counts: dict[str, int]
    total_ns: dict[str, int]
    lost: int
    untimed: int
    late: int
    """How many events arrived after their span of time had been analysed. Idle causes leave them out."""
    coverage: float
    """The share of the time in which every process was traced. Counts and totals are of that part alone."""
    devices: list[Device]
    findings: list[Finding]
    kernels: list[KernelRow]
    api: list[ApiRow]
    copies: list[CopyRow]
    ranges: list[RangeRow]
    errors: list[ErrorRow]
    notes: list[str]
    """Anything that makes these figures incomplete or doubtful, in words."""
    sites: list[SiteRow] = []
    operators: list[Total] = []
    stages: list[Total] = []
    ranks: list[RankRow] = []
    collectives: list[CollectiveRow] = []
    hangs: list[Hang] = []
    classes: list[Total] = []
    counters: list[CounterRow] = []
    steps: Steps | None = None
    steady: Steady | None = None
    tracing_share: float = 0.0
    """An estimate of how much of the steady state, or else of the run, was idle time that tracing itself caused."""
    verdict: list[str] = []
    """What the report comes to, in a few sentences."""
    library_sites: list[SiteRow] = []
    """The part of the time of `sites` that was in a library, such as Transformers, by that library's lines."""

    @property
    def busy_share(self) -> float:
        """The share of its GPUs' traced time in which they were busy, from 0 to 1. It is 0 if no time was traced."""
        return _busy_share(self.devices)

    @property
    def cuda_events(self) -> int:
        """How many events it counts, other than host samples."""
        return sum(self.counts.values()) - self.counts.get("host_sample", 0)

    @property
    def gpu_work_ns(self) -> int:
        """The summed durations of all kernels, copies and memsets."""
        return sum(self.total_ns.get(kind.kind, 0) for kind in kinds_with(Trait.GPU_WORK))
