"""The launching thread does something else for a long time, which no other rule explains."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Idle, top_sites, total_ns
from streamprof.analysis.findings.stalls import describe_gaps, surroundings
from streamprof.analysis.results import Finding

_OVERLAP = (
    "Make that work cheaper, or do it while the GPU is busy: launch the next work first, or move it to another process."
)
_WORDS = {
    "python": ("The GPU waits while the host runs Python", _OVERLAP),
    "sleep": ("The GPU waits while the host sleeps", "Remove the sleep, or launch the next work before it."),
    "wait": (
        "The GPU waits while the host waits for a lock or another process",
        "Find what it waits for. If that is the next request, the GPU has time to spare.",
    ),
    "cuda_call": (
        "The GPU waits while the host is inside a slow CUDA call",
        "Make that call once, before the loop. Allocating pinned memory and building graphs are slow.",
    ),
    "host": (
        "The GPU waits while the host is in its own code",
        f"{_OVERLAP} Garbage collection and checkpoints look like this too. Record with host samples to see the line.",
    ),
}


def _group(idle: Idle) -> tuple[str, str]:
    """Gaps with lines are grouped by their reason, and the others by what surrounds them."""
    reason = idle.reason if idle.reason in _WORDS else "cuda_call"
    return reason, "" if idle.site else surroundings(idle)


def _is_in(group: tuple[str, str], idle: Idle) -> bool:
    return idle.is_long and _group(idle) == group


def host_stalls(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    times = Counter[tuple[str, str]]()
    for one in gpu.idle:
        times[_group(one)] += one.total_ns * one.is_long
    for group, _ in times.most_common(3):
        if idle := gpu.take_idle(partial(_is_in, group)):
            title, advice = _WORDS[group[0]]
            yield gpu.finding(
                "host_stalls", title, total_ns(idle), describe_gaps(gpu, idle), advice, top_sites(idle), idle
            )
