"""Copies are so small that their cost is all overhead."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import MIN_REPEATS, Evidence, GpuEvidence, Idle, top_sites, total_ns
from streamprof.analysis.pieces import Activity
from streamprof.analysis.results import Finding
from streamprof.analysis.tables import TINY_BYTES


def tiny_copies(evidence: Evidence, gpu: GpuEvidence) -> Iterator[Finding]:
    copies = gpu.take_work(lambda work: work.key.kind == "memcpy" and 0 < work.key.size < TINY_BYTES)
    count, sites = sum(work.time.launches for work in copies), {work.site for work in copies}

    def in_copy(idle: Idle) -> bool:
        return idle.activity == Activity.COPY and idle.site in sites

    if (
        count >= MIN_REPEATS
        and total_ns(copies) + total_ns(one for one in gpu.idle if in_copy(one)) >= 0.1 * gpu.time_ns
    ):
        idle = gpu.take_idle(in_copy)
        yield gpu.finding(
            "tiny_copies",
            "Many copies are tiny",
            total_ns(copies) + total_ns(idle),
            f"{evidence.how_often(count, 'copies')} move under {TINY_BYTES:,} bytes, so their cost is all overhead.",
            "Pack them into one copy, pass small values as kernel arguments, or keep the data on the GPU.",
            top_sites(copies),
            idle,
        )
