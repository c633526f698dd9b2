"""Reports for a terminal. Names go through `Text`, never through markup."""

import io
from collections.abc import Iterator, Sequence
from typing import Literal

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from streamprof.analysis.collectives.text import collective_table, hang_lines, rank_table
from streamprof.analysis.lines import describe_reason, line_names, most_idle, usual_sites, usual_time_ns
from streamprof.analysis.names import fit, printable
from streamprof.analysis.report_tables import (
    api_table,
    copy_table,
    counter_table,
    kernel_table,
    library_site_table,
    operator_table,
    range_table,
    site_table,
    stage_table,
    steady_kernel_table,
)
from streamprof.analysis.results import Cause, Device, Finding, KernelRow, Results, Total
from streamprof.analysis.steps.text import budget_lines
from streamprof.analysis.units import describe_coverage, duration, share
from streamprof.analysis.verdict import describe_sites, describe_stake, fix_first

GroupBy = Literal["site", "library", "operator", "stage", "kernel"]


def describe_cause(cause: Cause) -> str:
    return {
        "call": f"the host was in {cause.name}",
        "range": f"the host was in range {cause.name}",
        "host": "the host was in its own code",
        "queued": "work was queued and waiting",
        "lost": "events were lost",
    }.get(cause.cause, "nothing was launched, or the launch was not seen")


def device_line(device: Device) -> str:
    ranks = f" (rank {', '.join(map(str, device.ranks))})" if device.ranks else ""
    line = f"{device.name}{ranks}: busy {share(device.busy_ns, device.traced_ns)} of {duration(device.traced_ns)}"
    if device.comm_ns:
        line += f", communicating {share(device.comm_ns, device.traced_ns)}"
        line += f" ({share(device.overlap_ns, device.comm_ns)} of that overlapped)"
    return printable(line)


def _device(device: Device, causes: int) -> Iterator[RenderableType]:
    yield Text(device_line(device), "bold")
    for cause in device.idle_causes[:causes]:
        part = share(cause.total_ns, device.traced_ns)
        line = f"  idle {duration(cause.total_ns):>8} {part:>6}  {describe_cause(cause)}"
        yield Text(printable(line), no_wrap=True, overflow="ellipsis")
    if causes and (delay := device.launch_delay):
        yield Text(f"  launch to start: p50 {duration(delay.p50_ns)}, p99 {duration(delay.p99_ns)}")


def _finding(finding: Finding, report: Results) -> Iterator[RenderableType]:
    ranks = [device.ranks for device in report.devices if device.gpu == finding.gpu and len(report.devices) > 1]
    where = f", rank {ranks[0][0]}" if ranks and ranks[0] else ""
    yield Text.assemble("\n", (printable(finding.title), "bold yellow"), f" ({describe_stake(finding, report)}{where})")
    if finding.sites:
        yield Text(printable(f"At {describe_sites(finding)}"), "cyan")
    # The verdict has the first one's advice.
    yield Text(printable(finding.evidence if finding is report.findings[0] else f"{finding.evidence} {finding.advice}"))


def idle_lines(report: Results, count: int) -> list[str]:
    """Names the lines with the most idle time, and their main reasons. It leaves out those under 1% of the time."""
    traced = usual_time_ns(report)
    worst = most_idle(report, count)
    return [
        printable(
            f"idle {duration(row.idle_ns):>8} {share(row.idle_ns, traced):>6}  at {name}: "
            f"{describe_reason(row.idle_reasons[0])}"
        )
        for row, name in zip(worst, line_names(worst), strict=True)
    ]


def render_table(report: Results, by: GroupBy, rows: int) -> RenderableType:
    """Renders one table of GPU time, after the report's notes."""
    table, found = {
        "site": (site_table, report.sites),
        "library": (library_site_table, report.library_sites),
        "operator": (operator_table, report.operators),
        "stage": (stage_table, report.stages),
        "kernel": (kernel_table, report.kernels),
    }[by]
    notes = [Text(note, "bold red") for note in report.notes]
    return Group(*notes, table(report, rows) if found else f"No GPU work here has a known {by}.")


class _Indented:
    def __init__(self, line: str) -> None:
        self._line = line

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        # Padding would cut off a line that must not be wrapped.
        yield Text(f"  {self._line}") if options.no_wrap else Padding(Text(self._line), (0, 0, 0, 2), expand=False)


def render_report(report: Results, rows: int = 10) -> RenderableType:
    parts: list[RenderableType] = [Text(note, "bold red") for note in (*hang_lines(report.hangs), *report.notes)]
    parts += (Text(printable(line), "bold") for line in report.verdict)
    for finding in report.findings:
        parts += _finding(finding, report)
    if report.steps:
        title, *lines = budget_lines(report.steps)
        parts += [Text(f"\n{printable(title)}", "bold"), *map(_Indented, lines)]
    if lines := idle_lines(report, 5):
        title = "Steady idle time by line" if report.steady else "Idle time by line"
        parts += [Text(f"\n{title}", "bold"), *map(_Indented, lines)]
    whole_run: list[RenderableType] = [Text("\nThe whole run" if report.steady else "", "bold underline")]
    for device in report.devices:
        whole_run += _device(device, 5 if len(report.devices) <= 8 else 0)
    return Group(
        *parts,
        site_table(report, rows, steady=True),
        library_site_table(report, rows, steady=True),
        steady_kernel_table(report, rows),
        *whole_run,
        rank_table(report.ranks, rows),
        collective_table(report.collectives, rows),
        stage_table(report, rows),
        operator_table(report, rows),
        api_table(report, rows),
        copy_table(report, rows),
        range_table(report, rows),
        counter_table(report, rows),
    )


def render_window(window: Results, origin_ns: int, height: int) -> RenderableType:
    """Renders a window for `top`, in about `height` lines."""
    events = window.cuda_events
    elapsed = (window.end_ns - origin_ns) / 1e9
    traced = f", {window.coverage:.1%} of the time traced" if window.coverage < 1 else ""
    head: list[RenderableType] = [Text(f"{elapsed:,.2f} s: {events:,} events, {window.lost:,} lost{traced}")]
    for device in window.devices[:8]:
        head += _device(device, 2 if len(window.devices) <= 2 else 0)
    head += [Text(printable(finding.title), "bold yellow", no_wrap=True) for finding in window.findings[:1]]
    head += [Text(f"  {line}", no_wrap=True, overflow="ellipsis") for line in idle_lines(window, 1)]
    # Each table has a share of the rows, and takes two more lines.
    shares = {site_table: bool(window.sites), operator_table: bool(window.operators), kernel_table: 2, api_table: 1}
    tables = {table: part for table, part in shares.items() if part}
    rows, whole = height - len(head) - 2 * len(tables) - 2, sum(tables.values())
    return Group(*head, *(table(window, max(rows * part // whole, part)) for table, part in tables.items()))


def brief(report: Results) -> Iterator[str]:
    """The few lines that `run` ends with."""
    yield from hang_lines(report.hangs, 1)
    if report.coverage < 1:
        yield describe_coverage(report.coverage)
    if report.steady:
        yield report.verdict[0]
    else:
        yield from map(device_line, report.devices[:8])
    kernels: Sequence[Total | KernelRow] = (report.steady or report).kernels
    total_ns, top = sum(row.total_ns for row in kernels), kernels[:3]
    for row, name in zip(top, fit([printable(row.name) for row in top], 60), strict=True):
        yield f"{share(row.total_ns, total_ns):>6} {duration(row.total_ns):>8} {row.count:>9,} x {name}"
    if (sites := usual_sites(report)) and (busiest := max(sites, key=lambda row: row.gpu_ns)).gpu_ns:
        part = share(busiest.gpu_ns, (report.steady or report).gpu_work_ns)
        yield printable(f"GPU  {duration(busiest.gpu_ns):>8} {part:>6}  at {line_names([busiest])[0]}")
    yield from idle_lines(report, 1)
    if report.findings:
        yield printable(fix_first(report))


def as_plain_text(renderable: RenderableType, width: int = 120) -> str:
    output = io.StringIO()
    Console(file=output, width=width, color_system=None, force_jupyter=False).print(renderable)
    return output.getvalue()
