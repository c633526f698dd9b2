"""Writes GPU time and idle time by stack as a pprof profile, whose totals are the report's."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.call_tree import Flame
from streamprof.analysis.report import Report
from streamprof.analysis.tables import OTHER
from streamprof.formats import pprof
from streamprof.model.events import Frame, Kernel, Stack, Trait, kinds_with
from streamprof.model.stacks import REASONS
from streamprof.subscribers.analysis_writer import AnalysisWriter

NO_STACK = Frame("", 0, "(no Python stack)")
OTHER_WORK = Frame("", 0, "(other GPU work)")

Times = list[tuple[Stack, int]]


class PprofWriter(AnalysisWriter):
    @staticmethod
    def render(analysis: Analysis, report: Report) -> bytes:
        gpu = list(_leaves(analysis.flames("gpu")))
        gpu += _kernels_without_stacks(gpu, report)
        gpu += _other_kinds(gpu, report)
        idle = [((*stack[:-1], _reason(stack[-1])), ns) for stack, ns in _leaves(analysis.flames("idle"))]
        times = {
            "gpu": gpu + _rest(gpu, report.gpu_work_ns, (NO_STACK, OTHER_WORK)),
            "idle": idle + _rest(idle, sum(device.idle_ns for device in report.devices), (NO_STACK,)),
        }
        return pprof.encode(times, (report.start_ns, report.end_ns), report.notes)


def _leaves(flames: list[Flame]) -> Iterator[tuple[Stack, int]]:
    """Yields the path to each bar that has none under it. Such a bar is GPU work or a reason for idle time."""
    path: list[Frame] = []
    for flame, following in zip_longest(flames, flames[1:]):
        path[flame.depth :] = [flame.frame]
        if not following or following.depth <= flame.depth:
            yield (tuple(path) if flame.depth else (NO_STACK, flame.frame)), flame.total_ns


def _kernels_without_stacks(known: Times, report: Report) -> Times:
    rest = Counter({row.name: row.total_ns for row in report.kernels})
    for stack, ns in known:
        rest[stack[-1].function] -= ns
    # Once a table has overflowed, the report and the flame graph may count one kernel under different names.
    if OTHER in rest:
        return []
    return [((NO_STACK, Frame("", 0, name)), ns) for name, ns in rest.items() if ns > 0]


def _other_kinds(known: Times, report: Report) -> Times:
    """Copies, memsets and whole graphs have no table of names. If none has a stack, each kind's total is known."""
    if sum(ns for _, ns in known) != report.total_ns["kernel"]:
        return []
    kinds = (kind.kind for kind in kinds_with(Trait.GPU_WORK) if kind is not Kernel)
    return [((NO_STACK, Frame("", 0, f"({kind})")), ns) for kind in kinds if (ns := report.total_ns.get(kind))]


def _rest(known: Times, whole_ns: int, stack: Stack) -> Times:
    rest = whole_ns - sum(ns for _, ns in known)
    return [(stack, rest)] if rest > 0 else []


def _reason(leaf: Frame) -> Frame:
    return Frame("", 0, f"({REASONS.get(leaf.function, leaf.function)})")
