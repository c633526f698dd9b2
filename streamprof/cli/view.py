"""`streamprof view`."""

from pathlib import Path
from typing import Annotated

import anyio
import typer

import streamprof
from streamprof.cli.serving import LOOPBACK, AllowHost, Host, Port, Serving, Token, serve_until_interrupted


def view(
    source: Annotated[Path, typer.Argument(help="An .arrows recording.")],
    host: Host = LOOPBACK,
    port: Port = None,
    token: Token = None,
    allow_host: AllowHost = None,
) -> None:
    """Show a recording in the dashboard, until Ctrl-C."""

    async def show() -> None:
        async with streamprof.open(source) as profiler:
            await serve_until_interrupted(profiler, Serving(host, port, token, allow_host))

    anyio.run(show)
