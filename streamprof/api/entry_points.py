"""`profile()`, `launch()` and `open()`: the context managers that start and stop a profiler."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import IO, Any, TypeVar, Unpack

import anyio

from streamprof.api.launched import LaunchedProfiler
from streamprof.api.profiler import Profiler
from streamprof.collector.inprocess import ThisProcess
from streamprof.collector.launcher import Command, Launcher
from streamprof.collector.settings import Options, Settings
from streamprof.formats.sources import FileSource, ReplaySource
from streamprof.model.errors import SettingsError
from streamprof.model.source import Source

P = TypeVar("P", bound=Profiler)
Stdio = int | IO[Any] | None


@asynccontextmanager
async def _session(profiler: P, *, start: bool = True) -> AsyncIterator[P]:
    try:
        async with profiler._tasks.running():
            if start:
                await profiler._start()
            # Nothing is awaited between here and the user's block, so its first subscriptions miss nothing.
            cancelled = False
            try:
                yield profiler
            except BaseException as error:
                cancelled = isinstance(error, anyio.get_cancelled_exc_class() | KeyboardInterrupt)
                raise
            finally:
                with anyio.CancelScope(shield=True):
                    await profiler._leave(cancelled=cancelled)
    finally:
        profiler._closing.set()
        profiler._source.close()


@asynccontextmanager
async def profile(**options: Unpack[Options]) -> AsyncIterator[Profiler]:
    """Profiles this process, whether or not it has started CUDA. Use it with `async with`, which gives a `Profiler`.

    Leaving the block waits up to ten seconds for GPU work that is still running, without blocking the loop.

    Args:
        **options: What to capture, as in docs/capture.md.

    Raises:
        CaptureError: If there is no driver or no CUPTI, or another tool holds CUPTI.
        SettingsError: If an option is invalid.
    """
    async with _session(Profiler(ThisProcess(options))) as profiler:
        yield profiler


@asynccontextmanager
async def launch(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    stdin: Stdio = None,
    stdout: Stdio = None,
    stderr: Stdio = None,
    autostart: bool = True,
    **options: Unpack[Options],
) -> AsyncIterator[LaunchedProfiler]:
    """Runs a program, and profiles it and its children. Use it with `async with`, which gives a `LaunchedProfiler`.

    A program that cannot be profiled still runs, and the profiler's `notices` say why. Leaving the block waits for the
    program. Cancelling the block terminates it. An exception in the block only stops the profiling, so that a fault in
    a consumer never ends the job.

    Args:
        command: The program and its arguments.
        env, cwd, stdin, stdout, stderr: As for `subprocess.Popen`.
        autostart: If false, the program waits for `LaunchedProfiler.start`.
        **options: What to capture, as in docs/capture.md.

    Raises:
        LaunchError: If the program cannot be started.
        SettingsError: If an option is invalid.
    """
    launcher = Launcher(command, Settings.of(options), env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
    async with _session(LaunchedProfiler(launcher), start=autostart) as profiler:
        yield profiler
        await launcher.wait()


@asynccontextmanager
async def open(
    source: str | os.PathLike[str], *more: str | os.PathLike[str], replay: bool = False
) -> AsyncIterator[Profiler]:
    """Opens files, or a server's or a broker's address. Use it with `async with`, which gives a `Profiler`.

    Every consumer of a file gets all of it, whenever it is made. Leaving the block waits for the file's handlers,
    recordings, triggers and publishers to finish.

    Args:
        source: A recording, a Kineto or Nsight trace, a folder of them, or an address such as ws://… or nats://….
        *more: Further files or folders. All are read as one stream.
        replay: Whether to play the files in a loop at their own pace, as if they were live.

    Raises:
        RecordingError: If a file cannot be read.
        ConnectError: If the address cannot be reached.
        SubscriberError: At the end of the block, if a consumer of a file failed and that has not been raised yet.
    """
    async with _session(Profiler(_source_for([os.fspath(name) for name in (source, *more)], replay))) as profiler:
        yield profiler
        await profiler._finish_file()


def _source_for(names: list[str], replay: bool) -> Source:
    schemes = [name.partition("://")[0].lower() for name in names if "://" in name]
    if not schemes:
        return (ReplaySource if replay else FileSource)(names)
    if len(names) > 1 or replay:
        raise SettingsError("an address must be opened by itself, and cannot be replayed")
    if schemes[0] in ("nats", "tls"):
        from streamprof.net.nats.source import NatsSource

        return NatsSource(names[0])
    from streamprof.net.stream.source import RemoteSource

    source = RemoteSource(names[0])
    # A server gives each connection the whole of a file.
    source.reopen = lambda: RemoteSource(names[0])
    return source
