"""`streamprof export`."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import Annotated

import anyio
import typer

from streamprof.cli.messages import say
from streamprof.cli.reading import (
    Device,
    Kinds,
    MinDuration,
    Name,
    Operator,
    Pid,
    Since,
    Site,
    Sources,
    Stage,
    Stream,
    Until,
    reading,
    selection,
)
from streamprof.cli.signals import die_of
from streamprof.formats.registry import WRITE_EXTENSIONS


def export(
    sources: Sources,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help=f"The file to write. Its extension chooses the format: {', '.join(WRITE_EXTENSIONS)}. "
            "If the name has {rank} in it, one file is written for each rank.",
        ),
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    kind: Kinds = None,
    name: Name = None,
    site: Site = None,
    operator: Operator = None,
    stage: Stage = None,
    pid: Pid = None,
    device: Device = None,
    stream: Stream = None,
    min_duration: MinDuration = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Convert a source to another format, whole or filtered."""

    async def convert() -> list[str]:
        texts = {"name": name, "site": site, "operator": operator, "stage": stage}
        kinds, conditions = await selection(
            sources, kind, min_duration, since, until, **texts, pid=pid, device=device, stream=stream
        )
        async with reading(sources, conditions.get("since_ns"), conditions.get("until_ns")) as profiler:
            return await profiler.export(output, *kinds, overwrite=overwrite, **conditions)

    for path in anyio.run(_until_signalled, convert):
        say(f"wrote {path}")


async def _until_signalled(convert: Callable[[], Awaitable[list[str]]]) -> list[str]:
    """Runs the export. A signal cancels it, so that it removes its unfinished files, and then ends the process."""
    received: list[int] = []
    with anyio.CancelScope() as scope:

        def cancel(number: int) -> None:
            received.append(number)
            scope.cancel()

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await convert()
    return die_of(received[0])
