"""`streamprof tail`."""

import sys

import anyio
import msgspec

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
    reading,
    safe_for_terminals,
    selection,
)
from streamprof.model.batch import for_json

_LINES_PER_WRITE = 256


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
        encoder = msgspec.json.Encoder()
        texts = {"name": name, "site": site, "operator": operator, "stage": stage}
        kinds, conditions = await selection(
            sources, kind, min_duration, since, until, **texts, pid=pid, device=device, stream=stream
        )
        async with reading(sources, conditions.get("since_ns"), conditions.get("until_ns")) as profiler:
            async for batch in profiler.batches(*([*kinds, "loss"] if kinds else []), **conditions):
                for events in map(for_json, batch.split(32 * _LINES_PER_WRITE)):
                    for first in range(0, len(events), _LINES_PER_WRITE):
                        lines = encoder.encode_lines(events[first : first + _LINES_PER_WRITE])
                        sys.stdout.buffer.write(safe_for_terminals(lines))
                sys.stdout.flush()

    anyio.run(follow)
