"""A short form of a report as static HTML, for notebooks. It takes its colours from the page that shows it."""

from html import escape

from streamprof.analysis.markdown import NAME_WIDTH, Block, Heading, Items, Paragraph, blocks
from streamprof.analysis.names import printable
from streamprof.analysis.results import Results

# A notebook may drop a style sheet, or apply it to its whole page, so each element has its own style.
_CELL = "padding:1px 0 1px 14px;border-bottom:1px solid #8884;white-space:nowrap;text-align:right"
_FIRST_CELL = "padding:1px 0;border-bottom:1px solid #8884;text-align:left"
_MAX_TEXT_LENGTH = 4000


def as_html(report: Results) -> str:
    """Returns markup with no scripts, in which every name is text."""
    # These classes keep MathJax, in its versions 2 and 3, from taking a name with dollar signs for a formula.
    opening = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:70em;line-height:1.4">'
    return "\n".join([opening, *map(_html, blocks(report)), "</div>"])


def _text(text: str) -> str:
    return escape(printable(text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"))


def _html(block: Block) -> str:
    if isinstance(block, Heading):
        return f'<p style="margin:10px 0 2px"><strong>{_text(block.text)}</strong></p>'
    if isinstance(block, Paragraph):
        return f'<p style="margin:0;padding-left:9px;border-left:3px solid #3b8fd9">{_text(block.text)}</p>'
    if isinstance(block, Items):
        items = (
            f"<li>{f'<strong>{_text(lead)}</strong> ' if lead else ''}{_text(text)}</li>" for lead, text in block.items
        )
        return f'<ul style="margin:2px 0">{"".join(items)}</ul>'
    rows = (
        _row("td", f"<code>{_text(name)}</code>", list(cells.values()))
        for name, (_, cells) in zip(block.names(NAME_WIDTH), block.rows, strict=True)
    )
    head = _row("th", _text(block.title), list(block.rows[0][1]))
    style = "margin:12px 0 0;border-collapse:collapse;color:inherit"
    return f'<table style="{style}"><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table>'


def _row(tag: str, first: str, others: list[str]) -> str:
    """`first` is markup, and the others are text."""
    cells = "".join(f'<{tag} style="{_CELL}">{_text(cell)}</{tag}>' for cell in others)
    return f'<tr><{tag} style="{_FIRST_CELL}">{first}</{tag}>{cells}</tr>'
