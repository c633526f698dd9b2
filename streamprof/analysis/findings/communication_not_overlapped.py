"""Collectives transfer with no compute beside them. Waiting for a late rank does not count: overlap cannot hide it."""

from collections.abc import Iterator

from streamprof.analysis.collectives.wording import name_ranks
from streamprof.analysis.findings.evidence import Evidence
from streamprof.analysis.results import Finding
from streamprof.analysis.units import duration

_MIN_SHARE_OF_TIME = 0.1


def communication_not_overlapped(evidence: Evidence) -> Iterator[Finding]:
    found = [
        one
        for one in evidence.collectives.steady
        if one.compute_ns and one.exposed_transfer_ns >= _MIN_SHARE_OF_TIME * one.traced_ns > 0
    ]
    if not found:
        return
    # The ranks transfer at the same time, so the middle one's time is what is at stake.
    usual = sorted(found, key=lambda one: (one.exposed_transfer_ns, -one.rank))[len(found) // 2]
    # While a rank is far later than that, what a transfer takes and what it overlaps say little of a healthy job.
    if (late := evidence.collectives.stragglers) and late.at_stake_ns > 2 * usual.exposed_transfer_ns:
        return
    ranks = [one.rank for one in found]
    where = f" on {'each of ' * (len(ranks) > 1)}{name_ranks(ranks)}" if min(ranks) >= 0 else ""
    share = min(usual.exposed_transfer_ns / max(usual.transfer_ns, 1), 1)
    is_split = usual.matched or usual.exposed_waiting_ns
    yield Finding(
        id="communication_not_overlapped",
        title="Communication is not hidden behind compute",
        at_stake_ns=usual.exposed_transfer_ns,
        evidence=f"Of {duration(usual.transfer_ns)} {'of transfer' if is_split else 'in collectives'}{where}, "
        f"{share:.0%} had no compute beside it.",
        advice="Start collectives earlier and on their own stream: smaller gradient buckets, prefetched all-gathers."
        + ("" if is_split else " First open another rank's events too: some of this time may be waiting for it."),
        start_ns=usual.start_ns,
        end_ns=usual.end_ns,
        gpu=usual.gpu if len(found) == 1 else "",
    )
