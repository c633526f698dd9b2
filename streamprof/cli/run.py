"""`streamprof run`."""

from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

import streamprof
from streamprof.cli.capturing import (
    Calls,
    Capture,
    DeviceBufferBytes,
    DeviceBufferLimit,
    EnterExit,
    FlushInterval,
    Metric,
    Metrics,
    PerThreadBuffers,
    QueueBytes,
    SampleInterval,
    given,
)
from streamprof.cli.messages import say
from streamprof.cli.serving import LOOPBACK, AllowHost, Host, Port, Serving, Token
from streamprof.cli.signals import signal_relay


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Save every event to this .arrows file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --record replace a file.")] = False,
    calls: Calls = None,
    capture: Capture = None,
    enter_exit: EnterExit = None,
    metrics: Metrics = False,
    metric: Metric = None,
    sample_interval: SampleInterval = None,
    queue_bytes: QueueBytes = None,
    flush_interval: FlushInterval = None,
    per_thread_buffers: PerThreadBuffers = None,
    device_buffer_bytes: DeviceBufferBytes = None,
    device_buffer_limit: DeviceBufferLimit = None,
    serve: Annotated[bool, typer.Option(help="Serve the dashboard and the websocket.")] = True,
    host: Host = LOOPBACK,
    port: Port = None,
    token: Token = None,
    allow_host: AllowHost = None,
) -> None:
    """Profile an unchanged program and its children, and exit with its status."""
    serving = Serving(host, port, token, allow_host) if serve else None
    options = given(
        calls=calls,
        capture=capture,
        enter_exit=enter_exit,
        metrics=[*(["default"] if metrics else []), *(metric or [])],
        sample_interval=sample_interval,
        queue_bytes=queue_bytes,
        flush_interval=flush_interval,
        per_thread_buffers=per_thread_buffers,
        device_buffer_bytes=device_buffer_bytes,
        device_buffer_limit=device_buffer_limit,
    )
    raise typer.Exit(anyio.run(lambda: run_program(command, serving, record, overwrite, **options)))


async def run_program(
    command: list[str], serving: Serving | None, record: Path | None = None, overwrite: bool = False, **options: Any
) -> int:
    with signal_relay() as relay:
        # Whatever can be refused is settled before the program starts, and the recording last, since it makes a file.
        async with streamprof.launch(command, autostart=False, **options) as profiler:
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
