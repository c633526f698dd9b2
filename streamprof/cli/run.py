"""`streamprof run`."""

from pathlib import Path
from typing import Annotated

import anyio
import typer

import streamprof
from streamprof.cli.messages import say
from streamprof.cli.serving import LOOPBACK, AllowHost, Host, Port, Serving, Token
from streamprof.cli.signals import signal_relay


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Save every event to this .arrows file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --record replace a file.")] = False,
    serve: Annotated[bool, typer.Option(help="Serve the dashboard and the websocket.")] = True,
    host: Host = LOOPBACK,
    port: Port = None,
    token: Token = None,
    allow_host: AllowHost = None,
) -> None:
    """Profile an unchanged program and its children, and exit with its status."""
    serving = Serving(host, port, token, allow_host) if serve else None
    raise typer.Exit(anyio.run(run_program, command, serving, record, overwrite))


async def run_program(
    command: list[str], serving: Serving | None, record: Path | None = None, overwrite: bool = False
) -> int:
    with signal_relay() as relay:
        # Whatever can be refused is settled before the program starts, and the recording last, since it makes a file.
        async with streamprof.launch(command, autostart=False) as profiler:
            if serving:
                await serving.start(profiler)
            if record:
                await profiler.record(record, overwrite=overwrite)
            await profiler.start()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(relay.run, profiler)
                await _outlast(profiler)
                tasks.cancel_scope.cancel()
    if profiler.lost:
        say(f"{profiler.lost:,} events were lost")
    if record:
        say(f"recorded to {record}")
    return profiler.exit_status or 0


async def _outlast(profiler: streamprof.LaunchedProfiler) -> None:
    """Waits for the program, even if profiling it fails."""
    try:
        await profiler.wait()
    except Exception as error:
        say(f"profiling has stopped: {error!r}")
    while profiler.returncode is None:
        await anyio.sleep(0.1)
