"""Matrix products run in float32 on the ordinary cores."""

import re
from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Work
from streamprof.analysis.findings.slow_kernels import LONG_ENOUGH_NS, slow_kernels
from streamprof.analysis.results import Finding

_PLAIN_CORES = re.compile(r"sgemm|_simt_|f32f32_f32f32_f32_.*ffma")
# TF32 has seven to eight times the peak rate of float32 on an A100 or an H100.
_SAVING = 0.8


def _holds(work: Work) -> bool:
    return work.class_name == "gemm" and work.mean_ns >= LONG_ENOUGH_NS and bool(_PLAIN_CORES.search(work.key.name))


def no_tensor_cores(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    return slow_kernels(
        gpu,
        _holds,
        lambda work: _SAVING * work.total_ns,
        id="no_tensor_cores",
        title="Matrix products do not use tensor cores",
        fault="multiply in plain float32",
        advice=evidence.advice(
            "If the precision allows, use TF32 or a 16-bit type.",
            pytorch='If the precision allows, call torch.set_float32_matmul_precision("high"), or use torch.autocast.',
            jax='If the precision allows, set jax_default_matmul_precision to "tensorfloat32", or use bfloat16.',
            cupy="If the precision allows, set CUPY_TF32=1, or use float16.",
        ),
    )
