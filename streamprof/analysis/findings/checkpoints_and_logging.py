"""The launching thread saves, logs or reads files itself."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import Evidence, GpuEvidence, Idle, top_sites, total_ns
from streamprof.analysis.findings.stalls import before_large_copy, describe_gaps
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration


def _is_io(idle: Idle) -> bool:
    """Without samples, gaps between large downloads have to tell."""
    return idle.reason == "io" or (idle.reason == "host" and before_large_copy(idle, "DtoH"))


def checkpoints_and_logging(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    if not (idle := gpu.take_idle(_is_io)):
        return
    sites, awaited = top_sites(idle), {one.next_work for one in idle if one.reason == "host"}
    idle += gpu.take_idle(lambda one: one.site in sites and one.activity != Activity.QUEUED)
    copies = gpu.take_work(lambda work: work.key.direction == "DtoH" and (work.site in sites or work.key in awaited))
    downloads = f" Downloading what is saved took another {duration(total_ns(copies))}." if copies else ""
    yield gpu.finding(
        "checkpoints_and_logging",
        "Saving, logging or other I/O stops the job",
        total_ns(idle) + total_ns(copies),
        describe_gaps(gpu, idle, "while the host did I/O") + downloads,
        "Do it less often, or in the background"
        + evidence.advice(
            ".",
            pytorch=": torch.distributed.checkpoint.async_save writes a checkpoint while training goes on.",
            jax=": Orbax's AsyncCheckpointer writes a checkpoint while training goes on.",
        ),
        sites,
        idle,
    )
