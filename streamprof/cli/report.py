"""`streamprof report`."""

from enum import StrEnum
from typing import Annotated

import anyio
import typer

from streamprof import SettingsError
from streamprof.cli.reading import Json, Seconds, Since, Sources, Top, Until, print_json, print_text, report_on


class Grouping(StrEnum):
    site = "site"
    library = "library"
    operator = "operator"
    stage = "stage"
    kernel = "kernel"


By = Annotated[
    Grouping | None,
    typer.Option(
        metavar="TABLE",
        help="Print only one table of GPU time: site (by line of Python), library (by the lines of the libraries "
        "that those call), operator, stage or kernel. --json prints the whole report anyway.",
    ),
]


Markdown = Annotated[
    bool, typer.Option("--markdown", help="Print the verdict and the top tables as Markdown, in under 100 lines.")
]


def report(
    sources: Sources,
    by: By = None,
    json: Json = False,
    markdown: Markdown = False,
    top: Top = 10,
    seconds: Seconds = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Print why a job is slow and which line to change, with its steps, idle time and totals."""
    if markdown and (json or by):
        raise SettingsError("--markdown cannot be combined with --json or --by: choose one")
    result = anyio.run(report_on, sources, seconds, since, until)
    if json:
        return print_json(result)
    if markdown:
        from streamprof.analysis.markdown import as_markdown

        return print(as_markdown(result, top), end="")
    from streamprof.analysis.text import render_report, render_table

    print_text(render_table(result, by.value, top) if by else render_report(result, top))
    return None
