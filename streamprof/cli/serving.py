"""Options and helpers for the commands that serve the dashboard."""

import signal
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
import typer

from streamprof import Profiler, ServeError, StreamprofError
from streamprof.analysis.units import parse_size
from streamprof.cli.capturing import given
from streamprof.cli.messages import say

LOOPBACK = "127.0.0.1"
# A fixed port keeps an SSH tunnel working from run to run.
USUAL_PORT = 7878


def _option(help: str, *names: str, metavar: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Server", **more)


Host = Annotated[str, _option("The address to listen on.", metavar="ADDRESS")]
Port = Annotated[
    int | None,
    _option(
        "The port to listen on, or 0 for any free one.",
        "--port",
        metavar="PORT",
        min=0,
        max=65535,
        show_default=f"{USUAL_PORT} if it is free",
    ),
]
Token = Annotated[
    str | None,
    _option(
        "The secret that clients must give. Prefer to set STREAMPROF_TOKEN, since other users can see a command line.",
        metavar="SECRET",
        show_default="random",
    ),
]
AllowHost = Annotated[
    list[str] | None, _option("Also accept requests for this host name, such as a proxy's. Repeatable.", metavar="NAME")
]
History = Annotated[
    str | None,
    _option(
        "Memory for recent events, which the dashboard, stream clients and snapshots share.",
        metavar="SIZE",
        show_default="100MB",
    ),
]
Cert = Annotated[str | None, _option("Serve over TLS with this PEM certificate.", metavar="FILE")]
Key = Annotated[str | None, _option("The certificate's private key, if it is in a separate file.", metavar="FILE")]


@dataclass(frozen=True)
class Serving:
    host: str
    port: int | None
    token: str | None
    allow_hosts: list[str] | None
    history: str | None = None
    cert: str | None = None
    key: str | None = None

    async def start(self, profiler: Profiler, *, grace: float = 0) -> None:
        """Starts the server and prints its address, unless the source raises an error within `grace` seconds."""
        try:
            url = await self._serve(profiler, USUAL_PORT if self.port is None else self.port)
        except ServeError:
            if self.port is not None:
                raise
            url = await self._serve(profiler, 0)
        if grace:
            with anyio.move_on_after(grace):
                await profiler.wait()
        say(f"dashboard at {url}")

    async def _serve(self, profiler: Profiler, port: int) -> str:
        more = given(
            allow_hosts=self.allow_hosts, history_bytes=parse_size("--history", self.history) if self.history else None
        )
        return await profiler.serve(self.host, port, token=self.token, cert=self.cert, key=self.key, **more)


async def serve_until_interrupted(profiler: Profiler, serving: Serving, seconds: float | None = None) -> None:
    """Serves until Ctrl-C, SIGTERM or the end of `seconds`. If the source fails, its events so far are still served."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await serving.start(profiler, grace=0.3)
        failures: list[StreamprofError] = []
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                try:
                    await profiler.wait()
                except StreamprofError as failure:
                    failures.append(failure)
                    if profiler.origin_ns is None:
                        tasks.cancel_scope.cancel()
                    elif failure not in profiler.failures:
                        say(str(failure))

            tasks.start_soon(watch)
            with anyio.move_on_after(seconds):
                await anext(signals)
            tasks.cancel_scope.cancel()
    if failures and profiler.origin_ns is None:
        raise failures[0]
