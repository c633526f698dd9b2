"""A step's budget, in lines of text."""

from collections.abc import Iterator, Mapping

from streamprof.analysis.results import Steps
from streamprof.analysis.units import duration
from streamprof.model.stacks import REASONS

_SLOW_STEPS_SHOWN = 3


def budget_lines(steps: Steps) -> Iterator[str]:
    """Yields a title, and then the lines under it."""
    budget = steps.budget

    def listed(parts: Mapping[str, int], words: Mapping[str, str] = {}) -> str:
        """Leaves out the parts under 0.5% of the step."""
        shown = [
            (words.get(name, name), time_ns) for name, time_ns in parts.items() if 200 * time_ns >= budget.total_ns
        ]
        return "; ".join(f"{name} {duration(time_ns)}" for name, time_ns in shown) or "nothing large"

    whose = f" of rank {steps.rank}" if steps.rank >= 0 else ""
    yield (
        f"The mean step{whose}: {duration(budget.total_ns)} "
        f"(p50 {duration(steps.p50_ns)}, p99 {duration(steps.p99_ns)}, of {steps.steady_count:,} steady ones)"
    )
    yield f"Busy for {duration(budget.busy_ns)}: {listed(budget.classes)}"
    if budget.stages.keys() - {"other"}:
        yield f"By stage: {listed(budget.stages)}"
    yield f"Idle for {duration(budget.total_ns - budget.busy_ns)}: {listed(budget.idle, REASONS)}"
    if steps.other_phases_ns:
        yield f"Between steps, other work such as evaluation took {duration(steps.other_phases_ns)} in all."
    for step in steps.slowest[:_SLOW_STEPS_SHOWN]:
        yield f"Step {step.number:,} took {duration(step.budget.total_ns)}: {step.difference}"
