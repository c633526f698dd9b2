"""Serves /stream."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress

import anyio
import msgspec
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from streamprof.analysis.collectives.results import Hang
from streamprof.hub.chunks import Chunk, Entry
from streamprof.hub.hub import Hub
from streamprof.hub.store import Claim, Cursor
from streamprof.model.errors import StreamprofError
from streamprof.model.notices import Notice
from streamprof.model.source import Source
from streamprof.net.sending import send
from streamprof.net.stream import frames
from streamprof.net.stream.encoding import Encoder, View
from streamprof.net.stream.file_cursor import FileCursor
from streamprof.net.stream.request import Request, Selection, parse_query
from streamprof.subscribers.keeper import StoreKeeper
from streamprof.subscribers.windows import WindowStream

MAX_WINDOW_CLIENTS = 4
# However small the store's budget is, it keeps this many events for clients to resume from. They take about 6 MB.
RESUMABLE_EVENTS = 1_000_000

# For a connected client that is behind, it keeps this many times more, which is five seconds of the busiest job.
_FACTOR_WHILE_BEHIND = 4
_BURST_SECONDS = 0.02
_QUIET_SECONDS = 1.0
_NOTICE_SECONDS = 0.125
_WINDOW_ROWS = 50
_WINDOW_TABLES = ("kernels", "api", "ranges", "sites", "library_sites", "operators", "collectives")


class StreamService:
    """Gives each client a cursor in the store or, if the source is local files, in those."""

    def __init__(
        self,
        hub: Hub,
        source: Source,
        keeper: StoreKeeper,
        archive: Callable[[], Sequence[str]],
        hangs: Callable[[], list[Hang]],
    ) -> None:
        self.hub, self.source, self.keeper, self.hangs = hub, source, keeper, hangs
        self.id = secrets.token_hex(8)
        self.window_clients = 0
        self._files = archive() if source.mode == "file" else ()
        self._json = Encoder(as_json=True)
        self._sizes: dict[str, int] = {}
        self._arrow = {"zstd": Encoder(as_json=False, compress=True), "none": Encoder(as_json=False)}
        self._arrow_thread = anyio.CapacityLimiter(1)
        self._claim = Claim(needs=self._needs)
        if not self._files:
            keeper.store.claims.append(self._claim)

    def close(self) -> None:
        self.keeper.remove_claim(self._claim)

    async def prepare(self, query: str) -> None:
        """Call before accepting a client. Raises `ValueError` if the query is bad."""
        if parse_query(query).after is None and self.source.mode != "file":
            # The client starts at the end of the store, which must therefore hold the events from before it came.
            await self.keeper.catch_up()

    async def encode(self, request: Request, view: View, entries: list[Entry], after: int) -> Iterable[bytes]:
        """Arrow is encoded in a thread, mostly without the GIL. JSON needs the GIL, so it is encoded as it is sent."""
        encoder = self._json if request.format == "json" else self._arrow[request.compression]
        share = bool(self._files) or len(self.keeper.store.cursors) > 1
        messages = (message for entry in entries for message in encoder.messages(view, entry, after, share=share))
        if request.format == "json":
            return messages
        return await anyio.to_thread.run_sync(lambda: list(messages), limiter=self._arrow_thread)

    async def serve(self, connection: ServerConnection, query: str) -> None:
        request = parse_query(query)
        # A position in another stream means nothing in this one.
        after = request.after if request.resume in (None, self.id) else 0
        if after is None and self.source.mode == "file":
            # Another server's file is sent from its start. What the store no longer holds is reported as missed.
            after = 0
        if self._files:
            position = 0 if request.windows else after or 0
            with closing(await anyio.to_thread.run_sync(FileCursor, self._files, position, self._sizes)) as in_files:
                await _Client(self, connection, request, in_files).run()
        elif request.windows:
            # This cursor only counts the windows. It is not opened in the store, which keeps nothing for it.
            await _Client(self, connection, request, Cursor(self.keeper.store, 0)).run()
        else:
            with self.keeper.store.cursor(after) as in_store:
                await _Client(self, connection, request, in_store).run()

    def _needs(self, oldest: Chunk) -> bool:
        store = self.keeper.store
        is_behind = any(cursor.position < oldest.stop for cursor in store.cursors)
        return store.events - oldest.events < RESUMABLE_EVENTS * (_FACTOR_WHILE_BEHIND if is_behind else 1)


class _Client:
    def __init__(
        self, service: StreamService, connection: ServerConnection, request: Request, cursor: Cursor | FileCursor
    ) -> None:
        self._service, self._connection, self._request, self._cursor = service, connection, request, cursor
        self._origin = service.hub.origin_ns or 0 if service.source.mode == "file" else service.keeper.store.began_ns
        self._select(request)
        self._sent_notices: set[Notice] = set()
        self._sent_hangs: list[Hang] = []
        self._send_lock = anyio.Lock(fast_acquire=True)
        self._last_yield = anyio.current_time()
        self._last_sent = anyio.current_time()

    async def run(self) -> None:
        service, source = self._service, self._service.source
        processes = list(service.hub.processes.values())[-1000:] if isinstance(self._cursor, Cursor) else []
        await self._send(
            frames.Hello(
                self._cursor.position,
                frames.PROTOCOL,
                service.id,
                source.title,
                source.mode,
                str(self._origin),
                processes,
            )
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen, tasks.cancel_scope)
            tasks.start_soon(self._keep_sending_notices)
            with suppress(ConnectionClosed):
                await self._send_to_end()
            tasks.cancel_scope.cancel()

    async def _send_to_end(self) -> None:
        service, seconds = self._service, self._request.windows
        if seconds and (service.window_clients >= MAX_WINDOW_CLIENTS or isinstance(self._cursor, FileCursor)):
            why = f"is for live sources, and for {MAX_WINDOW_CLIENTS} clients at a time"
            return await self._send(frames.Error(0, f"`windows` {why}"))
        try:
            await (self._send_windows(seconds) if seconds else self._send_events())
            failure = service.hub.error or service.keeper.failure
        except StreamprofError as error:
            failure = error
        await self._send_notices()
        return await self._send(
            frames.End(self._cursor.position, service.source.exit_status, str(failure) if failure else None)
        )

    async def _keep_sending_notices(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self._send_notices()
                await anyio.sleep(_NOTICE_SECONDS)

    async def _send_notices(self) -> None:
        """Sends any new notices, and the hangs if they have changed."""
        async with self._send_lock:
            known = [
                *self._service.hub.notices,
                *(self._cursor.notices if isinstance(self._cursor, FileCursor) else []),
            ]
            if new := [notice for notice in dict.fromkeys(known) if notice not in self._sent_notices]:
                self._sent_notices.update(new)
                texts, codes = [notice.text for notice in new], [notice.code for notice in new]
                await self._send(frames.Progress(self._cursor.position, notices=texts, notice_codes=codes))
            if self._service.source.mode != "file" and (hangs := self._service.hangs()) != self._sent_hangs:
                self._sent_hangs, origin = hangs, self._origin if self._request.relative else 0
                moved = [msgspec.structs.replace(hang, start_ns=hang.start_ns - origin) for hang in hangs]
                await self._send(frames.Hangs(self._cursor.position, moved))

    def _select(self, selection: Selection) -> None:
        self._view = View.of(selection, self._origin if self._request.relative else 0, stacks=self._request.stacks)

    async def _send(self, frame: frames.Frame) -> None:
        self._last_sent = anyio.current_time()
        await send(self._connection, msgspec.json.encode(frame), text=True)

    async def _listen(self, scope: anyio.CancelScope) -> None:
        with suppress(ConnectionClosed):
            async for message in self._connection:
                async with self._send_lock:
                    try:
                        if self._request.windows:
                            raise msgspec.DecodeError("the filter of `windows` cannot change: connect again")
                        self._select(msgspec.json.decode(message, type=Selection))
                    except msgspec.DecodeError as error:
                        await self._send(frames.Error(self._cursor.position, str(error)))
                    else:
                        await self._send(frames.Progress(self._cursor.position, filter_changed=True))
        scope.cancel()

    async def _send_events(self) -> None:
        format = self._request.format
        while entries := await self._cursor.read():
            async with self._send_lock:
                if (first := entries[0].position) > self._cursor.position:
                    await self._send(frames.Missed(first, first - self._cursor.position))
                for message in await self._service.encode(self._request, self._view, entries, self._cursor.position):
                    self._last_sent = anyio.current_time()
                    await send(self._connection, message, text=format == "json")
                    await self._yield_if_due()
                before, last = entries[-1]
                self._cursor.position = before + last.weight
                if anyio.current_time() > self._last_sent + _QUIET_SECONDS:
                    await self._send(frames.Progress(self._cursor.position))
            await self._yield_if_due()

    async def _yield_if_due(self) -> None:
        """Yields to the loop at intervals. Yielding after each frame would keep a client behind on a busy loop."""
        if anyio.current_time() > self._last_yield + _BURST_SECONDS:
            await anyio.lowlevel.checkpoint()
            self._last_yield = anyio.current_time()

    async def _send_windows(self, seconds: float) -> None:
        service = self._service
        service.window_clients += 1
        try:
            async for report in WindowStream(service.hub, service.source, seconds, filter=self._view.filter):
                self._cursor.position += 1
                tables = {name: getattr(report, name)[:_WINDOW_ROWS] for name in _WINDOW_TABLES}
                await self._send(frames.Window(self._cursor.position, msgspec.structs.replace(report, **tables)))
        finally:
            service.window_clients -= 1
