"""One port for the dashboard (/ and /view), the event stream (/stream), commands (/control) and /metrics."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from urllib.parse import quote

import anyio
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from streamprof.model.errors import ServeError
from streamprof.net.access import Access
from streamprof.net.address import QUIET
from streamprof.net.assets import asset, respond
from streamprof.net.control import serve_control
from streamprof.net.dashboard.connection import serve_dashboard
from streamprof.net.dashboard.feed import Feed
from streamprof.net.metrics import Metrics
from streamprof.net.stream.frames import schema
from streamprof.net.stream.service import StreamService

MAX_CLIENTS = 64

# A dashboard query may hold a name or a filter of 2,000 characters, each of which may take six bytes in JSON.
_MAX_REQUEST_BYTES = 16_384
# At shutdown, how long clients get to read the last events.
_SHUTDOWN_SECONDS = 3.0

logger = logging.getLogger("streamprof")


def _tls(cert: str | None, key: str | None) -> ssl.SSLContext | None:
    if cert is None:
        if key is not None:
            raise ServeError("a key needs its certificate: give --cert too")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password given, OpenSSL would ask for one on the job's terminal.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise ServeError(
            f"cannot use {cert} and its key: {error.strerror}. Give PEM files, the key unencrypted."
        ) from error
    return context


class Server:
    def __init__(self, feed: Feed, host: str, token: str | None, allow_hosts: Sequence[str]) -> None:
        self._feed = feed
        self._host = host
        self._access = Access(host, token, allow_hosts)
        self._streams = StreamService(feed.hub, feed.source, feed.keeper, feed.archive, feed.hangs)
        self._metrics = Metrics(feed)
        self._clients: set[ServerConnection] = set()
        self._closing = anyio.Event()
        self._routes: dict[str, Callable[[ServerConnection, str], Awaitable[None]]] = {
            "/stream": self._streams.serve,
            "/view": lambda connection, _: serve_dashboard(connection, feed, self._closing),
            "/control": lambda connection, _: serve_control(connection, feed.source),
        }

    async def listen(self, port: int, cert: str | None, key: str | None) -> str:
        """Starts listening, and returns the address to open. Raises `ServeError` if it cannot."""
        try:
            tls = _tls(cert, key)
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            sock = await anyio.to_thread.run_sync(lambda: socket.create_server((self._host, port), family=family))
            self._server = await serve(
                self._handle,
                sock=sock,
                ssl=tls,
                process_request=self._route,
                # Deflate tops out near 30 MB/s, far below a busy job's rate.
                compression=None,
                max_size=_MAX_REQUEST_BYTES,
                close_timeout=1,
                server_header=None,
                logger=QUIET,
            )
        except BaseException as error:
            self._streams.close()
            if not isinstance(error, OSError | OverflowError):
                raise
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise ServeError(
                f"cannot serve on {self._host} port {port}: {reason}. Choose another; port 0 is any free one."
            ) from error
        host = socket.gethostname() if self._access.everywhere else self._host
        host = f"[{host}]" if ":" in host else host
        return f"http{'s' if tls else ''}://{host}:{sock.getsockname()[1]}/?token={quote(self._access.token, safe='')}"

    async def run(self, until: anyio.Event) -> None:
        """Serves until the event is set and clients have had the last events, or until the feed or store fails."""
        try:
            await self._feed.done.wait()
            if self._feed.failure or self._feed.keeper.failure:
                return
            await until.wait()
            self._closing.set()
            self._server.close(close_connections=False)
            with anyio.move_on_after(_SHUTDOWN_SECONDS):
                for client in list(self._clients):
                    await client.wait_closed()
        finally:
            self._streams.close()
            self._server.close(close_connections=False)
            for client in self._clients:
                client.transport.abort()

    async def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        """Answers HTTP requests, and refuses bad ones. It checks the Origin, which websockets does not."""
        path, _, query = request.path.partition("?")
        if reason := self._access.misdirected(request):
            return connection.respond(HTTPStatus.FORBIDDEN, reason)
        if page := asset(path):
            return page
        if path == "/stream/schema":
            return respond("application/schema+json", schema())
        if path not in (*self._routes, "/metrics"):
            return connection.respond(HTTPStatus.NOT_FOUND, "There is nothing here. Try / or /stream.\n")
        if not self._access.has_token(request):
            return connection.respond(
                HTTPStatus.UNAUTHORIZED, "Give the address that streamprof printed, token included.\n"
            )
        if path == "/metrics":
            return respond("text/plain; version=0.0.4", await self._metrics.render())
        if len(self._clients) >= MAX_CLIENTS:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"There are already {MAX_CLIENTS} clients.\n")
        if path == "/stream":
            try:
                await self._streams.prepare(query)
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
