"""One port for the dashboard's page (/), its queries (/view), the event stream (/stream) and commands (/control)."""

import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote

import anyio
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from streamprof.model.errors import ServeError
from streamprof.net.access import Access
from streamprof.net.assets import asset
from streamprof.net.control import obey
from streamprof.net.dashboard.conversation import converse
from streamprof.net.dashboard.feed import Feed
from streamprof.net.stream import StreamRequest, stream_events

MAX_CLIENTS = 64

_MAX_REQUEST_BYTES = 4096
# How long clients get to take the last events, in seconds.
_FAREWELL = 3.0

# websockets logs every port scan as an error, and at debug level every address, token included. Under `streamprof run`
# both would land in the job's output.
_quiet = logging.Logger("streamprof.websockets", logging.CRITICAL)
logger = logging.getLogger("streamprof")


class Server:
    def __init__(self, feed: Feed, host: str, token: str | None, allow_hosts: Sequence[str]) -> None:
        self._feed = feed
        self._hub = feed.hub
        self._host = host
        try:
            self._access = Access(host, token, allow_hosts)
        except ServeError:
            feed.close()
            raise
        self._clients: set[ServerConnection] = set()
        self._closing = anyio.Event()
        self._routes: dict[str, Callable[[ServerConnection, str], Awaitable[None]]] = {
            "/stream": self._stream,
            "/view": lambda connection, _: converse(connection, feed, self._closing),
            "/control": lambda connection, _: obey(connection, feed.source),
        }

    async def listen(self, port: int) -> str:
        """Starts listening, and returns the address to open."""
        try:
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            sock = await anyio.to_thread.run_sync(lambda: socket.create_server((self._host, port), family=family))
            self._server = await serve(
                self._handle,
                sock=sock,
                process_request=self._route,
                # Deflate tops out near 30 MB/s, far below a busy job's rate.
                compression=None,
                max_size=_MAX_REQUEST_BYTES,
                close_timeout=1,
                server_header=None,
                logger=_quiet,
            )
        except (OSError, OverflowError) as error:
            self._feed.close()
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise ServeError(
                f"cannot serve on {self._host} port {port}: {reason}. Choose another; port 0 is any free one."
            ) from error
        host = socket.gethostname() if self._access.everywhere else self._host
        host = f"[{host}]" if ":" in host else host
        return f"http://{host}:{sock.getsockname()[1]}/?token={quote(self._access.token, safe='')}"

    async def run(self, until: anyio.Event) -> None:
        try:
            await self._feed.run()
            await until.wait()
            self._closing.set()
            self._server.close(close_connections=False)
            with anyio.move_on_after(_FAREWELL):
                for client in list(self._clients):
                    await client.wait_closed()
        finally:
            self._server.close(close_connections=False)
            for client in self._clients:
                client.transport.abort()

    def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        """Answers plain requests and refusals. websockets checks no Origin by itself."""
        path, _, query = request.path.partition("?")
        if reason := self._access.misdirected(request):
            return connection.respond(HTTPStatus.FORBIDDEN, reason)
        if page := asset(path):
            return page
        if path not in self._routes:
            return connection.respond(HTTPStatus.NOT_FOUND, "There is nothing here. Try / or /stream.\n")
        if not self._access.has_token(request):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Give the token that streamprof printed.\n")
        if len(self._clients) >= MAX_CLIENTS:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"There are already {MAX_CLIENTS} clients.\n")
        if path == "/stream":
            try:
                StreamRequest.parse(query)
            except ValueError as error:
                return connection.respond(HTTPStatus.BAD_REQUEST, f"{error}\n")
        return None

    async def _handle(self, connection: ServerConnection) -> None:
        assert connection.request
        path, _, query = connection.request.path.partition("?")
        self._clients.add(connection)
        try:
            await self._routes[path](connection, query)
            await connection.close()
        except ConnectionClosed:
            pass
        except Exception:
            logger.exception("serving a client failed")
            raise
        finally:
            self._clients.remove(connection)

    async def _stream(self, connection: ServerConnection, query: str) -> None:
        request = StreamRequest.parse(query)
        mailbox = self._hub.subscribe(request.filter, stage="client")
        async with anyio.create_task_group() as tasks:

            async def until_client_leaves() -> None:
                with suppress(ConnectionClosed):
                    async for _ in connection:
                        pass
                mailbox.close()

            tasks.start_soon(until_client_leaves)
            try:
                with suppress(ConnectionClosed):
                    await stream_events(connection, self._hub, mailbox, request.as_json)
            finally:
                mailbox.close()
                tasks.cancel_scope.cancel()
