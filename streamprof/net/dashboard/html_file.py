"""Packs the dashboard's script and style sheet, and the data that they show, into one HTML file."""

import base64
import gzip
import hashlib
import re
import zlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from streamprof.model.errors import RecordingError

T = TypeVar("T")

MAX_BYTES = 4_900_000
_MAX_ROWS = 300
_MAX_TEXT_LENGTH, _MIN_TEXT_LENGTH = 4000, 500
_SHRINKS = (1, 2, 4, 16, 64, 256)


def html_file(content: Callable[[int], Struct], summary: str = "") -> bytes:
    """Returns the file, in at most `MAX_BYTES`. `summary` is markup for a reader that runs no scripts.

    `content` is called with a growing factor by which to shrink the data, until that fits. The data is compressed
    and in base 64, so no name can be taken for markup. The file's policy allows only its own script, and no request.
    """
    style = _static("app.css")
    # Either of these would change where the browser takes the script to end.
    script = re.sub(r"<(?=/script|!--)", r"\\x3c", _static("app.js"), flags=re.IGNORECASE)
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; base-uri 'none'"
    for shrink in _SHRINKS:
        plain = _with_short_texts(msgspec.to_builtins(content(shrink)), _MAX_TEXT_LENGTH // shrink)
        data = base64.b64encode(gzip.compress(msgspec.json.encode(plain), 6, mtime=0)).decode()
        page = (
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>streamprof</title>\n<style>{style}</style>\n</head>\n<body>\n"
            f"<noscript><p>The whole report needs JavaScript.</p>{summary}</noscript>\n"
            f'<script type="text/plain" id="saved">{data}</script>\n'
            f'<script type="module">{script}</script>\n</body>\n</html>\n'
        ).encode(errors="replace")
        if len(page) <= MAX_BYTES:
            return page
    raise RecordingError("this run has too many GPUs for an HTML file. Export fewer processes, with --pid.")


def first_rows(rows: list[T], shrink: int) -> list[T]:
    return rows[: max(_MAX_ROWS // shrink, 10)]


def _static(name: str) -> str:
    return (files("streamprof.net") / "static" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _with_short_texts(value: Any, length: int) -> Any:
    """Cuts long texts. Each ends in a checksum of the whole, so that different names stay different."""
    if isinstance(value, str) and len(value) > (kept := max(length, _MIN_TEXT_LENGTH)):
        return f"{value[:kept]}… #{zlib.crc32(value.encode(errors='replace')):08x}"
    if isinstance(value, dict):
        return {key: _with_short_texts(item, length) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, int | float) else _with_short_texts(item, length) for item in value]
    return value
