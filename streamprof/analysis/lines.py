"""How a report's lines of Python are chosen and worded, for both the terminal and the dashboard."""

import heapq
from collections.abc import Sequence

from streamprof.analysis.names import short_site, short_sites
from streamprof.analysis.results import IdleReason, Results, SiteRow
from streamprof.model.stacks import REASONS


def describe_reason(why: IdleReason) -> str:
    """Says why a line left the GPU idle, and which line it was waiting for."""
    text = REASONS.get(why.reason, why.reason)
    if why.waiting_for:
        text += f", {'held at' if why.reason == 'gil' else 'whose workers are at'} {short_site(why.waiting_for)}"
    return text


def describe_part(name: str) -> str:
    """Describes a class of work or a reason for idle time, so that it can follow a duration."""
    if name in REASONS:
        return f"idle ({REASONS[name]})"
    return {"gemm": "in GEMMs", "copy": "in copies", "other": "in other work"}.get(name, f"in {name} kernels")


def line_names(sites: Sequence[SiteRow]) -> list[str]:
    """Returns a name for each of different lines, such as "train.py:42 in main"."""
    shorts = short_sites([row.site for row in sites])
    return [f"{short} in {row.function}" if row.function else short for short, row in zip(shorts, sites, strict=True)]


def usual_sites(report: Results) -> list[SiteRow]:
    """Returns the lines of the steady state, or of the whole run if it has none."""
    return (report.steady or report).sites


def usual_time_ns(report: Results) -> int:
    """Returns the GPUs' summed time in the steady state, or in the whole run if it has none."""
    if report.steady:
        return report.steady.busy_ns + report.steady.idle_ns
    return sum(device.traced_ns for device in report.devices)


def most_idle(report: Results, count: int) -> list[SiteRow]:
    """Returns the usual lines with the most idle time, without those under 1% of the time."""
    worst = heapq.nlargest(count, usual_sites(report), key=lambda row: row.idle_ns)
    return [row for row in worst if row.idle_ns * 100 >= usual_time_ns(report) > 0]
