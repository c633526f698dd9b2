"""The report of the whole run or of a selection, which the headlines, the findings and the tables show."""

import heapq
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from streamprof.analysis.devices import OTHERS
from streamprof.analysis.findings import MAX_PER_RULE
from streamprof.analysis.idle import MAX_GAPS
from streamprof.analysis.lines import most_idle, usual_sites
from streamprof.analysis.names import short_names, short_sites
from streamprof.analysis.results import Device, ErrorRow, Finding, KernelRow, Shape, Steps, Timing, Total
from streamprof.analysis.tables import MAX_ERRORS
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.questions import Listing, Span
from streamprof.net.dashboard.spans import Analysed
from streamprof.net.dashboard.tables import choose_rows
from streamprof.net.dashboard.times import field_from_origin
from streamprof.net.dashboard.views.lines import OriginRow, line_rows

PAGE_CONSTANTS = {
    "MAX_GPUS_PER_FINDING": MAX_PER_RULE,
    "MAX_GAPS": MAX_GAPS,
    "MAX_ERRORS": MAX_ERRORS,
    "OTHER_CAUSES": OTHERS,
}

TableName = Annotated[Literal["kernels", "api", "copies", "ranges"], Meta(title="TableName")]

_HISTOGRAM_BARS = 32
_IDLE_LINES = 3
# The page shows the first, and shortens its name so that it differs from the others.
_TOP_KERNELS = 30


class Row(Timing, kw_only=True):
    """A row of any table of the report. Each optional field belongs to one of the tables."""

    name: str
    short: str
    share: float | None
    """It is missing for a range that the server has not seen, such as one that ended before the server began."""
    trend: list[int | None]
    """The mean duration in each slice of the run."""
    histogram: tuple[list[int], list[int]]
    """The edges of the bars, and the count in each."""
    shapes: list[Shape] | UnsetType = UNSET
    group: str | UnsetType = UNSET
    failed: int | UnsetType = UNSET
    bytes: int | UnsetType = UNSET
    bytes_per_second: float | UnsetType = UNSET
    pageable_count: int | UnsetType = UNSET
    pageable_ns: int | UnsetType = UNSET
    tiny_count: int | UnsetType = UNSET
    tiny_ns: int | UnsetType = UNSET
    gpu_ns: int | UnsetType = UNSET
    kernels: int | UnsetType = UNSET


class Table(Struct):
    rows: list[Row]
    names: int
    """How many rows match the filter, including those that are not sent."""
    total_ns: int


class FindingRow(Finding, kw_only=True):
    shorts: list[str]
    """Its `sites`, without their folders."""


class TopKernel(Struct):
    short: str
    count: int
    share: float


class SteadySpan(Struct):
    """The run without its start-up and teardown."""

    start_ns: int
    end_ns: int
    busy_share: float
    startup_ns: int
    teardown_ns: int


class FromReport(Struct):
    """The fields of a report that the page gets as they are, except that times count from the origin."""

    start_ns: int
    end_ns: int
    counts: dict[str, int]
    lost: int
    coverage: float
    devices: list[Device]
    errors: list[ErrorRow]
    notes: list[str]
    verdict: list[str]
    steps: Steps | None


class Statistics(FromReport):
    """A `Report`, in which each table has only its rows with the most time."""

    findings: list[FindingRow]
    steady: SteadySpan | None
    """If it is there, the next three fields describe it. A selection has none: they describe all of that."""
    top_kernels: list[TopKernel]
    idle_lines: list[OriginRow]
    """The lines with the most idle time, over all GPUs."""
    busiest_line: OriginRow | None
    """The line with the most GPU time."""
    kernels: Table
    api: Table
    copies: Table
    ranges: Table
    listed: Table | None
    """The rows that the question's listing asks for."""
    partial: bool
    """Whether the source is a file that had not been read to its end."""


class StatisticsQuestion(Question, tag="figures", frozen=True):
    answered_at_close = True

    span: Span | None = None
    """The selection. By default it is the whole run."""
    table: TableName = "kernels"
    listing: Listing | None = None
    """A filter and sort for `table`, whose result is sent as `listed`."""

    async def answer(self, client: Client) -> Statistics:
        feed, partial = client.feed, client.feed.reading
        return await client.analyses.inspect(
            self.span and feed.absolute(self.span),
            lambda analysed: self.statistics(analysed, feed.origin, partial=partial),
        )

    def statistics(self, analysed: Analysed, origin: int, *, partial: bool = False) -> Statistics:
        report = analysed.report
        usual = replace(report, steady=None) if analysed.analysis.span else report
        busiest = heapq.nlargest(1, (row for row in usual_sites(usual) if row.gpu_ns), key=lambda row: row.gpu_ns)
        work_ns = (usual.steady or usual).gpu_work_ns
        return Statistics(
            **_fields(FromReport, report, origin),
            findings=[
                FindingRow(**_fields(Finding, one, origin), shorts=short_sites(one.sites)) for one in report.findings
            ],
            steady=SteadySpan(**_fields(SteadySpan, usual.steady, origin)) if usual.steady else None,
            top_kernels=_top_kernels((usual.steady or usual).kernels),
            idle_lines=line_rows(most_idle(usual, _IDLE_LINES), work_ns),
            busiest_line=next(iter(line_rows(busiest, work_ns)), None),
            kernels=_table(analysed, "kernels", Listing(), origin),
            api=_table(analysed, "api", Listing(), origin),
            copies=_table(analysed, "copies", Listing(), origin),
            ranges=_table(analysed, "ranges", Listing(), origin),
            listed=_table(analysed, self.table, self.listing, origin) if self.listing else None,
            partial=partial,
        )


class SelectionQuestion(StatisticsQuestion, tag="selected", frozen=True):
    """The same question under another tag, so that a page can poll both a selection and the whole run."""


def _fields(cls: type[Struct], source: Struct, origin: int) -> dict[str, Any]:
    """Returns the values that `source` has for the fields of a class."""
    names = (name for name in cls.__struct_fields__ if name in source.__struct_fields__)
    return {name: field_from_origin(name, getattr(source, name), origin) for name in names}


def _top_kernels(rows: Sequence[Total | KernelRow]) -> list[TopKernel]:
    total_ns, top = max(sum(row.total_ns for row in rows), 1), rows[:_TOP_KERNELS]
    shorts = short_names([row.name for row in top])
    return [TopKernel(short, row.count, row.total_ns / total_ns) for row, short in zip(top, shorts, strict=True)]


def _table(analysed: Analysed, name: str, listing: Listing, origin: int) -> Table:
    rows, stats = getattr(analysed.report, name), analysed.analysis.tables.stats[name]
    total_ns = sum(row.total_ns for row in rows)
    if name == "ranges":
        shares = analysed.range_shares.of(row.name for row in rows)
    else:
        shares = [row.total_ns / max(total_ns, 1) for row in rows]
    positions, matching = choose_rows(rows, listing, share=shares)
    shown = []
    for at, short in zip(positions, short_names([rows[at].name for at in positions]), strict=True):
        row, own = rows[at], _fields(Row, rows[at], origin)
        trend, histogram = stats.trend(row.name), stats.histogram(row.name, _HISTOGRAM_BARS)
        shown.append(Row(**own, short=short, share=shares[at], trend=trend, histogram=histogram))
    return Table(shown, matching, total_ns)
