"""What the rules about long gaps share: how such gaps are described."""

from collections import Counter

from streamprof.analysis.findings.evidence import GpuEvidence, Idle, total_ns
from streamprof.analysis.names import fit
from streamprof.analysis.units import duration, size
from streamprof.analysis.work_keys import WorkKey

_LARGE_COPY_BYTES = 100_000


def before_large_copy(idle: Idle, direction: str) -> bool:
    return bool(idle.next_work and idle.next_work.direction == direction and idle.next_work.size >= _LARGE_COPY_BYTES)


def describe_work(key: WorkKey) -> str:
    if key.kind == "memcpy":
        noun = {"HtoD": "upload", "DtoH": "download"}.get(key.direction, "copy")
        return f"{size(key.size)} {noun}" if key.size else noun
    return f"kernel {fit([key.name], 60)[0]}" if key.kind == "kernel" else key.kind


def surroundings(idle: Idle) -> str:
    """Says what is around a long gap, in words that can follow "each"."""
    if idle.label.name:
        return f"inside {idle.label.name}"
    if idle.before_graph:
        return "before the same graph"
    return f"before the same {describe_work(idle.next_work)}" if idle.next_work else ""


def describe_gaps(gpu: GpuEvidence, idle: list[Idle], doing: str = "") -> str:
    """Returns a sentence on how long the GPU was idle. Where no line is known, it says what surrounds the gaps."""
    time_ns, stalls = total_ns(idle), {one.stall for one in idle if one.is_long}
    text = f"The GPU was idle for {duration(time_ns)}{doing and ' ' + doing}"
    around = Counter[str]()
    for one in idle:
        around["" if one.site else surroundings(one)] += one.total_ns
    whole_ns = sum(gpu.stall_ns[stall] for stall in stalls)
    if 0.8 * whole_ns <= time_ns <= 1.25 * whole_ns and (gaps := sum(gpu.account.gaps[stall] for stall in stalls)):
        longest_ns = max(end - start for start, end in map(gpu.account.examples.__getitem__, stalls))
        each = (
            f"up to {duration(longest_ns)}"
            if longest_ns > 1.5 * time_ns / gaps
            else f"about {duration(time_ns / gaps)}"
        )
        text += ", in one gap" if gaps == 1 else f", in {gaps:,} gaps of {each}"
        ((where, part_ns),) = around.most_common(1)
        if where and part_ns >= 0.8 * time_ns:
            text += f", {where.replace('the same', 'the')}" if gaps == 1 else f", each {where}"
    return f"{text}."
