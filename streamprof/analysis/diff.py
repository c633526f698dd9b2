"""What got slower or faster between two reports."""

from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

from msgspec import Struct

from streamprof.analysis.report import Report
from streamprof.analysis.results import Steady, Steps
from streamprof.analysis.tables import CUT_SHORT, whole_ns
from streamprof.model.stacks import REASONS

# A row fails a threshold only if it is this much of its table's time: tiny kernels vary by more than any threshold.
_MIN_SHARE = 0.01


class Change(Struct):
    """One name's count and time in each of two runs."""

    name: str
    count_before: int
    count_after: int
    total_before_ns: int
    total_after_ns: int
    """Both totals are of the counted events, whole, even where the edge of a window cuts one."""
    change: float | None
    """The change in the mean duration, or in the scaled total, as a fraction. It is None if there is no base."""
    added_ns: int
    """The time that the change costs the second run; negative for a gain."""


class Diff(Struct):
    """The changes between two reports. Each table has the greatest change in time first."""

    kernels: list[Change]
    ranges: list[Change]
    """The changes in ranges' time on the host."""
    range_gpu: list[Change]
    """The changes in the GPU time of the work launched inside ranges."""
    kernel_total: Change
    notes: list[str]
    sites: list[Change] = []
    """The changes in the GPU time of each line. This table and the next two compare totals, scaled to the same work.

    If both runs have steps, this table and the next are of their steady states.
    """
    site_idle: list[Change] = []
    """The changes in the idle time of each line."""
    operators: list[Change] = []
    step: Change | None = None
    """The change in the mean steady step, if both runs have steps."""
    step_parts: list[Change] = []
    """The changes in that step's budget: each class of work, and each reason for idle time."""

    @property
    def lines_title(self) -> str:
        """How the titles of the tables of lines begin."""
        return "Steady lines'" if self.step else "Lines'"

    def regressions(self, above: float) -> list[tuple[str, Change]]:
        """Returns the rows that got slower by more than the fraction `above`, each after the name of its table.

        Rows with under 1% of their table's time are left out.
        """
        found = [("the sum of", self.kernel_total)] if (self.kernel_total.change or 0) > above else []
        for table, rows in (("kernel", self.kernels), ("range", self.ranges), ("range on the GPU", self.range_gpu)):
            floor = _MIN_SHARE * sum(row.total_after_ns for row in rows)
            found += [(table, row) for row in rows if (row.change or 0) > above and row.total_after_ns >= floor]
        return found


def _change(name: str, before: tuple[int, int], after: tuple[int, int]) -> Change:
    """Each side is a count and a total."""
    expected = before[1] * after[0] / before[0] if before[0] and after[0] else before[1]
    change = after[1] / expected - 1 if before[0] and after[0] and expected else None
    return Change(name, before[0], after[0], before[1], after[1], change, round(after[1] - expected))


def _compare(before: Iterable[Any], after: Iterable[Any], total: Callable[[Any], int]) -> list[Change]:
    old, new = ({row.name: (row.count, total(row)) for row in rows if total(row)} for rows in (before, after))
    return _by_effect(_change(name, old.get(name, (0, 0)), new.get(name, (0, 0))) for name in old | new)


def _by_effect(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (-abs(change.added_ns), change.name))


def _work_ratio(before: Report | Steady, after: Report | Steady) -> float:
    """Returns how many times as much work the second run did, by the counts of the kernels that both runs have."""
    old, new = ({row.name: row.count for row in side.kernels if row.count} for side in (before, after))
    return median([new[name] / old[name] for name in old.keys() & new.keys()] or [1])


def _scaled_change(name: str, before: tuple[int, int], after: tuple[int, int], ratio: float) -> Change:
    """Compares totals, so that launching more or fewer kernels for the same work is a change too."""
    added = round(after[1] - (expected := before[1] * ratio))
    return Change(name, before[0], after[0], before[1], after[1], added / expected if expected else None, added)


def _compare_scaled(old: dict[str, tuple[int, int]], new: dict[str, tuple[int, int]], ratio: float) -> list[Change]:
    changes = (_scaled_change(name, old.get(name, (0, 0)), new.get(name, (0, 0)), ratio) for name in old | new)
    return _by_effect(change for change in changes if change.total_before_ns or change.total_after_ns)


def _compare_totals(old: Iterable[Any], new: Iterable[Any], name: str, total: str, ratio: float) -> list[Change]:
    """`name` and `total` are fields of the rows. A run that has no rows was not traced with stacks, so gives none."""
    before, after = ({getattr(row, name): (row.count, getattr(row, total)) for row in rows} for rows in (old, new))
    return _compare_scaled(before, after, ratio) if before and after else []


def _all_kernels(rows: list[Change], ratio: float) -> Change:
    """Compares the total kernel time, which also catches kernels that were replaced or added."""
    before = sum(row.count_before for row in rows), sum(row.total_before_ns for row in rows)
    after = sum(row.count_after for row in rows), sum(row.total_after_ns for row in rows)
    return _scaled_change("all kernels", before, after, ratio)


def _step_total(steps: Steps) -> tuple[int, int]:
    return steps.steady_count, steps.steady_count * steps.mean_ns


def _parts(steps: Steps) -> dict[str, tuple[int, int]]:
    idle = {f"idle: {REASONS[reason]}": time_ns for reason, time_ns in steps.budget.idle.items()}
    return {name: (1, time_ns) for name, time_ns in (steps.budget.classes | idle).items()}


def diff(before: Report, after: Report) -> Diff:
    """Compares two reports, and returns what got slower or faster.

    Rows are compared by their mean durations, so the runs may differ in length.
    """
    kernels = _compare(before.kernels, after.kernels, whole_ns)
    ranges = [[row for row in report.ranges if not row.name.endswith(CUT_SHORT)] for report in (before, after)]
    # Start-up's idle time varies with the state of caches, often by more than a fix saves.
    old, new = (before.steady, after.steady) if before.steady and after.steady else (before, after)
    ratio, lines_ratio = _work_ratio(before, after), _work_ratio(old, new)
    return Diff(
        kernels=kernels,
        ranges=_compare(ranges[0], ranges[1], whole_ns),
        range_gpu=_compare(ranges[0], ranges[1], lambda row: row.gpu_ns),
        kernel_total=_all_kernels(kernels, ratio),
        notes=[f"{side}: {note}" for side, report in (("before", before), ("after", after)) for note in report.notes],
        sites=_compare_totals(old.sites, new.sites, "site", "gpu_ns", lines_ratio),
        site_idle=_compare_totals(old.sites, new.sites, "site", "idle_ns", lines_ratio),
        operators=_compare_totals(before.operators, after.operators, "name", "total_ns", ratio),
        step=_change("step", _step_total(before.steps), _step_total(after.steps))
        if before.steps and after.steps
        else None,
        step_parts=_compare_scaled(_parts(before.steps), _parts(after.steps), 1)
        if before.steps and after.steps
        else [],
    )
