"""`streamprof diff`."""

from typing import Annotated

import anyio
import typer

import streamprof
from streamprof.analysis.names import short_name
from streamprof.analysis.units import parse_percentage
from streamprof.cli.messages import say
from streamprof.cli.reading import Json, Seconds, Since, Top, Until, print_json, print_text, report_on

REGRESSED = 3


def diff(
    before: Annotated[
        str, typer.Argument(metavar="BEFORE", help="The baseline: a recording, a Kineto trace or a folder.")
    ],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The run to compare with the baseline.")],
    fail_above: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help=f"Exit with status {REGRESSED} if a kernel, a range or the sum of all kernels is slower by more "
            "than this, such as 5%.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE.html", help="Also write the comparison as one HTML file."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    json: Json = False,
    top: Top = 10,
    seconds: Seconds = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Compare two runs, and show whether the step, and which lines and kernels, got slower or faster."""
    limit = None if fail_above is None else parse_percentage("--fail-above", fail_above)
    if output is not None:
        from streamprof.net.dashboard.html_diff import check_path, write_diff

        check_path(output, overwrite=overwrite)
    reports = [anyio.run(report_on, [source], seconds, since, until) for source in (before, after)]
    result = streamprof.diff(*reports)
    if output is not None:
        write_diff(output, (before, after), reports, result, overwrite=overwrite)
        say(f"wrote {output}")
    if json:
        print_json(result)
    else:
        from streamprof.analysis.diff_text import render_diff

        print_text(render_diff(result, top))
    if limit is None:
        return
    for source, report in zip((before, after), reports, strict=True):
        if not report.kernels:
            raise streamprof.RecordingError(f"{source} has no kernels, so nothing can be said to have passed")
    for table, change in (regressions := result.regressions(limit)):
        say(f"slower by {change.change:.1%}: {table} {short_name(change.name)[:100]}")
    raise typer.Exit(REGRESSED if regressions else 0)
