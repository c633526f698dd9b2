"""`streamprof top`."""

import asyncio
from contextlib import closing
from typing import Annotated

import anyio
import typer

import streamprof
from streamprof.analysis.collectives.results import Hang
from streamprof.cli.reading import Sources

_HANG_SECONDS = 0.125


def top(
    sources: Sources,
    interval: Annotated[
        float, typer.Option(min=0.01, max=3600, metavar="SECONDS", help="The time that each table covers.")
    ] = 1.0,
) -> None:
    """Show a live table of GPU activity in the terminal.

    A file is played at the speed at which it was recorded.
    """
    from rich.console import Console, Group, RenderableType
    from rich.live import Live
    from rich.text import Text

    from streamprof.analysis.collectives.text import hang_lines
    from streamprof.analysis.text import render_window
    from streamprof.subscribers.hangs import HangFollower

    console = Console()
    screen = Live(console=console, auto_refresh=False)
    parts: dict[str, RenderableType] = {"hangs": Group(), "table": Group()}

    def draw(name: str, part: RenderableType) -> None:
        parts[name] = part
        if console.is_terminal:
            screen.update(Group(*parts.values()), refresh=True)
        else:
            console.print(part, *[""] * (name == "table"), soft_wrap=name == "hangs" or None)

    def draw_hangs(hangs: list[Hang]) -> None:
        draw("hangs", Group(*(Text(line, "bold red") for line in hang_lines(hangs))))

    async def follow_hangs(follower: HangFollower) -> None:
        shown: list[Hang] = []
        with closing(follower):
            while True:
                await anyio.sleep(_HANG_SECONDS)
                if (hangs := follower.update().hangs()) != shown:
                    draw_hangs(shown := hangs)

    async def show() -> None:
        async with streamprof.open(*sources) as profiler:
            windows = profiler.windows(interval)
            following = (
                None
                if profiler._is_file
                else asyncio.create_task(follow_hangs(HangFollower(profiler._hub, profiler._source)))
            )
            try:
                async for window in windows:
                    if not following:
                        draw_hangs(window.hangs)
                    height = console.height - len(console.render_lines(parts["hangs"]))
                    draw("table", render_window(window, profiler.origin_ns or window.start_ns, height))
                    if console.is_terminal and not following:
                        await anyio.sleep(interval)
            finally:
                if following:
                    following.cancel()

    with screen:
        anyio.run(show)
