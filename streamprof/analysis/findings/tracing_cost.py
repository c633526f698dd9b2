"""Tracing itself leaves the GPU idle. This is no fault of the job's."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration

_MIN_SLOWDOWN = 0.1


def tracing_cost(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    others_ns = gpu.account.idle_ns - gpu.tracing_ns
    if gpu.tracing_ns < min(_MIN_SLOWDOWN * (gpu.time_ns - gpu.tracing_ns), max(others_ns, 0.05 * gpu.time_ns)):
        return
    in_graphs = 2 * gpu.account.graph_nodes > sum(work.time.launches for work in gpu.kernels)
    yield gpu.finding(
        "tracing_cost",
        f"Tracing {'each node of its graphs' if in_graphs else 'so many launches'} slows the job",
        gpu.tracing_ns,
        f"An estimated {duration(gpu.tracing_ns)} of idle time is the profiler's own, and is not there without it.",
        "The job needs no change. To trace at less cost, use "
        + ("--graphs whole, which times each replay and not its kernels." if in_graphs else "--budget 1%."),
        [],
    )
