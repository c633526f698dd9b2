"""What the rules look at. A rule takes the time that it explains, so that no later rule can count it again."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streamprof.analysis.account import Account, WorkTime
from streamprof.analysis.backlog import HOST
from streamprof.analysis.classes import class_of
from streamprof.analysis.collectives.results import CollectiveResults
from streamprof.analysis.hardware import hardware_of
from streamprof.analysis.origins import Origins
from streamprof.analysis.pieces import SHORT, Activity
from streamprof.analysis.results import Cause, Device, Finding, Results
from streamprof.analysis.steps.finder import step_name
from streamprof.analysis.steps.steady import SteadyState
from streamprof.analysis.time_use import TimeAnalysis
from streamprof.analysis.work_keys import WorkKey

MIN_REPEATS = 20
"""How often something must happen before it counts as a pattern."""

_START_DELAY_NS = 10_000
_MAX_GPUS = 8
_MAX_SITES = 5
_FRAMEWORK_MARKS = {
    "pytorch": ("at::native", "triton_"),
    "cupy": ("cupy_",),
    "jax": ("_fusion", "wrapped_", "stream_executor"),
}


class Idle(NamedTuple):
    """Some idle time with one explanation. Tracing's own cost has been taken off."""

    site: str
    total_ns: int
    reason: str
    activity: Activity
    stall: int
    gil_site: str
    next_work: WorkKey | None
    """The work that ended its gaps, if they were long."""
    before_graph: bool
    label: Cause
    """The range or the call that the host spent most of those gaps in, other than a range that marks the steps."""
    library_site: str

    @property
    def is_long(self) -> bool:
        return self.stall != SHORT


class Work(NamedTuple):
    site: str
    total_ns: int
    """The time that it added to the GPU's busy time."""
    key: WorkKey
    time: WorkTime
    library_site: str

    @property
    def class_name(self) -> str:
        return class_of(self.key.kind, self.key.name)

    @property
    def mean_ns(self) -> float:
        return self.time.total_ns / self.time.launches


class Calls(NamedTuple):
    """The calls of one sort at one line."""

    site: str
    total_ns: int
    calls: int
    library_site: str


def total_ns(parts: Iterable[Idle | Work | Calls]) -> int:
    return sum(part.total_ns for part in parts)


def top_sites(parts: Iterable[tuple[str, int] | Idle | Work | Calls]) -> list[str]:
    """Returns the lines with the most time, without those under 5% of it.

    One line may run a whole library, as `trainer.train()` does. So the library's lines with over 20% follow.
    """
    times, in_libraries = Counter[str](), Counter[str]()
    for part in parts:
        times[part[0]] += part[1]
        in_libraries[getattr(part, "library_site", "")] += part[1]
    return [
        site
        for counter, min_share in ((times, 0.05), (in_libraries, 0.2))
        for site, time_ns in counter.most_common()
        if site and time_ns >= min_share * times.total()
    ][:_MAX_SITES]


class GpuEvidence:
    """One GPU's time in the steady state, or in the whole run if there is none."""

    def __init__(self, device: Device, account: Account, span: tuple[int, int], time: TimeAnalysis) -> None:
        self.device, self.account, self.span = device, account, span
        self.hardware = None if device.gpu.startswith("MIG") else hardware_of(device.name)
        self.time_ns = max(account.busy_ns + account.idle_ns, 1)
        keys, places, labels = time.backlog.keys.all, time.backlog.keys.places, list(time.backlog.labels)
        self._places = places.all
        self.work = [
            Work(
                self.site_of(keys[code]), times.busy_ns, keys[code], times, self._places[keys[code].place].library_site
            )
            for code, totals in account.work.items()
            if (times := WorkTime(*totals)).launches
        ]
        self.idle: list[Idle] = []
        self.tracing_ns = 0
        for one in account.lines.totals(places, time.stalls):
            place, stall = self._places[one.place], time.stalls.all[one.stall]
            next_work = keys[stall.next_work] if stall.next_work >= 0 else None
            explanation = one.reason, one.activity, one.stall, place.gil_site, next_work, stall.before_graph
            label = labels[HOST if step_name(labels[stall.label].name) else stall.label]
            self.idle.append(Idle(place.site, one.total_ns - one.tracing_ns, *explanation, label, place.library_site))
            self.tracing_ns += one.tracing_ns
        self.stall_ns = Counter[int]()
        for idle in self.idle:
            self.stall_ns[idle.stall] += idle.total_ns
        queued_ns = total_ns(idle for idle in self.idle if idle.activity == Activity.QUEUED)
        self.start_delays_ns = max(queued_ns - _START_DELAY_NS * account.gaps.total(), 0)
        """The time for which queued work waited, beyond the usual delay after the host launches onto an idle GPU."""
        self.kernels = [work for work in self.work if work.key.kind == "kernel"]

    def take_idle(self, holds: Callable[[Idle], object], most_ns: int | None = None) -> list[Idle]:
        """Takes the idle time that passes a test, or an even share of it up to a limit.

        With most of a stall go the calls in it, such as the launch that ends each gap.
        """
        taken = Counter[int]()
        for idle in filter(holds, self.idle):
            taken[idle.stall] += idle.total_ns
        owned = {stall for stall, time_ns in taken.items() if stall != SHORT and 2 * time_ns > self.stall_ns[stall]}
        share = 1 if most_ns is None else min(most_ns / max(taken.total(), 1), 1)
        parts, left = [], []
        for idle in self.idle:
            if holds(idle) or (idle.stall in owned and idle.activity != Activity.BETWEEN_CALLS):
                parts.append(idle._replace(total_ns=round(idle.total_ns * share)))
                idle = idle._replace(total_ns=idle.total_ns - parts[-1].total_ns)
            left.append(idle)
        self.idle = [idle for idle in left if idle.total_ns]
        return [idle for idle in parts if idle.total_ns]

    def site_of(self, key: WorkKey) -> str:
        return self._places[key.place].site

    def take_work(self, holds: Callable[[Work], object]) -> list[Work]:
        taken: list[Work] = []
        left: list[Work] = []
        for work in self.work:
            (taken if holds(work) else left).append(work)
        self.work = left
        return taken

    def calls(self, *activities: Activity) -> list[Calls]:
        return [
            Calls(self._places[key[0]].site, self.account.calls_ns[key], count, self._places[key[0]].library_site)
            for key, count in self.account.calls.items()
            if key[1] in activities
        ]

    def saving_ns(self, gpu_ns: float) -> int:
        """Returns what so much less GPU time would save. While the GPU waits for launches, it only waits longer."""
        return round(gpu_ns * self.account.busy_ns / max(self.account.busy_ns + self.stall_ns[SHORT], 1))

    def finding(
        self,
        id: str,
        title: str,
        stake: int,
        evidence: str,
        advice: str,
        sites: Sequence[str] = (),
        idle: Iterable[Idle] = (),
    ) -> Finding:
        """Returns a finding for this GPU. It points at a gap of the largest part of `idle`, or else at all its time."""
        largest = max(idle, key=lambda idle: idle.total_ns, default=None)
        start, end = self.account.examples.get(largest.stall, self.span) if largest else self.span
        return Finding(id, title, stake, evidence, advice, start, end, self.device.gpu, list(sites[:_MAX_SITES]))


class Evidence:
    """A report's figures, and what else the analysis knows that the report does not show."""

    def __init__(
        self, results: Results, collectives: CollectiveResults, run: SteadyState, time: TimeAnalysis, origins: Origins
    ) -> None:
        self.results, self.collectives = results, collectives
        self.workers = origins.workers()
        steady, codes = results.steady, time.backlog.gpus
        accounts = [
            (device, run.steady[codes[device.gpu]] if steady else run.whole(codes[device.gpu]))
            for device in results.devices
            if device.gpu in codes
        ]
        accounts.sort(key=lambda pair: -pair[1].idle_ns)
        span = (steady.start_ns, steady.end_ns) if steady else (results.start_ns, results.end_ns)
        self.gpus = [
            GpuEvidence(*pair, span, time) for pair in accounts[:_MAX_GPUS] if pair[1].busy_ns + pair[1].idle_ns
        ]
        """The GPUs with the most idle time."""
        self.time_ns = max((gpu.time_ns for gpu in self.gpus), default=max(span[1] - span[0], 1))
        """The time that stakes are shares of."""
        self.tracing_share = max((gpu.tracing_ns for gpu in self.gpus), default=0) / self.time_ns
        names = " ".join(row.name[:200] for row in results.kernels[:100])
        self.framework = next(
            (name for name, marks in _FRAMEWORK_MARKS.items() if any(map(names.__contains__, marks))), ""
        )
        """One of "pytorch", "cupy" and "jax", or empty."""
        if results.operators:
            self.framework = "pytorch"

    def advice(self, otherwise: str, **by_framework: str) -> str:
        return by_framework.get(self.framework, otherwise)

    def how_often(self, count: int, things: str) -> str:
        """Returns, for example, "161 syncs a step" or "20 syncs"."""
        steps = self.results.steps.steady_count if self.results.steps else 0
        return f"{count / steps:,.0f} {things} a step" if steps and count >= 1.5 * steps else f"{count:,} {things}"
