"""The comparison of two runs as one HTML file."""

import os
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from streamprof.analysis.diff import Change, Diff
from streamprof.analysis.names import short_names, short_sites
from streamprof.analysis.report import Report
from streamprof.analysis.results import Budget
from streamprof.formats.destination import already_exists
from streamprof.model.errors import RecordingError
from streamprof.net.dashboard.html_file import first_rows, html_file
from streamprof.net.dashboard.views.compare import ChangeRow


class Side(Struct):
    """One of the two runs."""

    title: str
    """The name of its file or folder. An address may hold a token, so it has none."""
    verdict: list[str]
    busy_share: float
    """That of the steady state, if there is a `step`, and otherwise of the whole run."""
    step: Budget | None


class ChangeTable(Struct):
    title: str
    rows: list[ChangeRow]
    names: int
    """How many rows it has, including those that are not in the file."""
    scaled: bool
    """Whether it compares totals that are scaled to the same work, and not means."""


class SavedDiff(Struct):
    before: Side
    after: Side
    kernel_total: Change
    notes: list[str]
    tables: list[ChangeTable]


def check_path(path: str, *, overwrite: bool) -> None:
    """Raises `RecordingError` if a comparison must not be written there. Call it before reading the runs."""
    if not path.lower().endswith(".html"):
        raise RecordingError(f"cannot write a comparison to {path}: the name must end in .html")
    if os.path.lexists(path) and not overwrite:
        raise already_exists(path)


def write_diff(path: str, sources: Sequence[str], reports: Sequence[Report], diff: Diff, *, overwrite: bool) -> None:
    """`sources` and `reports` are of the run before and the run after. Raises `RecordingError` if it cannot write."""
    before, after = map(_side, sources, reports)
    page = _as_html(before, after, diff)
    try:
        with open(path, "wb" if overwrite else "xb") as file:
            file.write(page)
    except OSError as error:
        raise RecordingError(f"cannot write a comparison to {path}: {error.strerror or error}") from error


def _as_html(before: Side, after: Side, diff: Diff) -> bytes:
    tables: list[tuple[str, list[Change], Callable[[Sequence[str]], Sequence[str]], bool]] = [
        ("Kernels", diff.kernels, short_names, False),
        (f"{diff.lines_title} idle time", diff.site_idle, short_sites, True),
        (f"{diff.lines_title} GPU time", diff.sites, short_sites, True),
        ("Operators", diff.operators, list, True),
        ("Ranges", diff.ranges, list, False),
        ("Ranges' GPU time", diff.range_gpu, list, False),
    ]

    def content(shrink: int) -> SavedDiff:
        saved = []
        for title, changes, shorten, scaled in tables:
            kept = first_rows(changes, shrink)
            shorts = shorten([change.name for change in kept])
            rows = [ChangeRow(**structs.asdict(one), short=short) for one, short in zip(kept, shorts, strict=True)]
            saved += [ChangeTable(title, rows, len(changes), scaled)] if rows else []
        return SavedDiff(before, after, diff.kernel_total, diff.notes, saved)

    return html_file(content)


def _side(source: str, report: Report) -> Side:
    title = os.path.basename(os.path.abspath(source)) if os.path.exists(source) else ""
    budget = report.steps.budget if report.steps else None
    return Side(
        os.fsencode(title).decode(errors="replace"), report.verdict, (report.steady or report).busy_share, budget
    )
