"""A dimension of a matrix product is not a multiple of 16 bytes, which rules the fast kernels out."""

import re
from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence
from streamprof.analysis.findings.slow_kernels import LONG_ENOUGH_NS, slow_kernels
from streamprof.analysis.results import Finding

# The number is the alignment in elements. Four is enough for float32 alone.
_UNALIGNED = re.compile(r"tensorop.*_align[12]\b|tensorop\w*_b?f16\w*_align4\b")
_SAVING = 0.6


def unaligned_gemms(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    return slow_kernels(
        gpu,
        lambda work: work.mean_ns >= LONG_ENOUGH_NS and _UNALIGNED.search(work.key.name),
        lambda work: _SAVING * work.total_ns,
        id="unaligned_gemms",
        title="Matrix products have dimensions that are not aligned",
        fault="multiply unaligned matrices",
        advice="Pad those dimensions to a multiple of 8, or better 64. It is often the size of the vocabulary.",
    )
