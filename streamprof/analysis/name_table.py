"""A table of names and their figures. Names go through `Text`, never through markup."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from streamprof.analysis.names import fit, fit_line, printable

_NARROWEST_NAME = 34


class NameTable:
    """Names take the width that the numbers leave. On a narrow terminal, the last columns are left out."""

    def __init__(
        self,
        title: str,
        rows: Sequence[tuple[str, dict[str, str]]],
        of: int,
        *,
        shorten: bool = True,
        of_lines: bool = False,
    ) -> None:
        """`shorten` drops what a C++ name can do without, such as its namespaces. Lines keep their numbers."""
        self.shorten, self.of_lines = shorten, of_lines
        self.title = title if of <= len(rows) else f"{title} (top {len(rows)} of {of:,})"
        self.rows = rows

    def names(self, width: int) -> list[str]:
        """Returns the rows' names, at most this long, and all different."""
        names = [printable(name) for name, _ in self.rows]
        return fit([fit_line(name, width) for name in names] if self.of_lines else names, width, shorten=self.shorten)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        if not self.rows:
            return
        widths = {key: max(cell_len(key), *(len(cells[key]) for _, cells in self.rows)) + 2 for key in self.rows[0][1]}
        while len(widths) > 2 and options.max_width - sum(widths.values()) < _NARROWEST_NAME:
            widths.popitem()
        width = max(options.max_width - sum(widths.values()), 12)
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column(Text(self.title), no_wrap=True, max_width=width)
        for key in widths:
            table.add_column(key, justify="right", no_wrap=True)
        for name, (_, cells) in zip(self.names(width), self.rows, strict=True):
            table.add_row(Text(name), *(Text(printable(cells[key])) for key in widths))
        yield ""
        yield table
