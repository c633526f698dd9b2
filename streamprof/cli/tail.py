"""`streamprof tail`."""

import sys

import anyio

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
    as_json,
    reading,
    selection,
)


def tail(
    sources: Sources,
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
    """Print a source's events as JSON, one on each line."""

    async def follow() -> None:
        texts = {"name": name, "site": site, "operator": operator, "stage": stage}
        kinds, conditions = await selection(
            sources, kind, min_duration, since, until, **texts, pid=pid, device=device, stream=stream
        )
        async with reading(sources, conditions.get("since_ns"), conditions.get("until_ns")) as profiler:
            async for batch in profiler.batches(*([*kinds, "loss"] if kinds else []), **conditions):
                for part in batch.split(1000):
                    sys.stdout.buffer.write(b"".join(as_json(event) + b"\n" for event in part))
                sys.stdout.flush()

    anyio.run(follow)
