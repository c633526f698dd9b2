"""Splits each call's time into waiting and transfer.

The last rank to enter a collective waits for nobody, so the shortest duration among the ranks is the transfer, and the
rest of each other rank's is waiting. Only durations are compared, so the hosts' clocks need not agree.
"""

from typing import NamedTuple

import numpy as np

from streamprof.analysis.collectives.calls import REST, Calls, Operations
from streamprof.model.columns import Array, distinct_rows, sums

# A rank is not late for a collective by less than this share of the median rank's duration.
_MIN_LATE_SHARE = 0.05


class Split(NamedTuple):
    """For each call, in terms of its kernel's whole duration."""

    matched: Array
    known: Array
    """Whether its waiting was measured or could be estimated. Otherwise that is 0."""
    waiting: Array
    late: Array


class _Compared(NamedTuple):
    ranks: Array
    least: Array
    median: Array


def _compare(keys: Array, durations: Array) -> _Compared:
    """Returns figures of the rows that have each row's key. Of two middle durations, the median is the longer."""
    order = np.lexsort((durations, keys))
    counts = np.bincount(keys)
    firsts, counts = (np.cumsum(counts) - counts)[keys], counts[keys]
    return _Compared(counts, durations[order[firsts]], durations[order[firsts + counts // 2]])


def _lateness(compared: _Compared, durations: Array) -> Array:
    late = compared.median - durations
    return np.where(late > _MIN_LATE_SHARE * compared.median, late, 0)


def split(calls: Calls, matches: Array, operations: Operations) -> Split:
    compared = _compare(matches, calls.duration)
    matched, waiting, late = compared.ranks > 1, calls.duration - compared.least, _lateness(compared, calls.duration)

    # A call that some rank did not report is taken to transfer for no longer than the others of its size do.
    count = len(operations.all)
    most = np.full(count, 2)
    np.maximum.at(most, calls.operation, compared.ranks)
    is_whole = compared.ranks == most[calls.operation]
    examples = sums(calls.operation, is_whole, count)[calls.operation]
    transfers = sums(calls.operation, compared.least * is_whole, count)[calls.operation] // np.maximum(examples, 1)
    is_rest = (calls.sequence == REST) & (calls.operation > 0)
    is_sized = np.array([one.bytes > 0 for one in operations.all])[calls.operation]
    estimated = ~is_whole & (examples > 0) & (is_rest | is_sized)

    # The totals in summaries are compared by each rank's mean.
    if len(rows := np.flatnonzero(is_rest)):
        codes, keys = distinct_rows([calls.operation[rows], calls.member[rows]])
        means = sums(codes, calls.duration[rows], len(keys)) // sums(codes, calls.calls[rows], len(keys))
        by_mean = _compare(np.array(keys)[:, 0], means)
        late[rows] = _lateness(by_mean, means)[codes] * calls.calls[rows]
        alone = (examples[rows] == 0) & (by_mean.ranks[codes] > 1)
        transfers[rows[alone]], estimated[rows[alone]] = by_mean.least[codes][alone], True

    waiting = np.where(estimated, np.maximum(calls.duration - transfers * calls.calls, waiting), waiting)
    return Split(matched, matched | estimated, waiting, late)
