"""The few sentences that a report opens with."""

from collections.abc import Iterator

from streamprof.analysis.names import short_sites
from streamprof.analysis.results import Finding, Results
from streamprof.analysis.units import duration

_DEEP_QUEUE_NS = 1_000_000


def describe_stake(finding: Finding, report: Results) -> str:
    """Returns, for example, "6.20 s at stake, 73% of the step"."""
    return f"{duration(finding.at_stake_ns)} at stake, {finding.share:.0%} of the {'step' if report.steps else 'time'}"


def describe_sites(finding: Finding, most: int = 3) -> str:
    return ", ".join(short_sites(finding.sites[:most]))


def fix_first(report: Results) -> str:
    first = report.findings[0]
    where = f", at {describe_sites(first, 2)}" if first.sites else ""
    return f"Fix first: {first.title}{where} ({describe_stake(first, report)})."


def verdict(report: Results, *, looked_for_steps: bool, is_part: bool) -> list[str]:
    if not report.devices:
        return ["There is no GPU work."]
    stuck = ["The job is stuck in a collective."] if report.hangs else []
    return [*stuck, *_overview(report, looked_for_steps, is_part), *_what_to_do(report), *_tracing(report)]


def _overview(report: Results, looked_for_steps: bool, is_part: bool) -> Iterator[str]:
    gpus = "The GPU is" if len(report.devices) == 1 else f"The {len(report.devices):,} GPUs are"
    if (steps := report.steps) and (steady := report.steady):
        median = f" (median {duration(steps.p50_ns)})" if abs(steps.p50_ns / max(steps.mean_ns, 1) - 1) > 0.1 else ""
        yield (
            f"{gpus} busy {steady.busy_share:.0%} of the time, over {steps.steady_count:,} steady "
            f"{'step' if steps.steady_count == 1 else 'steps'} of {duration(steps.mean_ns)}{median}."
        )
        if (share := steps.budget.classes.get("communication", 0) / max(steps.mean_ns, 1)) >= 0.1:
            yield f"For {share:.0%} of a step it only communicates, or waits for another rank."
        names = ("at the start", "at the end") if is_part else ("of start-up", "of teardown")
        parts = zip((steady.startup_ns, steady.teardown_ns), names, strict=True)
        if left_out := [f"{duration(ns)} {name}" for ns, name in parts if 100 * ns > report.end_ns - report.start_ns]:
            yield f"That leaves out {' and '.join(left_out)}."
    else:
        yield f"{gpus} busy {report.busy_share:.0%} of the time."
        if looked_for_steps and is_part:
            yield "This span has too few whole steps to find them, so its figures are of all its time."
        elif looked_for_steps:
            yield "No whole step repeats, so that includes any start-up and teardown."


def _what_to_do(report: Results) -> Iterator[str]:
    if report.findings:
        yield fix_first(report)
        yield report.findings[0].advice
    else:
        yield "No findings: nothing here costs enough time to be worth a change."
    delay = report.devices[0].launch_delay
    if delay and delay.p50_ns >= _DEEP_QUEUE_NS and (report.steady or report).busy_share >= 0.9:
        yield f"The host runs {duration(delay.p50_ns)} ahead of the GPU. That is healthy: it keeps the queue full."


def _tracing(report: Results) -> Iterator[str]:
    if report.tracing_share >= 0.01:
        yield f"Tracing itself takes about {report.tracing_share:.0%} of the time, which no finding blames on the job."
