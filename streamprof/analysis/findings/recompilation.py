"""Code is compiled or imported while the GPU waits."""

import re
from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Idle, top_sites, total_ns
from streamprof.analysis.findings.stalls import describe_gaps
from streamprof.analysis.results import Finding

_CUDNN_OPERATOR = re.compile(r"attention|conv", re.IGNORECASE)
_PLANNING_NS = 5_000_000


def _is_planning(gpu: GpuEvidence, idle: Idle) -> bool:
    """cuDNN plans for each new shape inside the operator, in native code, and need not load a module."""
    if not (work := idle.next_work) or gpu.stall_ns[idle.stall] < _PLANNING_NS * gpu.account.gaps[idle.stall]:
        return False
    inside = (
        idle.reason == "wait"
        if work.stage == "backward"
        else idle.reason == "python" and idle.site == gpu.site_of(work)
    )
    return inside and bool(_CUDNN_OPERATOR.search(work.operator))


def recompilation(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if idle := gpu.take_idle(lambda one: one.reason in ("compile", "import") or _is_planning(gpu, one)):
        yield gpu.finding(
            "recompilation",
            "Code is compiled again in mid-run" if evidence.results.steady else "The GPU waits while code is compiled",
            total_ns(idle),
            describe_gaps(gpu, idle, "while the host compiled and loaded code"),
            "A new shape usually causes this, so pad inputs to a few fixed sizes, and warm those up first. "
            + evidence.advice(
                "Keep the compiler's cache between runs.",
                pytorch="With torch.compile, pass dynamic=True, and see TORCH_LOGS=recompiles. cuDNN's attention "
                "compiles for each shape too: torch.backends.cuda.enable_cudnn_sdp(False) avoids it.",
                jax="JAX_LOG_COMPILES=1 says which arguments changed.",
            ),
            top_sites(idle),
            idle,
        )
