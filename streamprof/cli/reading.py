"""What the commands that read a source have in common."""

import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, Any

import anyio
import msgspec
import typer

import streamprof
from streamprof import Filter, Profiler, Report, SettingsError
from streamprof.cli.capturing import given

Sources = Annotated[list[str], typer.Argument(help="Recordings, Kineto traces or folders of them.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Top = Annotated[int, typer.Option(min=1, help="Rows in each table.")]


def _filter(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Filters", show_default=False)


Kinds = Annotated[list[str] | None, _filter("Only these kinds, such as kernel,memcpy,api.", "--kind", metavar="LIST")]
Name = Annotated[str | None, _filter("Only names that contain this, in any case.")]
Pid = Annotated[list[int] | None, _filter("Only this process.")]
Device = Annotated[list[int] | None, _filter("Only this device.")]
Stream = Annotated[list[int] | None, _filter("Only this stream.")]
MinDuration = Annotated[str | None, _filter("Only events this long or longer, such as 50us.", metavar="TIME")]
Since = Annotated[str | None, _filter("From this long after the first event, such as 1.5s.", "--from", metavar="TIME")]
Until = Annotated[str | None, _filter("To this long after the first event.", "--to", metavar="TIME")]

_C1 = re.compile(rb"\x7f|\xc2[\x80-\x9f]")
_TIME_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_SIZE_UNITS = {"b": 1} | {
    f"{prefix}{i}b": base**power for power, prefix in enumerate("kmgt", 1) for i, base in (("", 1000), ("i", 1024))
}


def _quantity(option: str, text: str, units: dict[str, int], example: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,18})?) ?(\w+)", text.strip().lower())
    if not found or found[2] not in units:
        raise SettingsError(f"{option} needs a number and a unit, such as {example}, not {text!r}")
    return round(Decimal(found[1]) * units[found[2]])


def nanoseconds(option: str, text: str | None) -> int | None:
    return None if text is None else _quantity(option, text, _TIME_UNITS, "50us, 20ms or 1.5s")


def size_in_bytes(option: str, text: str | None) -> int | None:
    return None if text is None else _quantity(option, text, _SIZE_UNITS, "500MB or 2GiB")


async def selection(
    sources: list[str],
    kinds: list[str] | None,
    min_duration: str | None,
    since: str | None,
    until: str | None,
    **fields: Any,
) -> tuple[list[str], Any]:
    """The kinds and the conditions that the filter options stand for."""
    listed = [kind for words in kinds or [] for kind in words.split(",")]
    conditions = given(min_duration_ns=nanoseconds("--min-duration", min_duration), **fields)
    try:
        Filter(*listed)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if span := given(since_ns=nanoseconds("--from", since), until_ns=nanoseconds("--to", until)):
        if span.get("since_ns", 0) > span.get("until_ns", 1 << 63):
            raise SettingsError("--from is after --to")
        async with reading(sources) as profiler:
            async for _ in profiler.batches():
                if profiler.origin_ns is not None:
                    break
        conditions |= {key: min((profiler.origin_ns or 0) + offset, (1 << 63) - 1) for key, offset in span.items()}
    return listed, conditions


@asynccontextmanager
async def reading(sources: list[str]) -> AsyncIterator[Profiler]:
    """`streamprof.open`, with a progress bar if it takes a while and someone is watching."""
    failure = None
    async with streamprof.open(*sources) as profiler:
        async with anyio.create_task_group() as tasks:
            if sys.stderr.isatty():
                tasks.start_soon(_show_progress, profiler)
            try:
                yield profiler
            except Exception as error:  # A task group would wrap it.
                failure = error
            tasks.cancel_scope.cancel()
        if failure:
            raise failure


async def _show_progress(profiler: Profiler) -> None:
    await anyio.sleep(0.3)
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=1)
        while (progress := profiler.progress) is not None and progress < 1:
            bar.update(task, completed=progress)
            await anyio.sleep(0.1)


async def report_on(sources: list[str]) -> Report:
    async with reading(sources) as profiler:
        return await profiler.analyze().report()


def print_json(value: object) -> None:
    sys.stdout.buffer.write(as_json(value) + b"\n")


def as_json(value: object) -> bytes:
    """JSON escapes the usual control characters, but not those from U+007F to U+009F, which terminals also obey."""
    return _C1.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), msgspec.json.encode(value))
