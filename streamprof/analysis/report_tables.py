"""A report's tables, with their numbers put into words."""

from collections.abc import Sequence

from streamprof.analysis.lines import line_names
from streamprof.analysis.name_table import NameTable
from streamprof.analysis.results import KernelRow, Results, SiteRow, Timing, Total
from streamprof.analysis.units import duration, quantity, share, size


def _times(row: Timing, **first: str) -> dict[str, str]:
    spread = {"Mean": row.mean_ns, "p50": row.p50_ns, "p99": row.p99_ns, "Max": row.max_ns}
    return {"Total": duration(row.total_ns), "Count": f"{row.count:,}", **first} | {
        key: duration(ns) for key, ns in spread.items()
    }


def kernel_table(report: Results, rows: int) -> NameTable:
    total = report.total_ns["kernel"]
    cells = [
        (row.name, {"Share": share(row.total_ns, total)} | _times(row) | _occupancy(row))
        for row in report.kernels[:rows]
    ]
    return NameTable("Kernels", cells, len(report.kernels))


def _occupancy(row: KernelRow | None) -> dict[str, str]:
    """That of the kernel's main shape."""
    filled = row.shapes[0].occupancy if row and row.shapes else None
    return {"Occupancy": "-" if filled is None else f"{filled:.0%}"}


def steady_kernel_table(report: Results, rows: int) -> NameTable:
    if not (steady := report.steady):
        return kernel_table(report, rows)
    total, whole_run = sum(row.total_ns for row in steady.kernels), {row.name: row for row in report.kernels}
    cells = [
        (
            row.name,
            _total(row, total) | {"Mean": duration(row.total_ns / row.count)} | _occupancy(whole_run.get(row.name)),
        )
        for row in steady.kernels[:rows]
    ]
    return NameTable("Steady kernels", cells, len(steady.kernels))


def api_table(report: Results, rows: int) -> NameTable:
    return NameTable("API calls", [(row.name, _times(row)) for row in report.api[:rows]], len(report.api))


def site_table(report: Results, rows: int, *, steady: bool = False) -> NameTable:
    part = report.steady if steady and report.steady else report
    return _line_table("Lines" if part is report else "Steady lines", part.sites, part.gpu_work_ns, rows)


def library_site_table(report: Results, rows: int, *, steady: bool = False) -> NameTable:
    """One line, such as `trainer.train()`, may have nearly all the time. This table says where that goes."""
    part = report.steady if steady and report.steady else report
    title = "Lines in libraries" if part is report else "Steady lines in libraries"
    return _line_table(title, part.library_sites, part.gpu_work_ns, rows)


def _line_table(title: str, sites: list[SiteRow], gpu_work_ns: int, rows: int) -> NameTable:
    cells = [
        {
            "Idle": duration(row.idle_ns),
            "GPU": duration(row.gpu_ns),
            "Share": share(row.gpu_ns, gpu_work_ns),
            "Count": f"{row.count:,}",
        }
        for row in sites[:rows]
    ]
    named = list(zip(line_names(sites[:rows]), cells, strict=True))
    return NameTable(title, named, len(sites), shorten=False, of_lines=True)


def _total(row: Total, whole_ns: int) -> dict[str, str]:
    return {"Share": share(row.total_ns, whole_ns), "Total": duration(row.total_ns), "Count": f"{row.count:,}"}


def _total_table(title: str, totals: Sequence[Total], report: Results, rows: int) -> NameTable:
    cells = [(row.name, _total(row, report.gpu_work_ns)) for row in totals[:rows]]
    return NameTable(title, cells, len(totals), shorten=False)


def counter_table(report: Results, rows: int) -> NameTable:
    gpus = {device.gpu: f"GPU {at}: " * (len(report.devices) > 1) for at, device in enumerate(report.devices)}
    cells = [
        (gpus.get(row.gpu, "") + row.name, {"Mean": quantity(row.mean, row.unit), "Max": quantity(row.max, row.unit)})
        for row in report.counters[: 3 * rows]
    ]
    return NameTable("Counters", cells, len(report.counters), shorten=False)


def operator_table(report: Results, rows: int) -> NameTable:
    return _total_table("Operators", report.operators, report, rows)


def stage_table(report: Results, rows: int) -> NameTable:
    return _total_table("Stages", report.stages, report, rows)


def copy_table(report: Results, rows: int) -> NameTable:
    cells = [
        (row.name, _times(row, Bytes=size(row.bytes), Rate=f"{size(row.bytes_per_second)}/s")) for row in report.copies
    ]
    return NameTable("Copies and memsets", cells, len(cells))


def range_table(report: Results, rows: int) -> NameTable:
    cells = [(row.name, _times(row, GPU=duration(row.gpu_ns))) for row in report.ranges[:rows]]
    return NameTable("Ranges", cells, len(report.ranges))
