"""The Steps tab: a bar for each step, and the budget of the mean one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from streamprof.analysis.results import Budget
from streamprof.analysis.step_figures import StepBar
from streamprof.net.dashboard.base import Client, Question
from streamprof.net.dashboard.questions import Span
from streamprof.net.dashboard.spans import Analysed
from streamprof.net.dashboard.times import from_origin

# A selection of fewer bars than this is analysed on its own, if some of them stand for several steps.
_FEW_BARS = 64


class StepChart(Struct):
    bars: list[StepBar]
    mean: Budget | None
    """The budget of the mean steady step among the bars."""
    steady_count: int
    rank: int
    """That of the process whose steps these are, or -1."""
    selected: bool = False
    """Whether the bars are the selection's. One that holds fewer than two gets those of the whole run."""
    renumbered: bool = False
    """Whether the steps were found in the selection alone, and so are numbered from its start."""


class StepsQuestion(Question, tag="steps", frozen=True):
    answered_at_close = True

    span: Span | None = None
    """The selection. By default it is the whole run."""

    async def answer(self, client: Client) -> StepChart:
        feed = client.feed
        whole = await client.analyses.inspect(None, lambda analysed: step_chart(analysed, feed.origin))
        if self.span is None:
            return whole
        start, end = sorted(self.span)
        touched = [bar for bar in whole.bars if bar.start_ns < end and bar.end_ns > start]
        if not touched or (len(touched) < _FEW_BARS and any(bar.steps > 1 for bar in touched)):
            own = await client.analyses.inspect(feed.absolute(self.span), lambda found: step_chart(found, feed.origin))
            if own.bars:
                return StepChart(own.bars, own.mean, own.steady_count, own.rank, selected=True, renumbered=True)
        inside = [bar for bar in touched if start <= (bar.start_ns + bar.end_ns) / 2 <= end]
        return StepChart(inside, *_mean(inside), whole.rank, selected=True) if len(inside) > 1 else whole


def step_chart(analysed: Analysed, origin: int) -> StepChart:
    if not (steps := analysed.report.steps):
        return StepChart([], None, 0, -1)
    return StepChart(from_origin(analysed.analysis.step_bars(), origin), steps.budget, steps.steady_count, steps.rank)


def _mean(bars: list[StepBar]) -> tuple[Budget | None, int]:
    """Returns the mean budget of the steady steps, and their number."""
    steady = [bar for bar in bars if bar.phase == "steady"]
    if not (count := sum(bar.steps for bar in steady)):
        return None, 0

    def mean(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
        totals = Counter[str]()
        for bar, times in zip(steady, parts, strict=True):
            totals.update({name: time_ns * bar.steps for name, time_ns in times.items()})
        return {name: round(time_ns / count) for name, time_ns in totals.most_common()}

    budgets = [bar.budget for bar in steady]
    classes, idle = mean(one.classes for one in budgets), mean(one.idle for one in budgets)
    busy_ns = sum(classes.values())
    return Budget(busy_ns + sum(idle.values()), busy_ns, mean(one.stages for one in budgets), classes, idle), count
