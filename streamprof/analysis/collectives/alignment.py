"""Pairs two ranks' calls when they have no sequence numbers.

A collective ends at nearly the same time on all its ranks. So the calls are paired in order if the time between one
end and the next agrees, which holds whatever the clocks say. Otherwise, as when one rank's trace lacks some, they are
paired by the clock. Calls that fit neither stay unmatched.
"""

import numpy as np

from streamprof.analysis.collectives.calls import Calls
from streamprof.model.columns import Array

# How many more calls than the other rank one rank may have at its start.
_MAX_SHIFT = 16
_MIN_AGREEMENT = 0.8
# Ends may differ by the shorter call's duration, and by this much in any case.
_SLACK_NS = 20_000
_MIN_COMPARED, _MAX_COMPARED = 8, 256


def align(reference: Calls, calls: Calls) -> Array:
    """Returns each call's row in the reference, or -1. Both must be in the order of their ends."""
    by_clock = _by_clock(reference, calls)
    found = int((by_clock >= 0).sum())
    for shift in sorted(range(-_MAX_SHIFT, _MAX_SHIFT + 1), key=abs):
        rows = np.arange(max(-shift, 0), min(calls.rows, reference.rows - shift))
        # A few calls can agree by chance, so they are paired only if neither rank has any more.
        if len(rows) > found and (len(rows) >= _MIN_COMPARED or len(rows) == calls.rows == reference.rows):
            # A call that one rank lacks puts all the later ones out of step, so the last ones are checked too.
            ends = rows[:_MAX_COMPARED], rows[-_MIN_COMPARED:]
            if all(_agree(reference, calls, part, shift) for part in (*ends, rows)):
                in_order = np.full(calls.rows, -1)
                in_order[rows] = rows + shift
                # In a regular loop any shift agrees, so where the clocks pair nearly all the calls, they decide.
                contradicted = ((by_clock >= 0) & (by_clock != in_order)).any()
                return by_clock if contradicted and found >= _MIN_AGREEMENT * len(rows) else in_order
    return by_clock


def _tolerance(first: Array, second: Array) -> Array:
    tolerance: Array = np.minimum(first, second) + _SLACK_NS
    return tolerance


def _agree(reference: Calls, calls: Calls, rows: Array, shift: int) -> bool:
    tolerance = _tolerance(reference.duration[rows + shift], calls.duration[rows])
    agree = np.abs(np.diff(reference.end[rows + shift] - calls.end[rows])) <= tolerance[1:] + tolerance[:-1]
    return bool(agree.sum() >= _MIN_AGREEMENT * len(agree))


def _by_clock(reference: Calls, calls: Calls) -> Array:
    nearest = _nearest(reference.end, calls.end)
    mutual = _nearest(calls.end, reference.end)[nearest] == np.arange(calls.rows)
    close = np.abs(reference.end[nearest] - calls.end) <= _tolerance(reference.duration[nearest], calls.duration)
    return np.where(mutual & close, nearest, -1)


def _nearest(ordered: Array, times: Array) -> Array:
    after = np.searchsorted(ordered, times).clip(max=len(ordered) - 1)
    before = (after - 1).clip(0)
    return np.where(np.abs(ordered[before] - times) < np.abs(ordered[after] - times), before, after)
