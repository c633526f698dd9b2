"""The tables of where time comes from: by line of Python, by operator and by stage."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamprof.analysis.lines import describe_reason, line_names
from streamprof.analysis.results import SiteRow
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.questions import Listing, Span
from streamprof.net.dashboard.spans import Analysed
from streamprof.net.dashboard.tables import choose_rows

Grouping = Annotated[Literal["site", "operator", "stage"], Meta(title="Grouping")]


class Reason(Struct):
    text: str
    """Why the GPU was idle, and which line was waited for."""
    total_ns: int


class OriginRow(Struct):
    """A line, an operator or a stage. Only a line has idle time."""

    name: str
    """For a line, "file:line in function"."""
    short: str
    count: int
    gpu_ns: int
    share: float
    """Its share of all GPU time."""
    idle_ns: int = 0
    reasons: list[Reason] = []
    """The one with the most time is first."""


class OriginTable(Struct):
    rows: list[OriginRow]
    names: int
    """How many rows match the filter, including those that are not sent."""
    known_share: float | None
    """The share of GPU time that is in any row, if there is GPU time."""


class LinesQuestion(Question, tag="lines", frozen=True):
    answered_at_close = True

    by: Grouping = "site"
    span: Span | None = None
    """The selection. By default it is the whole run."""
    listing: Listing = Listing()

    async def answer(self, client: Client) -> OriginTable:
        return await client.analyses.inspect(self.span and client.feed.absolute(self.span), self.table)

    def table(self, analysed: Analysed) -> OriginTable:
        report = analysed.report
        whole_ns = report.gpu_work_ns
        if self.by == "site":
            rows = line_rows(report.sites, whole_ns)
        else:
            rows = [
                OriginRow(row.name, row.name, row.count, row.total_ns, row.total_ns / max(whole_ns, 1))
                for row in (report.operators if self.by == "operator" else report.stages)
            ]
        positions, matching = choose_rows(rows, self.listing)
        known_share = sum(row.gpu_ns for row in rows) / whole_ns if whole_ns else None
        return OriginTable([rows[at] for at in positions], matching, known_share)


def line_rows(sites: Sequence[SiteRow], whole_ns: int) -> list[OriginRow]:
    """Returns some of a report's lines as the page shows them. Their shares are of `whole_ns`."""
    return [
        OriginRow(
            name=f"{row.site} in {row.function}" if row.function else row.site,
            short=short,
            count=row.count,
            gpu_ns=row.gpu_ns,
            share=row.gpu_ns / max(whole_ns, 1),
            idle_ns=row.idle_ns,
            reasons=[Reason(describe_reason(why), why.total_ns) for why in row.idle_reasons],
        )
        for row, short in zip(sites, line_names(sites), strict=True)
    ]
