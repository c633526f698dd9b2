"""`streamprof run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

import streamprof
from streamprof.analysis.units import parse_percentage
from streamprof.cli import outputs
from streamprof.cli.allocator import return_large_blocks
from streamprof.cli.capturing import (
    Budget,
    Calls,
    Capture,
    Detach,
    DeviceBufferBytes,
    DeviceBufferLimit,
    EnterExit,
    FlushInterval,
    Graphs,
    HostSampleInterval,
    Metric,
    Metrics,
    Paused,
    PendingWork,
    PerThreadBuffers,
    QueueBytes,
    ReadAhead,
    SampleInterval,
    WatchTorchProfiler,
    given,
)
from streamprof.cli.messages import say
from streamprof.cli.serving import LOOPBACK, AllowHost, Cert, History, Host, Key, Port, Serving, Token
from streamprof.cli.signals import signal_relay

if TYPE_CHECKING:
    from streamprof.net.nats.publisher import Publisher


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program to profile, and its arguments.")
    ],
    record: outputs.Record = None,
    overwrite: outputs.Overwrite = False,
    record_limit: outputs.RecordLimit = None,
    publish: outputs.Publish = None,
    job: outputs.Job = None,
    publish_ranks: outputs.PublishRanks = "0",
    snapshot_when: outputs.SnapshotWhen = None,
    snapshot_to: outputs.SnapshotTo = Path("snapshots"),
    snapshot_limit: outputs.SnapshotLimit = "1GB",
    calls: Calls = None,
    capture: Capture = None,
    graphs: Graphs = None,
    enter_exit: EnterExit = None,
    paused: Paused = False,
    detach: Detach = False,
    budget: Budget = None,
    metrics: Metrics = False,
    metric: Metric = None,
    sample_interval: SampleInterval = None,
    host_sample_interval: HostSampleInterval = None,
    queue_bytes: QueueBytes = None,
    flush_interval: FlushInterval = None,
    per_thread_buffers: PerThreadBuffers = None,
    device_buffer_bytes: DeviceBufferBytes = None,
    device_buffer_limit: DeviceBufferLimit = None,
    read_ahead: ReadAhead = None,
    pending_work: PendingWork = None,
    watch_torch_profiler: WatchTorchProfiler = None,
    serve: Annotated[
        bool, typer.Option(help="Serve the dashboard, the event stream and /metrics. It is on by default.")
    ] = True,
    hold: Annotated[
        bool, typer.Option("--hold", help="Keep the dashboard up after the program ends, until Ctrl-C.")
    ] = False,
    host: Host = LOOPBACK,
    port: Port = None,
    token: Token = None,
    allow_host: AllowHost = None,
    history: History = None,
    cert: Cert = None,
    key: Key = None,
) -> None:
    """Run a program and profile it, with its child processes.

    The program needs no changes. streamprof prints the address of a live dashboard, and exits with the program's
    status.
    """
    if paused and not serve:
        raise streamprof.SettingsError("with --paused and --no-serve, nothing could resume tracing. Leave one out.")
    serving = Serving(host, port, token, allow_host, history, cert, key) if serve else None
    sinks = outputs.Outputs(
        record, overwrite, record_limit, publish, job, publish_ranks, snapshot_when, snapshot_to, snapshot_limit
    )
    options = given(
        calls=calls,
        capture=capture,
        graphs=graphs,
        enter_exit=enter_exit,
        paused=paused,
        detach=detach,
        budget=None if budget is None else parse_percentage("--budget", budget),
        metrics=[*(["default"] if metrics else []), *(metric or [])],
        sample_interval=sample_interval,
        host_sample_interval=host_sample_interval,
        queue_bytes=queue_bytes,
        flush_interval=flush_interval,
        per_thread_buffers=per_thread_buffers,
        device_buffer_bytes=device_buffer_bytes,
        device_buffer_limit=device_buffer_limit,
        read_ahead=read_ahead,
        pending_work=pending_work,
        watch_torch_profiler=watch_torch_profiler,
    )
    return_large_blocks()
    raise typer.Exit(anyio.run(lambda: run_program(command, serving, sinks, hold=hold and serve, **options)))


async def run_program(
    command: list[str],
    serving: Serving | None,
    sinks: outputs.Outputs | None = None,
    *,
    hold: bool = False,
    **options: Any,
) -> int:
    with signal_relay() as relay:
        # Everything that can fail is set up before the program starts. The recording is last, since it creates a file.
        async with streamprof.launch(command, autostart=False, **options) as profiler:
            analyzer = profiler.analyze()
            if serving:
                await serving.start(profiler)
            publisher = await sinks.attach(profiler) if sinks else None
            if publisher:
                say(f"publishing to {publisher.address}")
            if options.get("paused"):
                say("tracing is paused. Resume it from the dashboard, or with `streamprof resume ADDRESS`.")
            await profiler.start()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(relay.run, profiler)
                await _wait_for_exit(profiler)
                tasks.cancel_scope.cancel()
            await _summarize(profiler, analyzer, publisher)
            if hold:
                say("the program has ended. The dashboard stays up until Ctrl-C.")
                await relay.next_signal()
        interrupted = await relay.ended_by_ctrl_c(profiler)
    if sinks and sinks.record and not profiler.failures:
        say(f"recorded to {sinks.record}")
    if interrupted:
        raise KeyboardInterrupt
    return profiler.exit_status or 0


async def _summarize(
    profiler: streamprof.Profiler, analyzer: streamprof.Analyzer, publisher: "Publisher | None"
) -> None:
    try:
        report = await analyzer.report()
    except Exception:  # The failure has been logged, and the program's exit status must still be returned.
        return
    by_broker, unconfirmed = (publisher.lost, publisher.unconfirmed) if publisher else (0, 0)
    problems = []
    if lost := max(profiler.lost, report.lost, by_broker):
        where = f", {by_broker:,} of them on the way to the broker" if by_broker else ""
        problems.append(f"{lost:,} events were lost{where}")
    if unconfirmed:
        problems.append(f"{unconfirmed:,} events were sent to the broker, which did not confirm keeping them")
    if report.devices or problems:
        from streamprof.analysis.text import brief

        # A notice, such as one about a child that was cut off, may mean that events were lost without being counted.
        verdict = "but see the messages above" if profiler.notices else "none lost"
        for line in [*brief(report), *(problems or [f"{report.cuda_events:,} events, {verdict}"])]:
            say(line)


async def _wait_for_exit(profiler: streamprof.LaunchedProfiler) -> None:
    """Waits for the program, even if profiling it fails."""
    try:
        await profiler.wait()
    except streamprof.SubscriberError:
        pass  # The failure has been logged.
    except Exception as error:
        say(f"profiling has stopped: {error!r}")
    while profiler.returncode is None:
        await anyio.sleep(0.1)
