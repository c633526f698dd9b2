"""The next batch is not ready when the GPU is."""

import re
from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Idle, top_sites, total_ns
from streamprof.analysis.findings.stalls import before_large_copy, describe_gaps
from streamprof.analysis.names import short_site
from streamprof.analysis.results import Finding

_LOADING_RANGE = re.compile(r"dataloader|(next|get|load|fetch)[ _]?(batch|data)|data[ _]?load", re.IGNORECASE)


def _is_loading(idle: Idle) -> bool:
    """Without samples, a range's name or the upload that follows a gap has to tell."""
    if idle.reason == "dataloader":
        return True
    named = idle.label.cause == "range" and _LOADING_RANGE.search(idle.label.name)
    return idle.reason == "host" and bool(named or (not idle.label.name and before_large_copy(idle, "HtoD")))


def data_loading(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    workers = top_sites(evidence.workers.items())[:2]
    if idle := gpu.take_idle(_is_loading):
        hot = f" The loader's workers spend most time at {short_site(workers[0])}." if workers else ""
        yield gpu.finding(
            "data_loading",
            "The GPU waits for input data",
            total_ns(idle),
            describe_gaps(gpu, idle) + hot,
            evidence.advice(
                "Prepare the next batches in other processes while the GPU works, or make each one cheaper.",
                pytorch="Make each sample cheaper to load, move its slowest transform to the GPU, or give the "
                "DataLoader more num_workers, with pin_memory=True and persistent_workers=True.",
            ),
            list(dict.fromkeys(workers + top_sites(idle))),
            idle,
        )
