"""What to fix. Each rule has a file. They run in order, and each takes the time that it explains."""

from collections import Counter
from collections.abc import Callable, Iterable

from streamprof.analysis.findings.allocation_in_loop import allocation_in_loop
from streamprof.analysis.findings.checkpoints_and_logging import checkpoints_and_logging
from streamprof.analysis.findings.communication_not_overlapped import communication_not_overlapped
from streamprof.analysis.findings.data_loading import data_loading
from streamprof.analysis.findings.evidence import Evidence, GpuEvidence
from streamprof.analysis.findings.failed_calls import failed_calls
from streamprof.analysis.findings.garbage_collection import garbage_collection
from streamprof.analysis.findings.gil_contention import gil_contention
from streamprof.analysis.findings.host_stalls import host_stalls
from streamprof.analysis.findings.launch_bound import launch_bound
from streamprof.analysis.findings.layout_conversions import layout_conversions
from streamprof.analysis.findings.no_tensor_cores import no_tensor_cores
from streamprof.analysis.findings.pageable_copies import pageable_copies
from streamprof.analysis.findings.queued_work import queued_work
from streamprof.analysis.findings.recompilation import recompilation
from streamprof.analysis.findings.slow_step import slow_step
from streamprof.analysis.findings.small_grids import small_grids
from streamprof.analysis.findings.straggler import straggler
from streamprof.analysis.findings.sync_after_launch import sync_after_launch
from streamprof.analysis.findings.tiny_copies import tiny_copies
from streamprof.analysis.findings.tracing_cost import tracing_cost
from streamprof.analysis.findings.unaligned_gemms import unaligned_gemms
from streamprof.analysis.findings.unexplained_idle import unexplained_idle
from streamprof.analysis.findings.unfused_elementwise import unfused_elementwise
from streamprof.analysis.results import Finding

GpuRule = Callable[[Evidence, GpuEvidence], Iterable[Finding]]

# Between them, these take all the idle time.
_IDLE_RULES: tuple[GpuRule, ...] = (
    tracing_cost,
    recompilation,
    garbage_collection,
    gil_contention,
    data_loading,
    checkpoints_and_logging,
    allocation_in_loop,
    pageable_copies,
    sync_after_launch,
    tiny_copies,
    launch_bound,
    host_stalls,
    queued_work,
    unexplained_idle,
)
_BUSY_RULES: tuple[GpuRule, ...] = (
    no_tensor_cores,
    unaligned_gemms,
    layout_conversions,
    unfused_elementwise,
    small_grids,
)
# These decide for themselves whether enough is at stake.
_OTHER_RULES = (straggler, communication_not_overlapped, failed_calls)
RULES = (*_IDLE_RULES, *_BUSY_RULES, slow_step, *_OTHER_RULES)

MAX_PER_RULE = 3
_MAX_IDLE_SHARE = 0.1
# A finding must save the first share of the time that the greater ones leave, and the second of all the time.
_MIN_SHARE_OF_REST, _MIN_SHARE = 0.04, 0.005
# Every job has a little of these, so they need twice the share.
_ORDINARY = ("launch_bound", "host_stalls", "queued_work", "unexplained_idle")
_MIN_STAKE_NS = 1_000_000


def find(evidence: Evidence) -> list[Finding]:
    """Returns the findings by time at stake. If a GPU is much idle, the one about the most of that comes first."""
    idle, busy = (
        [finding for gpu in evidence.gpus for rule in rules for finding in rule(evidence, gpu)]
        for rules in (_IDLE_RULES, _BUSY_RULES)
    )
    busy += slow_step(evidence)
    others = [finding for rule in _OTHER_RULES for finding in rule(evidence)]
    # A late rank's own GPU is idle for the same time that the others wait, and that counts once.
    late = [finding for finding in others if finding.id == "straggler"]
    idle = _once_each([one for one in idle if not any(_explains(straggler, one) for straggler in late)])
    findings, rest_ns = others, evidence.time_ns
    for finding in _by_stake(idle + _once_each(busy)):
        share = _MIN_SHARE_OF_REST * (2 if finding.id in _ORDINARY else 1)
        if finding.at_stake_ns >= max(share * rest_ns, _MIN_SHARE * evidence.time_ns, _MIN_STAKE_NS):
            findings.append(finding)
            rest_ns -= finding.at_stake_ns
    findings = _by_stake(findings)
    if evidence.results.steady and any(gpu.account.idle_ns > _MAX_IDLE_SHARE * gpu.time_ns for gpu in evidence.gpus):
        for first in _by_stake(idle + late)[:1]:
            findings = [first, *(finding for finding in findings if finding is not first)]
    seen = Counter[str]()
    for finding in findings:
        finding.share = min(finding.at_stake_ns / evidence.time_ns, 1.0)
    return [finding for finding in findings if seen.update([finding.id]) or seen[finding.id] <= MAX_PER_RULE]


def _by_stake(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (-finding.at_stake_ns, finding.id, finding.gpu))


def _explains(straggler: Finding, idle: Finding) -> bool:
    same_line = bool(set(idle.sites[:1]) & set(straggler.sites[:1]))
    has_no_cause = idle.id == "unexplained_idle" and idle.gpu == straggler.gpu
    return (same_line or has_no_cause) and 2 * straggler.at_stake_ns >= idle.at_stake_ns


def _once_each(findings: list[Finding]) -> list[Finding]:
    """Lets the GPU with the most at stake stand for all that have a finding."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    seen = Counter[tuple[str, ...]]()
    for finding in _by_stake(findings):
        key = finding.id, finding.title, *finding.sites[:1]
        seen[*key, finding.gpu] += 1
        groups.setdefault((*key, str(seen[*key, finding.gpu])), []).append(finding)
    for first, *others in groups.values():
        if alike := sum(2 * other.at_stake_ns >= first.at_stake_ns for other in others):
            first.evidence += f" At least {alike} other {'GPU has' if alike == 1 else 'GPUs have'} this too."
    return [group[0] for group in groups.values()]
