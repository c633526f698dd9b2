"""Python's garbage collector stops the launching thread."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.findings.stalls import describe_gaps
from streamprof.analysis.results import Finding


def garbage_collection(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if idle := gpu.take_idle(lambda idle: idle.reason == "gc"):
        yield gpu.finding(
            "garbage_collection",
            "Garbage collection stops the job",
            total_ns(idle),
            describe_gaps(gpu, idle, "while Python collected garbage"),
            "Call gc.freeze() once the model and the data are loaded, so that collections skip them. "
            "Remove any gc.collect() from the loop.",
            top_sites(idle),
            idle,
        )
