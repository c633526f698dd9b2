"""Copies go to or from host memory that is not pinned."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, top_sites, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.tables import TINY_BYTES
from streamprof.analysis.units import size

# What PCIe 4 reaches, for a GPU that is not known.
_PINNED_BYTES_PER_SECOND = 25e9


def pageable_copies(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    copies = gpu.take_work(lambda work: work.key.pageable and work.key.size >= TINY_BYTES)
    count, sites = sum(work.time.launches for work in copies), {work.site for work in copies}
    moved = sum(work.key.size * work.time.launches for work in copies)
    rate = gpu.hardware.pinned_bytes_per_second if gpu.hardware else _PINNED_BYTES_PER_SECOND
    idle = gpu.take_idle(lambda one: one.activity == Activity.COPY and one.site in sites)
    stake = max(total_ns(copies) - round(moved / rate * 1e9), 0) + total_ns(idle)
    if count > 1 and stake >= 0.05 * gpu.time_ns:
        yield gpu.finding(
            "pageable_copies",
            "Copies use pageable host memory",
            stake,
            f"{evidence.how_often(count, 'copies')} move {size(moved)} in all, at "
            f"{size(moved * 1e9 / max(total_ns(copies), 1))}/s. Pinned memory would reach about {size(rate)}/s.",
            evidence.advice(
                "Pin the host buffers with cudaMallocHost, and copy with cudaMemcpyAsync.",
                pytorch="Pin the host tensors with pin_memory=True, and copy with non_blocking=True.",
                cupy="Allocate the host arrays with cupyx.empty_pinned.",
                jax="Keep the data on the GPU, or send the next batch ahead with jax.device_put.",
            ),
            top_sites(copies),
            idle,
        )
