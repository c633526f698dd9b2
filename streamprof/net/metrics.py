"""Serves /metrics, in Prometheus's text format."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamprof.analysis.collectives.results import CollectiveResults, Hang
from streamprof.analysis.names import short_name
from streamprof.analysis.report import Report
from streamprof.net.dashboard.feed import Feed

MAX_LABEL_VALUES = 200
OTHER = "(other)"

_MAX_LABEL_LENGTH = 200

# Each metric's labels and help text. Names that end in _total are counters, and the others are gauges.
_METRICS = {
    "gpu_busy_seconds_total": (["gpu"], "Time with a kernel, a copy or a memset running."),
    "gpu_idle_seconds_total": (["gpu", "cause"], "Time between work, by cause."),
    "gpu_paused_seconds_total": (["gpu"], "Time between work in which tracing was paused."),
    "gpu_communication_seconds_total": (["gpu"], "Time with a communication kernel running."),
    "gpu_allocated_bytes": (["gpu"], "Memory that traced processes have allocated and not freed."),
    "kernel_runs_total": (["kernel"], "Kernels that have finished."),
    "kernel_seconds_total": (["kernel"], "GPU time of the kernels that have finished."),
    "api_calls_total": (["call"], "CUDA calls that have returned."),
    "api_seconds_total": (["call"], "Host time of the CUDA calls that have returned."),
    "api_errors_total": (["call", "error"], "CUDA calls that have failed."),
    "copied_bytes_total": (["direction"], "Bytes copied by memcpys or filled by memsets."),
    "steps_total": ([], "Steps that have ended, in one process."),
    "step_seconds": (["statistic"], "The mean, p50, p99 and max of the steady steps."),
    "step_part_seconds": (["part"], "The mean steady step's time, by class of work and by reason for being idle."),
    "steady_busy_ratio": ([], "The GPUs' busy share, without start-up."),
    "rank_waiting_seconds_total": (["rank"], "Time in collectives that went on waiting for a later rank."),
    "rank_late_seconds_total": (["rank"], "How much later than the median rank it came to collectives."),
    "straggler_seconds": (["rank", "site"], "For a rank that the others wait for, the time that this has cost."),
    "collectives_total": (["operation"], "Collectives that have finished, summed over ranks."),
    "collective_seconds_total": (["operation"], "Time in collectives, summed over ranks."),
    "collective_bytes_total": (["operation"], "The sizes of those collectives."),
    "hangs": ([], "Collectives that ranks are stuck in."),
    "hang_seconds": (["communicator", "operation", "sequence", "bytes", "reason"], "How long a hang has lasted."),
    "hang_waiting_ranks": (["communicator"], "Ranks that are waiting in a hang."),
    "hang_absent_rank": (["communicator", "rank", "state", "site"], "1 for a rank that a hang is waiting for."),
    "lost_events_total": ([], "Events dropped at any stage."),
    "untimed_events_total": ([], "Events with no usable times."),
    "oldest_pending_seconds": ([], "The age of the oldest blocked call or unfinished launch."),
    "paused_processes": ([], "Processes whose tracing is paused."),
    "coverage_ratio": ([], "The share of the time in which every process was traced."),
    "lag_seconds": ([], "From the end of the latest GPU work to its arrival."),
}

# These have only the few series that hold now, so their labels need no limit.
_TRANSIENT = ("step_part_seconds", "straggler_seconds", "hang_seconds", "hang_waiting_ranks", "hang_absent_rank")
_MAX_STRAGGLERS = 16

Point = tuple[str, tuple[str, ...], float]


class Metrics:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._known: defaultdict[str, set[str]] = defaultdict(set)
        self._values: defaultdict[str, dict[tuple[str, ...], float]] = defaultdict(dict)

    async def render(self) -> bytes:
        fresh: defaultdict[tuple[str, tuple[str, ...]], float] = defaultdict(float)
        for name, labels, value in await self._all_points():
            capped = map(self._capped, _METRICS[name][0], labels)
            fresh[name, tuple((label[-_MAX_LABEL_LENGTH:] for label in labels) if name in _TRANSIENT else capped)] += (
                value
            )
        for name in _TRANSIENT:
            self._values.pop(name, None)
        for (name, labels), value in fresh.items():
            # Late work reduces the idle time slightly, and Prometheus would read a falling counter as a restart.
            floor = self._values[name].get(labels, 0) if name.endswith("_total") else 0
            self._values[name][labels] = max(value, floor)
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        for name, (labels, help) in _METRICS.items():
            family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"streamprof_{name}", help, labels=labels
            )
            for values, value in self._values[name].items():
                family.add_metric(values, value)
            yield family

    def _capped(self, label: str, value: str) -> str:
        """Limits a label's distinct values. The first keep their own series, and later ones all become `OTHER`."""
        known, value = self._known[label], value[:_MAX_LABEL_LENGTH]
        if len(known) < MAX_LABEL_VALUES:
            known.add(value)
        return value if value in known else OTHER

    async def _all_points(self) -> list[Point]:
        report, collectives = await self._feed.analyzer.inspect(lambda one: (one.report(), one.collectives.results()))
        return [
            *self._points(report),
            *_step_points(report),
            *_collective_points(collectives),
            *_hang_points(self._feed.hangs()),
        ]

    def _points(self, report: Report) -> Iterator[Point]:
        for device in report.devices:
            yield "gpu_busy_seconds_total", (device.gpu,), device.busy_ns / 1e9
            yield "gpu_paused_seconds_total", (device.gpu,), device.paused_ns / 1e9
            yield "gpu_communication_seconds_total", (device.gpu,), device.comm_ns / 1e9
            yield "gpu_allocated_bytes", (device.gpu,), device.live_bytes
            for cause in device.idle_causes:
                yield "gpu_idle_seconds_total", (device.gpu, cause.cause), cause.total_ns / 1e9
        for kernel in report.kernels:
            yield "kernel_runs_total", (short_name(kernel.name),), kernel.count
            yield "kernel_seconds_total", (short_name(kernel.name),), kernel.total_ns / 1e9
        for call in report.api:
            yield "api_calls_total", (call.name,), call.count
            yield "api_seconds_total", (call.name,), call.total_ns / 1e9
        yield from (("api_errors_total", (row.name, row.error), row.count) for row in report.errors)
        yield from (("copied_bytes_total", (row.name,), row.bytes) for row in report.copies)
        yield "lost_events_total", (), report.lost
        yield "untimed_events_total", (), report.untimed
        yield "oldest_pending_seconds", (), max((event.age_ns for event in self._feed.pending()), default=0) / 1e9
        yield "paused_processes", (), sum(one.paused_since_ns > 0 for one in self._feed.hub.processes.values())
        yield "coverage_ratio", (), report.coverage
        yield "lag_seconds", (), (self._feed.lag_ns or 0) / 1e9 if self._feed.moving else 0


def _step_points(report: Report) -> Iterator[Point]:
    if (steps := report.steps) and report.steady:
        yield "steps_total", (), steps.count
        yield "steady_busy_ratio", (), report.steady.busy_share
        for statistic in ("mean", "p50", "p99", "max"):
            yield "step_seconds", (statistic,), getattr(steps, f"{statistic}_ns") / 1e9
        parts = steps.budget.classes | {f"idle_{reason}": time_ns for reason, time_ns in steps.budget.idle.items()}
        yield from (("step_part_seconds", (part,), time_ns / 1e9) for part, time_ns in parts.items())


def _collective_points(results: CollectiveResults) -> Iterator[Point]:
    for rank in results.ranks:
        if rank.count:
            yield "rank_waiting_seconds_total", (str(rank.rank),), rank.waiting_ns / 1e9
            yield "rank_late_seconds_total", (str(rank.rank),), rank.late_ns / 1e9
    for row in results.collectives:
        yield "collectives_total", (row.name,), row.count
        yield "collective_seconds_total", (row.name,), row.total_ns / 1e9
        yield "collective_bytes_total", (row.name,), row.bytes * row.count
    if found := results.stragglers:
        for place, late in enumerate(found.ranks[:_MAX_STRAGGLERS]):
            site = found.lines[0].site if found.lines and place == 0 else ""
            yield "straggler_seconds", (str(late.rank), site), min(late.late_ns, found.at_stake_ns) / 1e9


def _hang_points(hangs: list[Hang]) -> Iterator[Point]:
    yield "hangs", (), len(hangs)
    longest: dict[tuple[str, ...], int] = {}
    absent: set[tuple[str, ...]] = set()
    for hang in hangs:
        labels = hang.communicator, hang.name, str(hang.sequence), str(hang.bytes), hang.reason
        longest[labels] = max(longest.get(labels, 0), hang.duration_ns)
        absent.update((hang.communicator, str(one.rank), one.state, one.site) for one in hang.culprits)
        yield "hang_waiting_ranks", (hang.communicator,), len(hang.waiting)
    yield from (("hang_seconds", labels, duration_ns / 1e9) for labels, duration_ns in longest.items())
    yield from (("hang_absent_rank", labels, 1) for labels in sorted(absent))
