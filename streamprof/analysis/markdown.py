"""A short form of a report, as blocks of content and as Markdown."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamprof.analysis.collectives.text import collective_table, hang_lines, rank_table
from streamprof.analysis.name_table import NameTable
from streamprof.analysis.names import printable
from streamprof.analysis.report_tables import library_site_table, operator_table, site_table, steady_kernel_table
from streamprof.analysis.results import Results
from streamprof.analysis.steps.text import budget_lines
from streamprof.analysis.verdict import describe_sites, describe_stake, fix_first

NAME_WIDTH = 80
_MAX_FINDINGS, _MAX_NOTES, _MAX_ROWS, _MAX_LIBRARY_ROWS = 5, 5, 8, 5


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str


class Items(NamedTuple):
    """A list. Each item has a start that stands out, which may be empty, and the rest."""

    items: list[tuple[str, str]]


Block = Heading | Paragraph | Items | NameTable


def blocks(report: Results, rows: int = _MAX_ROWS) -> Iterator[Block]:
    """Yields the verdict, the findings, the step's budget and the top tables. All their text is plain."""
    yield from map(Paragraph, hang_lines(report.hangs, 1))
    yield from _verdict(report)
    if report.notes:
        more = len(report.notes) - _MAX_NOTES
        yield Items(
            [("Note:", note) for note in report.notes[:_MAX_NOTES]] + [("", f"{more} more notes.")] * (more > 0)
        )
    if report.findings:
        more = len(report.findings) - _MAX_FINDINGS
        yield Heading(f"Findings (top {_MAX_FINDINGS} of {len(report.findings)})" if more > 0 else "Findings")
        yield Items(
            [
                (
                    f"{one.title}.",
                    f"{describe_stake(one, report)}{f', at {describe_sites(one)}' if one.sites else ''}. "
                    f"{one.evidence} {one.advice}",
                )
                for one in report.findings[:_MAX_FINDINGS]
            ]
        )
    if report.steps:
        title, *lines = budget_lines(report.steps)
        yield Heading(title)
        yield Items([("", line) for line in lines])
    rows = min(rows, _MAX_ROWS)
    tables = (
        rank_table(report.ranks, rows),
        collective_table(report.collectives, rows),
        site_table(report, rows, steady=True),
        library_site_table(report, min(rows, _MAX_LIBRARY_ROWS), steady=True),
        steady_kernel_table(report, rows),
        operator_table(report, rows),
    )
    yield from (table for table in tables if table.rows)


def _verdict(report: Results) -> Iterator[Paragraph]:
    """What to fix first begins a paragraph of its own."""
    sentences, fix = report.verdict, fix_first(report) if report.findings else ""
    at = sentences.index(fix) if fix in sentences else 0
    return (Paragraph(" ".join(part)) for part in (sentences[:at], sentences[at:]) if part)


def as_markdown(report: Results, rows: int = _MAX_ROWS) -> str:
    """Returns under 100 lines, in which no name can become a link, a mention or markup."""
    return "\n\n".join(map(_markdown, blocks(report, rows))) + "\n"


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Paragraph):
        return _escaped(block.text)
    if isinstance(block, Items):
        return "\n".join(f"- {f'**{_escaped(lead)}** ' if lead else ''}{_escaped(text)}" for lead, text in block.items)
    columns = list(block.rows[0][1])
    lines = [[block.title, *columns], ["---", *["--:"] * len(columns)]]
    for name, (_, cells) in zip(block.names(NAME_WIDTH), block.rows, strict=True):
        lines.append([_code(name).replace("|", "\\|"), *map(_escaped, cells.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _code(text: str) -> str:
    """A code span's fence must be longer than any run of backticks in it."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"


def _escaped(text: str) -> str:
    """Puts each word that has any markup in it, or that would become a link, in a code span."""

    def escape(word: re.Match[str]) -> str:
        return _code(word[1]) + word[2] if re.search(r"[][\\`*_<>&|~#@$]|://|www\.", word[1]) else word[0]

    return re.sub(r"(\S+?)([.,;:]?)(?=\s|$)", escape, printable(text))
