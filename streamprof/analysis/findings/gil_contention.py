"""Another thread holds the GIL while the launching thread needs it."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.findings.stalls import describe_gaps
from streamprof.analysis.names import short_site
from streamprof.analysis.results import Finding


def gil_contention(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if not (idle := gpu.take_idle(lambda idle: idle.reason == "gil")):
        return
    holders, waiting = top_sites((one.gil_site, one.total_ns) for one in idle), top_sites(idle)
    # While autograd's thread waits for the GIL, the line that called backward() is seen waiting for that thread.
    idle += gpu.take_idle(lambda one: one.reason == "wait" and one.site in waiting, total_ns(idle))
    held = f", which another thread held at {short_site(holders[0])}" if holders else ""
    yield gpu.finding(
        "gil_contention",
        "Another thread keeps the GIL from the launching thread",
        total_ns(idle),
        describe_gaps(gpu, idle, f"while the launching thread waited for the GIL{held}"),
        "Move that thread's work to another process, or make it do less in Python.",
        list(dict.fromkeys(holders[:2] + waiting)),
        idle,
    )
