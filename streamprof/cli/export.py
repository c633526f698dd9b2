"""`streamprof export`."""

from typing import Annotated

import anyio
import typer

from streamprof.cli.messages import say
from streamprof.cli.reading import (
    Device,
    Kinds,
    MinDuration,
    Name,
    Pid,
    Since,
    Sources,
    Stream,
    Until,
    reading,
    selection,
)


def export(
    sources: Sources,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Ends in .arrows, .json, .json.gz, .pftrace or .parquet. With {rank} in it, a file for each rank.",
        ),
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
    kind: Kinds = None,
    name: Name = None,
    pid: Pid = None,
    device: Device = None,
    stream: Stream = None,
    min_duration: MinDuration = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Convert to another format: whole, a span of time, or filtered."""

    async def convert() -> list[str]:
        kinds, conditions = await selection(
            sources, kind, min_duration, since, until, name=name, pid=pid, device=device, stream=stream
        )
        async with reading(sources) as profiler:
            return await profiler.export(output, *kinds, overwrite=overwrite, **conditions)

    for path in anyio.run(convert):
        say(f"wrote {path}")
