"""Diffs for a terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from streamprof.analysis.diff import Change, Diff
from streamprof.analysis.name_table import NameTable
from streamprof.analysis.names import short_sites
from streamprof.analysis.units import duration


def _effect(row: Change) -> dict[str, str]:
    return {
        "Change": f"{row.change:+.1%}" if row.change is not None else "new" if row.total_after_ns else "gone",
        "Added": f"{'+' if row.added_ns > 0 else ''}{duration(row.added_ns)}",
    }


def _change(row: Change) -> dict[str, str]:
    def mean(total: int, count: int) -> str:
        return duration(total / count) if count else "-"

    return _effect(row) | {
        "Mean before": mean(row.total_before_ns, row.count_before),
        "Mean after": mean(row.total_after_ns, row.count_after),
        "Count": f"{row.count_before:,} → {row.count_after:,}",
    }


def _scaled_table(title: str, table: list[Change], rows: int, *, of_lines: bool = False) -> RenderableType:
    names = [row.name for row in table[:rows]]
    cells = [
        _effect(row) | {"Before": duration(row.total_before_ns), "After": duration(row.total_after_ns)}
        for row in table[:rows]
    ]
    named = list(zip(short_sites(names) if of_lines else names, cells, strict=True))
    return NameTable(title, named, len(table), shorten=False, of_lines=of_lines)


def describe_step(diff: Diff) -> list[str]:
    if not (step := diff.step) or step.change is None:
        return []
    before, after = step.total_before_ns / step.count_before, step.total_after_ns / step.count_after
    return [f"Steady step: {duration(before)} → {duration(after)} ({step.change:+.1%})"]


def render_diff(diff: Diff, rows: int = 10) -> RenderableType:
    total = diff.kernel_total
    change = "" if total.change is None else f" ({total.change:+.1%} for the same work)"
    tables = {"Kernels": diff.kernels, "Ranges": diff.ranges, "Ranges' GPU time": diff.range_gpu}
    return Group(
        *(Text(note, "bold red") for note in diff.notes),
        *(Text(line, "bold") for line in describe_step(diff)),
        Text(f"Kernel time: {duration(total.total_before_ns)} → {duration(total.total_after_ns)}{change}", "bold"),
        _scaled_table("The mean step", diff.step_parts, rows),
        _scaled_table(f"{diff.lines_title} idle time", diff.site_idle, rows, of_lines=True),
        _scaled_table(f"{diff.lines_title} GPU time", diff.sites, rows, of_lines=True),
        _scaled_table("Operators", diff.operators, rows),
        *(
            NameTable(title, [(r.name, _change(r)) for r in table[:rows]], len(table))
            for title, table in tables.items()
        ),
    )
