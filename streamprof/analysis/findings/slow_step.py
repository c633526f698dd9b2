"""A few steps have far more GPU time than the rest. Their idle time is for the other rules."""

from collections.abc import Iterator

from streamprof.analysis.findings.evidence import MIN_REPEATS, Evidence
from streamprof.analysis.results import Finding
from streamprof.analysis.step_figures import MAX_SLOW_STEPS
from streamprof.analysis.units import duration


def slow_step(evidence: Evidence) -> Iterator[Finding]:
    if not (steps := evidence.results.steps) or steps.steady_count < MIN_REPEATS:
        return
    outliers = [step for step in steps.slowest if step.budget.busy_ns >= 3 * steps.p50_ns]
    # Copies and waiting for other ranks have their own rules. If the outliers fill the list, steps simply vary.
    excess = [
        step.budget.busy_ns - sum(step.budget.classes.get(name, 0) for name in ("copy", "communication")) - steps.p50_ns
        for step in outliers
    ]
    if 0 < len(outliers) < MAX_SLOW_STEPS and (stake := sum(time_ns for time_ns in excess if time_ns > steps.p50_ns)):
        slowest = outliers[0]
        yield Finding(
            "slow_step",
            "A few steps keep the GPU far longer than usual",
            stake,
            f"Step {slowest.number:,} took {duration(slowest.budget.total_ns)}, against a median of "
            f"{duration(steps.p50_ns)}: {slowest.difference}.",
            "Look in that step for larger input, extra work, or another process on the GPU.",
            slowest.start_ns,
            slowest.start_ns + slowest.budget.total_ns,
            steps.gpu,
        )
