"""Chooses the columns in which ranks are compared step by step."""

from collections.abc import Mapping

import numpy as np

from streamprof.analysis.intervals import union
from streamprof.model.columns import Array

# Collectives end on different ranks within about this time, so a smaller offset is not the clocks'.
_MIN_OFFSET_NS = 5_000_000


def step_edges(
    steps: Mapping[int, tuple[Array, Array]], spans: Mapping[int, tuple[int, int]], offsets: Mapping[int, int]
) -> dict[int, Array]:
    """Returns the edges of the steps for each pid in `spans`, on its own clock.

    Every rank gets the same stretches of time: the steps of the rank that has most. Ranks wait for one another in each
    step, so a stretch holds one step's work of every rank, wherever their own steps or their traces begin.

    Args:
        steps: By pid, the starts and the ends of its steps, in any order.
        spans: By pid, the time for which it has work. Steps in which some rank has none are left out.
        offsets: By pid, how far ahead its clock is of some common one.
    """
    if not (known := [pid for pid in spans if pid in steps and len(steps[pid][0])]):
        return {}
    reference = max(known, key=lambda pid: len(steps[pid][0]))
    # A step inside another is part of that one. Steps that only touch stay apart.
    starts, ends = union(steps[reference][0], np.maximum(steps[reference][1] - 1, steps[reference][0]))
    edges = np.append(starts, ends[-1] + 1)
    differences = {pid: offsets.get(pid, 0) - offsets.get(reference, 0) for pid in spans}
    shifts = {pid: shift * (abs(shift) >= _MIN_OFFSET_NS) for pid, shift in differences.items()}
    since = max(first - shifts[pid] for pid, (first, _) in spans.items())
    until = min(last - shifts[pid] for pid, (_, last) in spans.items())
    if len(shared := np.flatnonzero((edges[1:] > since) & (edges[:-1] < until))):
        edges = edges[shared[0] : shared[-1] + 2]
    return {pid: edges + shift for pid, shift in shifts.items()}
