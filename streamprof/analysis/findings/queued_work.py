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
    if each_ns <= _USUAL_DELAY_NS:
        yield gpu.finding(
            "queued_work",
            "The gaps between many tiny kernels add up",
            total_ns(idle),
            f"There are {evidence.how_often(launches, 'kernels and copies')}, "
            f"and the GPU is idle for {duration(each_ns)} before each, on average, although it is queued.",
            "Fuse small kernels, so that there are fewer of them.",
            top_sites(idle),
            idle,
        )
        return
    finding = gpu.finding(
        "queued_work",
        "Work that has been launched waits to start",
        total_ns(idle),
        f"The GPU was idle for {duration(total_ns(idle))} although its next work was queued.",
        "Look for another process on this GPU, or a stream that waits for another GPU or for the host.",
        top_sites(idle),
        idle,
    )
    since, until = gpu.span
    if gaps := [gap for gap in gpu.device.longest_gaps if gap.cause == "queued" and since <= gap.start_ns < until]:
        finding.start_ns, finding.end_ns = gaps[0].start_ns, gaps[0].end_ns
        finding.evidence += f" The longest such gap is {duration(finding.end_ns - finding.start_ns)}."
    yield finding
