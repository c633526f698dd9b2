"""What the rules about a busy GPU share."""

from collections.abc import Callable, Iterator

from streamprof.analysis.findings.evidence import GpuEvidence, Work, top_sites, total_ns
from streamprof.analysis.names import fit
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration

LONG_ENOUGH_NS = 50_000
"""A shorter kernel gains little from using the GPU better."""
_MIN_SHARE_OF_BUSY = 0.05


def slow_kernels(
    gpu: GpuEvidence,
    holds: Callable[[Work], object],
    saving: Callable[[Work], float],
    *,
    id: str,
    title: str,
    fault: str,
    advice: str,
    min_share: float = _MIN_SHARE_OF_BUSY,
) -> Iterator[Finding]:
    """Yields a finding if mending the kernels that pass a test would save a large enough share of the busy time."""
    kernels = gpu.take_work(lambda work: work.key.kind == "kernel" and holds(work))
    savings = [work._replace(total_ns=round(saving(work))) for work in kernels]
    stake = gpu.saving_ns(total_ns(savings))
    if stake >= min_share * gpu.account.busy_ns > 0:
        largest = max(kernels, key=lambda work: work.total_ns)
        yield gpu.finding(
            id,
            title,
            stake,
            f"Kernels that {fault} take {duration(total_ns(kernels))}, or "
            f"{total_ns(kernels) / gpu.account.busy_ns:.0%} of the busy time. "
            f"The largest is {fit([largest.key.name], 80)[0].replace('…', '..')}.",
            advice,
            top_sites(savings),
        )
