"""A run as one HTML file: the answers that the page would get from a server, cut down to a fixed size."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import anyio
from msgspec import Struct
from msgspec.structs import replace

from streamprof.net.dashboard.base import Client
from streamprof.net.dashboard.flame_cache import Graph, Measure, whole_time_ns
from streamprof.net.dashboard.flame_tree import FlameTree
from streamprof.net.dashboard.html_file import first_rows, html_file
from streamprof.net.dashboard.spans import Analysed
from streamprof.net.dashboard.views import saved_timelines as timelines
from streamprof.net.dashboard.views.flames import FlameGraph, FlamesQuestion
from streamprof.net.dashboard.views.lines import LinesQuestion, OriginTable
from streamprof.net.dashboard.views.ranks import Ranks, saved_ranks
from streamprof.net.dashboard.views.saved_timelines import Context, Drawn, SavedTimeline, Step
from streamprof.net.dashboard.views.statistics import Statistics, StatisticsQuestion
from streamprof.net.dashboard.views.status import Process
from streamprof.net.dashboard.views.steps import StepChart, step_chart

_FLAME_WIDTH = 8192
_GPUS_IN_DETAIL = 256
_RANKS = 1024


class SavedRun(Struct):
    title: str
    is_selection: bool
    processes: list[Process]
    """Those that are in the timelines."""
    hangs: list[str]
    """Those that there were at the end, in words."""
    statistics: Statistics
    steps: StepChart
    lines: dict[str, OriginTable]
    """The table for each grouping."""
    flames: dict[str, tuple[FlameGraph, FlameGraph]]
    """For each measure, the graph with framework frames folded, and the one without."""
    ranks: dict[str, Ranks]
    """The Ranks tab by time and by detected step, if the run has ranks or collectives."""
    timelines: list[SavedTimeline]


class Figures(NamedTuple):
    """All that the file takes from an analysis, which can then go on."""

    analysed: Analysed
    origin: int
    statistics: Statistics
    steps: StepChart
    graphs: dict[Measure, Graph]
    ranks: dict[str, Ranks]

    @staticmethod
    def of(analysed: Analysed, origin: int, *, partial: bool = False) -> "Figures":
        analysis, report, _ = analysed
        statistics = StatisticsQuestion().statistics(analysed, origin, partial=partial)
        graphs = {of: Graph(FlameTree(analysis.flames(of)), whole_time_ns(report, of)) for of in get_args(Measure)}
        ranks = saved_ranks(analysis, (report.start_ns, report.end_ns), origin)
        return Figures(analysed, origin, statistics, step_chart(analysed, origin), graphs, ranks)


def save_run(figures: Figures, drawings: Sequence[tuple[Step | None, Drawn]], context: Context) -> bytes:
    """Returns the HTML file. It has no command line or address, since those may hold secrets."""
    analysed, origin, statistics, steps, graphs, ranks = figures
    lines = {by: LinesQuestion(by=by).table(analysed) for by in ("site", "operator", "stage")}

    def content(shrink: int) -> SavedRun:
        def flames(of: Measure, *, fold: bool) -> FlameGraph:
            return FlamesQuestion(width=max(_FLAME_WIDTH // shrink**2, 1), of=of, fold=fold).draw(graphs[of])

        saved = timelines.saved_timelines(drawings, context, origin, shrink)
        pids = {lane.key[0] for one in saved for lane in one.timeline.lanes}
        processes = [Process(p.pid, p.name, p.host, p.rank, p.state, 0) for p in context.processes if p.pid in pids]
        return SavedRun(
            title=", ".join(list(dict.fromkeys(process.name for process in processes if process.name))[:3]),
            is_selection=analysed.analysis.span is not None,
            processes=processes,
            hangs=[hang.text for hang in analysed.report.hangs],
            statistics=_shrunk(statistics, shrink),
            steps=steps,
            lines={by: replace(table, rows=first_rows(table.rows, shrink)) for by, table in lines.items()},
            flames={of: (flames(of, fold=True), flames(of, fold=False)) for of in graphs},
            ranks={step: _fewer_ranks(one, _RANKS // shrink) for step, one in ranks.items()},
            timelines=saved,
        )

    return html_file(content, analysed.report._repr_html_())


async def save_page(client: Client, span: tuple[int, int] | None) -> bytes:
    """Returns the HTML file of a page's selection, or of the whole run."""
    feed, partial = client.feed, client.feed.reading

    def available(step: Step) -> bool:
        return feed.history.holds(*step.span) or bool(feed.archive())

    def read(found: Analysed) -> tuple[Figures, list[Step]]:
        steps = timelines.steps_to_show(found.analysis, found.report, available)
        return Figures.of(found, feed.origin, partial=partial), steps

    figures, steps = await client.analyses.inspect(span, read)
    whole = figures.analysed.report.start_ns, figures.analysed.report.end_ns
    context = Context(list(feed.hub.processes.values()), feed.threads, feed.blind_spots(*whole), feed.tracks.left_out)

    def save() -> bytes:
        drawings: list[tuple[Step | None, Drawn]] = [
            (step, timelines.draw(feed.in_detail(*step.span), feed.tracks, step.surroundings, timelines.STEP_WIDTH))
            for step in steps
        ]
        drawings.append((None, timelines.draw(feed.history, feed.tracks, whole, timelines.RUN_WIDTH)))
        return save_run(figures, drawings, context)

    return await anyio.to_thread.run_sync(save, limiter=feed.slow)


def _fewer_ranks(ranks: Ranks, count: int) -> Ranks:
    """Keeps the stragglers' rows, and then the first of the others."""
    kept = sorted(ranks.rows, key=lambda row: row.rank not in ranks.stragglers)[:count]
    return replace(ranks, rows=sorted(kept, key=lambda row: row.rank))


def _shrunk(statistics: Statistics, shrink: int) -> Statistics:
    tables = {name: getattr(statistics, name) for name in ("kernels", "api", "copies", "ranges")}
    return replace(
        statistics,
        **{name: replace(table, rows=first_rows(table.rows, shrink)) for name, table in tables.items()},
        errors=[],
        devices=[
            device if at < _GPUS_IN_DETAIL // shrink else replace(device, idle_causes=[], longest_gaps=[])
            for at, device in enumerate(statistics.devices)
        ],
    )
