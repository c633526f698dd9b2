"""The GPU is idle while the host allocates and frees memory."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import MIN_REPEATS, Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration


def allocation_in_loop(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    allocations, frees = (sum(one.calls for one in gpu.calls(sort)) for sort in (Activity.ALLOCATE, Activity.FREE))
    if frees >= MIN_REPEATS and (idle := gpu.take_idle(lambda one: one.activity in (Activity.ALLOCATE, Activity.FREE))):
        yield gpu.finding(
            "allocation_in_loop",
            "Memory is allocated and freed in a hot loop",
            total_ns(idle),
            f"There are {evidence.how_often(allocations, 'allocations')} and {evidence.how_often(frees, 'frees')}. "
            f"The GPU was idle for {duration(total_ns(idle))} while the host was inside them.",
            evidence.advice(
                "Allocate once and reuse, or use a pool (cudaMallocAsync).",
                pytorch="Do not call torch.cuda.empty_cache() in the loop. If memory is nearly full, set "
                "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or use smaller batches.",
                cupy="Keep CuPy's memory pool on, and do not call free_all_blocks() in the loop.",
            ),
            top_sites(idle),
            idle,
        )
