"""Finds the calls that are different ranks' parts of one collective."""

import numpy as np

from streamprof.analysis.collectives.alignment import align
from streamprof.analysis.collectives.calls import REST, Calls, Operations, groups_of
from streamprof.model.columns import Array, intern

# If more of a communicator's collectives than this differ between ranks, its numbers do not count from the same start.
_MAX_DISAGREEMENT = 0.1
# Sizes may have been rounded.
_SIZE_TOLERANCE = 1.2
# Ranks whose calls do not align with the first rank's may be in groups of their own. This many are looked for.
_MAX_GROUPS = 8


def match(calls: Calls, operations: Operations, ranked: Array) -> Array:
    """Returns, for each call, the row of a call that stands for its collective. An unmatched call has its own row.

    `ranked` says which members have a rank. The others may belong to unrelated programs, so only numbers match them.
    """
    matches = np.arange(calls.rows)
    communicators = intern({}, (one.communicator for one in operations.all))[calls.operation]
    usable = (calls.sequence != REST) & (calls.operation > 0) & (calls.pair >= 0)
    numbered = usable & (calls.sequence >= 0)
    if len(rows := np.flatnonzero(numbered)):
        rows = rows[np.lexsort([key[rows] for key in (calls.member, calls.sequence, calls.pair, communicators)])]
        is_first = _changes(communicators[rows], calls.pair[rows], calls.sequence[rows])
        firsts = rows[is_first][np.cumsum(is_first) - 1]
        repeated = ~is_first & ~_changes(calls.member[rows]) & (calls.pair[rows] == 0)
        wrong = repeated | _differ(calls, operations, rows, firsts)
        compared = np.bincount(communicators[rows], ~is_first)
        trusted = (np.bincount(communicators[rows], wrong) <= _MAX_DISAGREEMENT * compared)[communicators[rows]]
        matches[rows[trusted & ~wrong]] = firsts[trusted & ~wrong]
        numbered[rows[~trusted]] = False
    if len(rows := np.flatnonzero(usable & ~numbered & ranked[calls.member] & (calls.pair == 0))):
        lanes = intern({}, (one[:3] for one in operations.all))[calls.operation[rows]]
        for _, lane in groups_of(lanes):
            _match_in_order(calls, rows[lane], matches)
    return matches


def _changes(*columns: Array) -> Array:
    """Returns a mask of the rows that differ from the row before."""
    return np.append(True, np.any([column[1:] != column[:-1] for column in columns], axis=0))


def _differ(calls: Calls, operations: Operations, rows: Array, others: Array) -> Array:
    """Returns which calls cannot be parts of the same collective as the others."""
    names = intern({}, ("send" if one.name == "recv" else one.name for one in operations.all))
    sizes = np.array([0 if one.name == "all_to_all" else one.bytes for one in operations.all])
    own, other = calls.operation[rows], calls.operation[others]
    least, most = np.minimum(sizes[own], sizes[other]), np.maximum(sizes[own], sizes[other])
    differ: Array = (names[own] != names[other]) | ((least > 0) & (most > least * _SIZE_TOLERANCE))
    return differ


def _match_in_order(calls: Calls, rows: Array, matches: Array) -> None:
    remaining = sorted((rows[own] for _, own in groups_of(calls.member[rows], calls.end[rows])), key=len, reverse=True)
    for _ in range(_MAX_GROUPS):
        if len(remaining) < 2:
            return
        (first, *others), remaining = remaining, []
        reference = calls.take(first)
        for own in others:
            found = align(reference, calls.take(own))
            if 2 * (paired := found >= 0).sum() >= len(own) or len(others) == 1:
                matches[own[paired]] = first[found[paired]]
            else:
                remaining.append(own)
