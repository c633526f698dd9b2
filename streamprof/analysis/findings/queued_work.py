"""Work has been launched, and the GPU is idle before it starts."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration

_USUAL_DELAY_NS = 5_000


def queued_work(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if not (idle := gpu.take_idle(lambda one: not one.is_long and one.activity != Activity.UNKNOWN)):
        return
    launches = sum(totals[0] for _, totals in gpu.account.work.items())
    each_ns = total_ns(idle) / max(launches, 1)
    are_tiny = each_ns <= _USUAL_DELAY_NS
    yield gpu.finding(
        "queued_work",
        "The gaps between many tiny kernels add up" if are_tiny else "Work that has been launched waits to start",
        total_ns(idle),
        f"There are {evidence.how_often(launches, 'kernels and copies')}, "
        f"and the GPU is idle for {duration(each_ns)} before each, on average, although it is queued.",
        "Fuse small kernels, so that there are fewer of them."
        if are_tiny
        else "Look for another process on this GPU, or a stream that waits for another GPU or for the host.",
        top_sites(idle),
        idle,
    )
