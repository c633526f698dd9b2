"""Finds the ranks that the others wait for, and what they do instead.

The ranks of a job take the same time overall, so a straggler is a rank that waits less than the rest. That also holds
across communicators: a rank that is late for one collective only because it waited in another is not blamed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median, median_high

from streamprof.analysis.collectives.lines import GPU, Line, Lines
from streamprof.analysis.collectives.results import LineTime, SteadyRank, Stragglers

_MIN_SHARE_OF_TIME = 0.05
# A straggler saves at least this share of the others' waiting. If all ranks wait about as long, none is to blame.
_MIN_SHARE_OF_WAITING = 0.25
# Another rank or a line is named if it accounts for this share of the worst rank's time.
_MIN_SHARE_OF_WORST = 0.25
_MAX_LINES = 3
_MAX_COMPARED = 64


def find_stragglers(steady: Sequence[SteadyRank], lines: Lines) -> Stragglers | None:
    ranks = [one for one in steady if one.rank >= 0]
    if len(ranks) < 2:
        return None
    usual = median_high(one.exposed_waiting_ns for one in ranks)
    stakes = [(min(usual - one.exposed_waiting_ns, one.late_ns), one) for one in ranks]
    stakes.sort(key=lambda pair: (-pair[0], pair[1].rank))
    stake, worst = stakes[0]
    span = median(one.traced_ns for one in ranks)
    least = max(_MIN_SHARE_OF_TIME * span, _MIN_SHARE_OF_WAITING * usual, 1)
    if stake < least:
        return None
    late = [one for own, one in stakes if own >= max(least, _MIN_SHARE_OF_WORST * stake)]
    others = [one for _, one in stakes[len(late) :]]

    def extra(figure: Callable[[SteadyRank], int]) -> int:
        return round(figure(worst) - median(map(figure, others)))

    extra_compute = extra(lambda one: one.compute_ns)
    extra_idle = extra(lambda one: one.traced_ns - one.busy_ns)
    compared = others[:: len(others) // _MAX_COMPARED + 1]
    waiting = sorted(one.rank for one in others if 2 * one.exposed_waiting_ns >= stake)
    found = _extra_lines(worst, compared, lines, on_gpu=extra_compute > extra_idle)
    found = [line for line in found[:_MAX_LINES] if line.extra_ns >= _MIN_SHARE_OF_WORST * stake]
    return Stragglers(late, waiting, stake, extra_compute, extra_idle, found)


def _extra_lines(late: SteadyRank, others: Sequence[SteadyRank], lines: Lines, *, on_gpu: bool) -> list[LineTime]:
    """Compares whole profiles, and not the moments before each collective, since the delay may come much earlier.

    A rank whose GPU computes for longer is compared by its kernels' lines: its host only waits for those.
    """
    profiles = lines.profiles({one.pid: (one.start_ns, one.end_ns) for one in (late, *others)})

    def by_site(profile: Counter[Line]) -> Counter[str]:
        sites = Counter[str]()
        for line, total in profile.items():
            sites[line.site] += total * ((line.reason == GPU) == on_gpu)
        return +sites

    # Without another rank's profile, the late rank's would only show where the job spends its time.
    if not (usual := [sites for one in others if (sites := by_site(profiles[one.pid]))]):
        return []
    own = profiles[late.pid]
    found = []
    for site, total in by_site(own).most_common(_MAX_COMPARED):
        reasons = (line for line in own if line.site == site and (line.reason == GPU) == on_gpu)
        extra = round(total - median(sites[site] for sites in usual))
        found.append(LineTime(site, max(reasons, key=own.__getitem__).reason, extra))
    return sorted(found, key=lambda line: -line.extra_ns)
