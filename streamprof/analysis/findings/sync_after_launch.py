"""The host waits for results, so the GPU's queue runs empty and every launch's delay shows."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import MIN_REPEATS, Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration


def sync_after_launch(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    # A download into pageable memory waits inside the copy.
    downloads = [work for work in gpu.work if work.key.direction == "DtoH"]
    sites = {work.site for work in downloads}
    syncs = gpu.calls(Activity.SYNC)
    waits = syncs + [calls for calls in gpu.calls(Activity.COPY) if calls.site in sites]
    count = max(sum(calls.calls for calls in syncs), sum(work.time.launches for work in downloads))
    if count < min(MIN_REPEATS, evidence.results.steps.steady_count if evidence.results.steps else MIN_REPEATS):
        return
    # Without the waits, the host would use their time to get ahead. That hides short gaps, up to that much.
    most_ns = min(total_ns(waits), total_ns(one for one in gpu.idle if not one.is_long) - gpu.start_delays_ns)
    if idle := gpu.take_idle(lambda one: not one.is_long and one.activity != Activity.UNKNOWN, max(most_ns, 0)):
        yield gpu.finding(
            "sync_after_launch",
            "The host waits for the GPU too often",
            total_ns(idle),
            f"There are {evidence.how_often(count, 'syncs')}. Each empties the GPU's queue, "
            f"so it was idle for {duration(total_ns(idle))} while the host launched more.",
            evidence.advice(
                "Queue the next work before waiting, and wait only when the host needs the result.",
                pytorch="Keep values on the GPU, and read them every so many steps. .item(), .cpu(), .tolist(), "
                "printing a tensor, testing one in an if and indexing with a mask all wait.",
                jax="Read results every so many steps. float(), printing and block_until_ready() all wait.",
                cupy="Keep values on the GPU. .get(), float() and testing an array in an if all wait.",
            ),
            top_sites(waits),
            idle,
        )
