"""/stream: events for outside consumers, as JSON or as Arrow."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs

import anyio
import msgspec
from websockets.asyncio.server import ServerConnection

from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import Mailbox
from streamprof.model.batch import Batch
from streamprof.model.events import KINDS, Event, Loss
from streamprof.model.filters import Filter
from streamprof.net.sending import send

# Many websocket clients refuse a message over 1 MiB unless told otherwise.
MESSAGE_BYTES = 1_000_000

_JSON_ROWS = 1000
_ARROW_ROWS = 8000
_LINGER = 0.005
_LISTS = ("pid", "device", "stream")
_NUMBERS = ("min_duration_ns", "max_duration_ns")
_PARAMETERS = ("token", "format", "kinds", "name", *_LISTS, *_NUMBERS)


@dataclass(frozen=True)
class StreamRequest:
    filter: Filter
    as_json: bool

    @staticmethod
    def parse(query: str) -> "StreamRequest":
        """Raises `ValueError`, naming the parameter."""
        given = parse_qs(query)
        if unknown := given.keys() - _PARAMETERS:
            raise ValueError(f"there is no parameter {min(unknown)!r}; the parameters are {', '.join(_PARAMETERS)}")

        def listed(key: str) -> list[str]:
            return [item for value in given.get(key, []) for item in value.split(",")]

        conditions: dict[str, Any] = {"name": given.get("name", [None])[-1]}
        for key in given.keys() & {*_LISTS, *_NUMBERS}:
            if not all(item.removeprefix("-").isdecimal() and len(item) < 19 for item in listed(key)):
                raise ValueError(f"{key} must be a whole number of up to 18 digits")
            conditions[key] = list(map(int, listed(key))) if key in _LISTS else int(listed(key)[-1])
        if (format := given.get("format", ["json"])[-1]) not in ("json", "arrow"):
            raise ValueError("format must be json or arrow")
        # A client cannot see a subscription's count, so it always hears of losses in the stream.
        return StreamRequest(Filter(Loss, *(listed("kinds") or KINDS), **conditions), format == "json")


def _as_arrow(batch: Batch[Event]) -> bytes:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    table = batch.to_arrow()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)
    return bytes(sink.getvalue())


def _messages(batch: Batch[Event], as_json: bool) -> Iterator[bytes]:
    """Each decodes alone, and is under the size limit unless one event by itself is over it."""
    for part in batch.split(_JSON_ROWS if as_json else _ARROW_ROWS):
        message = msgspec.json.encode(list(part)) if as_json else _as_arrow(part)
        if len(message) <= MESSAGE_BYTES or len(part) == 1:
            yield message
        else:
            for smaller in part.split(max(len(part) * MESSAGE_BYTES // len(message) * 3 // 4, 1)):
                yield from _messages(smaller, as_json)


async def stream_events(connection: ServerConnection, hub: Hub, mailbox: Mailbox, as_json: bool) -> None:
    """Sends until the source ends or the client leaves."""
    if not as_json:
        await anyio.to_thread.run_sync(import_module, "pyarrow")
    while batches := await hub.gather(mailbox, _LINGER):
        for batch in batches:
            for message in _messages(batch, as_json):
                await send(connection, message, text=as_json)
                await anyio.lowlevel.checkpoint()
