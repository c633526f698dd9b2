"""The GPU is idle, and the events that would say why are missing."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration


def unexplained_idle(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if evidence.results.steady and (idle := gpu.take_idle(lambda one: one.activity == Activity.UNKNOWN)):
        yield gpu.finding(
            "unexplained_idle",
            "The GPU is idle, and the trace does not show why",
            total_ns(idle),
            f"For {duration(total_ns(idle))} of idle time, the next launch was not recorded, or events were lost.",
            "Record again with launch calls and host samples, as streamprof run does by default.",
            [],
        )
