"""Short forms of C++ kernel names."""

import re
from functools import lru_cache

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
