"""Some ranks come late to collectives, and the others wait for them."""

from collections.abc import Iterator

from streamprof.analysis.collectives.wording import describe_stragglers, ranks_that
from streamprof.analysis.findings.evidence import Evidence
from streamprof.analysis.results import Finding


def straggler(evidence: Evidence) -> Iterator[Finding]:
    if not (found := evidence.collectives.stragglers):
        return
    worst = found.ranks[0]
    if found.extra_compute_ns > found.extra_idle_ns:
        advice = (
            "Give every rank the same amount of work. If they already have, check this GPU's clocks and temperature."
        )
    elif found.lines:
        advice = "Make that line quicker, move it to another thread, or share its work among the ranks."
    else:
        advice = "Check its host and its input, and look for work that only this rank does."
    yield Finding(
        id="straggler",
        title=f"{ranks_that([one.rank for one in found.ranks], 'holds', 'hold')} the others up",
        at_stake_ns=found.at_stake_ns,
        evidence=describe_stragglers(found),
        advice=advice,
        start_ns=worst.start_ns,
        end_ns=worst.end_ns,
        gpu=worst.gpu,
        sites=[line.site for line in found.lines],
    )
