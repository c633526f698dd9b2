"""Names for people to read."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from streamprof.model.stacks import within_package

_QUALIFIERS = re.compile(r"\(anonymous namespace\)::|\b\w+::(?=[\w(~])")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """Drops the return type, the parameters and the namespaces. Template arguments stay: they tell kernels apart."""
    short = name.removeprefix("void ")
    if short.endswith(")") and (opening := _opening_parenthesis(short)) > 0 and short[opening - 1] != " ":
        short = short[:opening]
    return _QUALIFIERS.sub("", short).replace(" >", ">") or name


def _opening_parenthesis(text: str) -> int:
    """Where the parenthesis that ends the text was opened, or -1."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if depth == 0:
            return at
    return -1


_NUMBERING = re.compile(r"(#\d+|, (seq|op_id) = \d+.*)$")


def range_group(name: str) -> str:
    """A range's name without the serial number that PyTorch adds: ProfilerStep#12, or aten::mm, seq = 3."""
    return _NUMBERING.sub("", name)


def short_names(names: Sequence[str]) -> list[str]:
    """The short forms of different names. Those whose short forms are the same stay whole."""
    uses = Counter(shorts := list(map(short_name, names)))
    return [short if uses[short] == 1 else name for name, short in zip(names, shorts, strict=True)]


def short_site(site: str) -> str:
    """Returns "file:line" without the file's folders or, for an installed package, without those above the package."""
    return within_package(site) or site.rpartition("/")[2]


def short_sites(sites: Sequence[str]) -> list[str]:
    """Returns the short forms of different sites. Those in different files of the same name stay whole."""
    files = {site.rpartition(":")[0] for site in sites}
    uses = Counter(map(short_site, files))
    return [short_site(site) if uses[short_site(site.rpartition(":")[0])] == 1 else site for site in sites]


def matcher(text: str) -> Callable[[str], bool]:
    """A test of whether a name, whole or in its short form, has some text in it.

    Case and the text's outer spaces are ignored, and "…" stands for anything, as in a name that was cut to fit.
    web/src/names.ts does the same for the rows that the page holds.
    """
    pieces = text.strip().lower().split("…")

    def holds(name: str) -> bool:
        at, name = 0, name.lower()
        for piece in pieces:
            if (at := name.find(piece, at)) < 0:
                return False
            at += len(piece)
        return True

    # Shortening costs more than the search, and can only join text where there is a namespace or a space to drop.
    return lambda name: holds(name) or (("::" in name or " >" in name) and holds(short_name(name)))


def fit(names: Sequence[str], width: int, *, shorten: bool = True) -> list[str]:
    """Short forms of different names, each at most `width` long, that are still all different."""
    shorts = short_names(names) if shorten else names
    fitted: list[str] = []
    for short in shorts:
        text = short
        if len(short) > width:
            # The start of the name, then the place where it first differs from the most similar name.
            shared = max((len(os.path.commonprefix([short, other])) for other in shorts if other != short), default=0)
            head = width // 3
            if shared < width - 8:
                text = f"{short[: width - 1]}…"
            else:
                word = max(short.rfind(mark, shared - head // 2, shared) + 1 for mark in " <(_") or shared
                text = f"{short[:head]}…{short[word:]}"
                text = text if len(text) <= width else f"{text[: width - 1]}…"
        serial = 1
        while text in fitted:
            serial += 1
            text = f"{text[: width - len(str(serial)) - 2]} #{serial}"
        fitted.append(text)
    return fitted


def fit_line(name: str, width: int) -> str:
    """Cuts "file:line in function" to `width`. It loses its function and then its start, but never its number."""
    if len(name) <= width:
        return name
    site = found[1] if (found := re.fullmatch(r"(.*:\d+) in .*", name)) else name
    return site if len(site) <= width else f"…{site[1 - width :]}"


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot send commands to the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
