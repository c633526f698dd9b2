"""Options and helpers for the commands that read a source."""

import os
import re
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import msgspec
import typer

import streamprof
from streamprof import Filter, Profiler, Report, SettingsError
from streamprof.analysis.steps.surroundings import SURROUNDING_EVENTS
from streamprof.analysis.units import parse_duration
from streamprof.cli.capturing import given
from streamprof.formats.sources import FileSource

if TYPE_CHECKING:
    from rich.console import RenderableType

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Recordings, Kineto traces, Nsight Systems files, Parquet exports or folders of them, which are read as "
        "one stream. Or one address: the one that `streamprof run` printed, or nats://BROKER/JOB.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Seconds = Annotated[
    float | None,
    typer.Option(
        "--seconds",
        min=0,
        metavar="SECONDS",
        help="Stop reading a live source after this long.",
        show_default="read to its end",
    ),
]
Top = Annotated[int, typer.Option(min=1, metavar="COUNT", help="The number of rows in each table.")]


def _filter(help: str, *names: str, metavar: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Filters")


Kinds = Annotated[
    list[str] | None, _filter("Keep only these kinds of event, such as kernel,memcpy,api.", "--kind", metavar="LIST")
]
Name = Annotated[str | None, _filter("Keep only events whose name contains this, ignoring case.", metavar="TEXT")]
Site = Annotated[
    str | None, _filter("Keep only events whose line of Python contains this, such as train.py:42.", metavar="TEXT")
]
Operator = Annotated[
    str | None, _filter("Keep only events whose PyTorch operator contains this, such as aten::linear.", metavar="TEXT")
]
Stage = Annotated[
    str | None, _filter("Keep only events of this stage: forward, backward or optimizer.", metavar="TEXT")
]
Pid = Annotated[list[int] | None, _filter("Keep only this process. Repeatable.", "--pid", metavar="PID")]
Device = Annotated[list[int] | None, _filter("Keep only this CUDA device. Repeatable.", metavar="NUMBER")]
Stream = Annotated[list[int] | None, _filter("Keep only this CUDA stream. Repeatable.", metavar="ID")]
MinDuration = Annotated[
    str | None, _filter("Keep only events that last at least this long, such as 50us.", metavar="TIME")
]
Since = Annotated[str | None, _filter("Start this long after the first event, such as 1.5s.", "--from", metavar="TIME")]
Until = Annotated[str | None, _filter("Stop this long after the first event, such as 2s.", "--to", metavar="TIME")]

_LAST_NS = (1 << 63) - 1
_C1 = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def nanoseconds(option: str, text: str | None) -> int | None:
    return None if text is None else parse_duration(option, text)


async def selection(
    sources: list[str],
    kinds: list[str] | None,
    min_duration: str | None,
    since: str | None,
    until: str | None,
    **fields: Any,
) -> tuple[list[str], Any]:
    """Returns the kinds and the `Filter` conditions that the filter options ask for. Raises `SettingsError`."""
    listed = [kind for words in kinds or [] for kind in words.split(",")]
    conditions = given(min_duration_ns=nanoseconds("--min-duration", min_duration), **fields)
    try:
        Filter(*listed)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    return listed, conditions | await absolute_span(sources, since, until)


async def absolute_span(sources: list[str], since: str | None, until: str | None) -> dict[str, int]:
    """Returns `since_ns` and `until_ns` for whichever of --from and --to are given. Raises `SettingsError`."""
    if not (span := given(since_ns=nanoseconds("--from", since), until_ns=nanoseconds("--to", until))):
        return {}
    if span.get("since_ns", 0) > span.get("until_ns", _LAST_NS):
        raise SettingsError("--from is after --to")
    async with reading(sources) as profiler:
        async for _ in profiler.batches():
            if profiler.origin_ns is not None:
                break
    return {key: min((profiler.origin_ns or 0) + offset, _LAST_NS) for key, offset in span.items()}


@asynccontextmanager
async def reading(
    sources: list[str], since_ns: int | None = None, until_ns: int | None = None, surrounding_events: int = 0
) -> AsyncIterator[Profiler]:
    """Like `streamprof.open`, but shows a progress bar in a terminal if reading takes a while.

    Given either end of a span, it skips the parts of recordings that the span does not need, as `Reader` says. Events
    from outside the span still come, so the caller must filter them.
    """
    failure = None
    async with streamprof.open(*sources) as profiler:
        if (since_ns, until_ns) != (None, None) and isinstance(profiler._source, FileSource):
            span = since_ns or 0, _LAST_NS if until_ns is None else until_ns
            await anyio.to_thread.run_sync(profiler._source.narrow, span, surrounding_events)
        async with anyio.create_task_group() as tasks:
            if sys.stderr and sys.stderr.isatty():
                tasks.start_soon(_show_progress, profiler)
            try:
                yield profiler
            except Exception as error:  # Otherwise the task group would wrap it in an ExceptionGroup.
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


async def report_on(
    sources: list[str], seconds: float | None = None, since: str | None = None, until: str | None = None
) -> Report:
    span = await absolute_span(sources, since, until)
    async with reading(sources, **span, surrounding_events=SURROUNDING_EVENTS) as profiler:
        analyzer = profiler.analyze(**span)
        await until_done(profiler, seconds)
        return await analyzer.report(flush=False)


async def until_done(profiler: Profiler, seconds: float | None) -> None:
    """Waits until the source ends. For a live source, it also returns after `seconds` or at Ctrl-C."""
    if profiler._is_file:
        return await profiler.wait()
    with anyio.open_signal_receiver(signal.SIGINT) as interrupts, anyio.move_on_after(seconds):
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                with suppress(streamprof.StreamprofError):  # Reading the results raises it again.
                    await profiler.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch)
            await anext(interrupts)
            tasks.cancel_scope.cancel()
    return None


def print_text(text: "RenderableType") -> None:
    """In a file or a pipe, each sentence stays on one line unless COLUMNS gives a width."""
    from rich.console import Console

    console = Console()
    console.print(text, soft_wrap=not console.is_terminal and "COLUMNS" not in os.environ)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(as_json(value) + b"\n")


def as_json(value: object) -> bytes:
    return safe_for_terminals(msgspec.json.encode(value))


def safe_for_terminals(json: bytes) -> bytes:
    """Escapes U+007F to U+009F, which JSON allows but terminals treat as control codes."""
    if b"\x7f" not in json and b"\xc2" not in json:
        return json
    return _C1.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), json)
