"""The GPU waits briefly, very often, for the host's next launch."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.pieces import SHORT, Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration


def launch_bound(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    short_ns = total_ns(one for one in gpu.idle if not one.is_long and one.activity != Activity.UNKNOWN)
    if not (gaps := gpu.account.gaps[SHORT]) or short_ns <= gpu.start_delays_ns:
        return
    idle = gpu.take_idle(
        lambda one: not one.is_long and one.activity != Activity.UNKNOWN, short_ns - gpu.start_delays_ns
    )
    mean_ns = sum(work.time.total_ns for work in gpu.kernels) / max(sum(work.time.launches for work in gpu.kernels), 1)
    trains = any(work.key.stage == "backward" for work in gpu.kernels)
    may_generate = not trains and any("transformers/" in work.library_site for work in gpu.kernels)
    for_generate = ' For generate(), also pass cache_implementation="static".' if may_generate else ""
    yield gpu.finding(
        "launch_bound",
        "The GPU finishes kernels faster than the host launches them",
        total_ns(idle),
        f"It waits for the next launch {evidence.how_often(gaps, 'times')}, "
        f"between kernels that average {duration(mean_ns)}.",
        evidence.advice(
            "Replay the step as a CUDA graph, fuse small kernels, or give each launch more work.",
            pytorch='Use torch.compile(mode="reduce-overhead") or a CUDA graph, or larger batches.' + for_generate,
            jax="Put the whole step under one jax.jit, and loops inside it with jax.lax.scan.",
            cupy="Join small operations with cupy.fuse or an ElementwiseKernel, or capture the step as a graph.",
        ),
        top_sites(idle),
        idle,
    )
