"""Long kernels have too few blocks to use more than a part of the GPU."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Work
from streamprof.analysis.findings.slow_kernels import LONG_ENOUGH_NS, slow_kernels
from streamprof.analysis.results import Finding


def _filled(gpu: GpuEvidence, work: Work) -> float:
    """Returns the share of the multiprocessors that its blocks can use, or 1 if that is not known."""
    return work.key.size / gpu.hardware.multiprocessors if gpu.hardware and work.key.size else 1


def small_grids(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    return slow_kernels(
        gpu,
        lambda work: (
            _filled(gpu, work) <= 0.5 and work.mean_ns >= LONG_ENOUGH_NS and work.class_name != "communication"
        ),
        # A kernel that is split further is seldom faster in full proportion.
        lambda work: work.total_ns * (1 - max(_filled(gpu, work), 0.25)),
        id="small_grids",
        title="Kernels are too small to fill the GPU",
        fault="have blocks for at most half of the multiprocessors",
        advice="Give each launch more blocks: use larger batches, join small launches, or run them on several streams.",
        min_share=0.1,
    )
