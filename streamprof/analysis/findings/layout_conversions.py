"""Tensors are converted to the layout that a library's kernels need, and back."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence
from streamprof.analysis.findings.slow_kernels import slow_kernels
from streamprof.analysis.results import Finding


def layout_conversions(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    return slow_kernels(
        gpu,
        lambda work: work.class_name == "layout",
        lambda work: work.total_ns,
        id="layout_conversions",
        title="Tensors are converted between layouts",
        fault="only change a layout",
        advice=evidence.advice(
            "Keep tensors in the layout that the kernels use. For convolutions that is NHWC.",
            pytorch="Move the model and its input to memory_format=torch.channels_last.",
        ),
    )
