"""`streamprof metrics`."""

from typing import Annotated

import anyio
import typer

import streamprof


def metrics(
    containing: Annotated[str, typer.Argument(help="Only those whose name or description has this.")] = "",
) -> None:
    """List what --metric can sample on this machine's GPUs."""
    for metric in anyio.run(streamprof.list_metrics):
        if containing.lower() in f"{metric.name} {metric.description}".lower():
            print(f"{metric.name:<48} {metric.unit:<12} {metric.description}")
