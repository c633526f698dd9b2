"""Serves /stream."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache

import anyio
import msgspec
import numpy as np
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from streamprof.analyzer import WindowStream
from streamprof.hub.hub import Hub
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.columns import Array
from streamprof.model.events import Event, Loss
from streamprof.model.filters import Filter
from streamprof.model.source import Source
from streamprof.net.sending import send
from streamprof.net.stream import frames
from streamprof.net.stream.log import FileLog, Log
from streamprof.net.stream.messages import RecentMessages
from streamprof.net.stream.request import Request, Selection, parse_query
from streamprof.net.wire import fitted, to_arrow_message

# Many websocket clients refuse a message over 1 MiB unless told otherwise.
MESSAGE_BYTES = 1_000_000
MAX_WINDOW_CLIENTS = 4

_ROWS = {"json": 1000, "arrow": 6000}
# Frames cost by their number. So that many clients leave the rest of the process its share, they get fewer and larger.
_LINGER_FOR_EACH_CLIENT = 0.003
_BURST_SECONDS = 0.02
_QUIET_SECONDS = 1.0
_WINDOW_ROWS = 50


class StreamService:
    def __init__(self, hub: Hub, source: Source, archive: Callable[[], Sequence[str]]) -> None:
        self.hub, self.source = hub, source
        self.id = secrets.token_hex(8)
        self.began_ns = time.time_ns()
        self.window_clients = 0
        self.messages = RecentMessages()
        self._files = archive() if source.mode == "file" else ()
        self._log = Log()
        self._clients = 0
        self._loading, self._has_arrow = anyio.Lock(), False
        self._mailbox = hub.subscribe(Filter(), stage="stream")
        if self._files:
            self.close()

    async def run(self) -> None:
        try:
            while await self.hub.accumulate(self._mailbox, _LINGER_FOR_EACH_CLIENT * (self._clients + 1)):
                for batch in merge_by_kind(self._mailbox.take_all(), up_to=_ROWS["arrow"]):
                    self._log.append(batch)
        finally:
            self._log.end()

    def close(self) -> None:
        self._mailbox.close()

    async def load_arrow(self) -> None:
        """Off the loop, and once: a thread for each client would leave a heap of its own behind."""
        async with self._loading:
            if not self._has_arrow:
                await anyio.to_thread.run_sync(Batch.of([Loss("", 0, 0, count=0)]).to_arrow)
                self._has_arrow = True

    async def serve(self, connection: ServerConnection, query: str) -> None:
        request = parse_query(query)
        # A place in some other stream means nothing in this one.
        after = request.after if request.resume in (None, self.id) else 0
        if self._files:
            with closing(await anyio.to_thread.run_sync(FileLog, self._files)) as log:
                await _Client(self, connection, request, log, after or 0).run()
        else:
            place = self._log.length if after is None else min(after, self._log.length)
            self._clients += 1
            try:
                await _Client(self, connection, request, self._log, place).run()
            finally:
                self._clients -= 1


class _Client:
    def __init__(
        self, service: StreamService, connection: ServerConnection, request: Request, log: Log | FileLog, place: int
    ) -> None:
        self._service, self._connection, self._request, self._log = service, connection, request, log
        self._place = 0 if request.windows else place
        self._origin = service.hub.origin_ns or 0 if service.source.mode == "file" else service.began_ns
        self._select(request)
        self._turn = anyio.Lock(fast_acquire=True)
        self._rested = anyio.current_time()
        self._last_sent = anyio.current_time()

    async def run(self) -> None:
        service, source = self._service, self._service.source
        processes = list(service.hub.processes.values())[-1000:] if isinstance(self._log, Log) else []
        await self._send(
            frames.Hello(
                self._place, frames.PROTOCOL, service.id, source.title, source.mode, str(self._origin), processes
            )
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen, tasks.cancel_scope)
            with suppress(ConnectionClosed):
                await (self._send_windows(self._request.windows) if self._request.windows else self._send_events())
            tasks.cancel_scope.cancel()

    def _select(self, selection: Selection) -> None:
        self._filter = selection.filter()
        fields = [getattr(selection, name) for name in Selection.__struct_fields__]
        # Clients with the same view get the same message for the same span of the stream.
        self._view = msgspec.json.encode([self._request.format, self._request.relative and self._origin, *fields])

    async def _send(self, frame: frames.Frame) -> None:
        self._last_sent = anyio.current_time()
        await send(self._connection, msgspec.json.encode(frame), text=True)

    async def _listen(self, scope: anyio.CancelScope) -> None:
        with suppress(ConnectionClosed):
            async for message in self._connection:
                async with self._turn:
                    try:
                        if self._request.windows:
                            raise msgspec.DecodeError("the filter of `windows` cannot change: connect again")
                        self._select(msgspec.json.decode(message, type=Selection))
                    except msgspec.DecodeError as error:
                        await self._send(frames.Error(self._place, str(error)))
                    else:
                        await self._send(frames.Progress(self._place, filter_changed=True))
        scope.cancel()

    async def _send_events(self) -> None:
        if self._request.format == "arrow":
            await self._service.load_arrow()
        while entry := await self._log.next(self._place):
            before, batch = entry
            async with self._turn:
                if before > self._place:
                    await self._send(frames.Missed(before, before - self._place))
                    self._place = before
                await self._send_batch(before, batch)
                self._place = before + batch.weight
                if anyio.current_time() > self._last_sent + _QUIET_SECONDS:
                    await self._send(frames.Progress(self._place))
            await self._rest()
        await self._send(frames.End(self._place, self._service.source.exit_status))

    async def _send_batch(self, before: int, batch: Batch[Event]) -> None:
        seqs = before + (np.cumsum(batch["count"]) if batch.type is Loss else np.arange(1, len(batch) + 1))
        rows = np.flatnonzero(self._filter.mask(batch) & (seqs > self._place))
        as_json = self._request.format == "json"

        @cache
        def shifted() -> Batch[Event]:
            return batch.shifted(-self._origin) if self._request.relative else batch

        table = cache(lambda: shifted().to_arrow())

        def encode(piece: Array) -> bytes:
            seq = int(seqs[piece[-1]])
            if as_json:
                part = shifted() if len(piece) == len(batch) else shifted().select(piece)
                return msgspec.json.encode(frames.Events(seq, list(part)))
            # A slice copies nothing, but brings all of the batch's strings, which may not fit.
            if piece[-1] - piece[0] < len(piece):
                message = to_arrow_message(table().slice(int(piece[0]), len(piece)), {"seq": str(seq)})
                if len(message) <= MESSAGE_BYTES:
                    return message
            return to_arrow_message(shifted().select(piece).to_arrow(), {"seq": str(seq)})

        def shared(piece: Array) -> bytes:
            return self._service.messages.get((self._view, seqs[piece[0]], seqs[piece[-1]]), lambda: encode(piece))

        for message in fitted(rows, _ROWS[self._request.format], MESSAGE_BYTES, shared):
            self._last_sent = anyio.current_time()
            await send(self._connection, message, text=as_json)
            await self._rest()

    async def _rest(self) -> None:
        """Gives way by the clock. With one frame for each turn of a busy loop, a client could never catch up."""
        if anyio.current_time() > self._rested + _BURST_SECONDS:
            await anyio.lowlevel.checkpoint()
            self._rested = anyio.current_time()

    async def _send_windows(self, seconds: float) -> None:
        service = self._service
        if service.window_clients >= MAX_WINDOW_CLIENTS or isinstance(self._log, FileLog):
            why = f"is for live sources, and for {MAX_WINDOW_CLIENTS} clients at a time"
            return await self._send(frames.Error(0, f"`windows` {why}"))
        service.window_clients += 1
        try:
            async for report in WindowStream(service.hub, service.source, seconds, filter=self._filter):
                self._place += 1
                tables = {name: getattr(report, name)[:_WINDOW_ROWS] for name in ("kernels", "api", "ranges")}
                await self._send(frames.Window(self._place, msgspec.structs.replace(report, **tables)))
        finally:
            service.window_clients -= 1
        return await self._send(frames.End(self._place, service.source.exit_status))
