"""Elementwise kernels follow one another, and each reads and writes all its data."""

import re
from collections.abc import Iterator
from functools import lru_cache

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence
from streamprof.analysis.findings.slow_kernels import slow_kernels
from streamprof.analysis.results import Finding

_ALREADY_FUSED = re.compile(r"^triton_|fusion|fused|^wrapped_", re.IGNORECASE)
# A fused kernel is about as fast as the first of its parts, with a few more inputs to read.
_SAVING = 0.8


@lru_cache(maxsize=4096)
def _is_fused(name: str) -> bool:
    return bool(_ALREADY_FUSED.search(name))


def unfused_elementwise(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    return slow_kernels(
        gpu,
        lambda work: work.class_name == "elementwise" and not _is_fused(work.key.name),
        lambda work: _SAVING * work.time.chained_ns,
        id="unfused_elementwise",
        title="Elementwise operations are not fused",
        fault="make one pass over memory for one operation",
        advice=evidence.advice(
            "Join consecutive operations into one kernel.",
            pytorch="Fuse them with torch.compile. For an optimizer, pass fused=True.",
            cupy="Join them with cupy.fuse or an ElementwiseKernel.",
        ),
        min_share=0.15,
    )
