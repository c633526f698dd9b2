"""The report that users get: the analysis's results, with the ways to show them."""

from typing import TYPE_CHECKING, Any

import msgspec

from streamprof.analysis.results import Results

if TYPE_CHECKING:
    from rich.console import RenderableType


class Report(Results):
    """The figures of a run, or of a window of it. `report --json` prints the same fields.

    `print(report)` shows it as `streamprof report` does, as does rich. A notebook shows a short form as HTML.
    """

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as plain dicts, lists and numbers, ready for `json.dumps`."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    def __rich__(self) -> "RenderableType":
        # rich is slow to import, so that waits for first use.
        from streamprof.analysis.text import render_report

        return render_report(self)

    def __str__(self) -> str:
        from streamprof.analysis.text import as_plain_text

        return as_plain_text(self)

    def _repr_html_(self) -> str:
        from streamprof.analysis.notebook import as_html

        return as_html(self)
