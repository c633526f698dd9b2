"""/control: changing what a running program captures. One JSON object goes each way."""

from urllib.parse import urlsplit, urlunsplit

import msgspec
from websockets.asyncio.client import connect
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import WebSocketException

from streamprof.model.errors import ServeError, SettingsError
from streamprof.model.source import Changes, Source


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    calls: str | list[str] | msgspec.UnsetType = msgspec.UNSET
    capture: str | list[str] | msgspec.UnsetType = msgspec.UNSET
    enter_exit: bool | msgspec.UnsetType = msgspec.UNSET


async def obey(connection: ServerConnection, source: Source) -> None:
    reply: object
    try:
        request = msgspec.json.decode(await connection.recv(), type=_Request)
        reply = await source.configure(msgspec.to_builtins(request))
    except (msgspec.DecodeError, SettingsError) as error:
        reply = {"error": str(error)}
    await connection.send(msgspec.json.encode(reply), text=True)


def websocket_url(address: str, path: str) -> str:
    """The websocket at `path` of the server that printed an address, which may be behind a proxy's prefix."""
    parts = urlsplit(address)
    scheme = {"http": "ws", "https": "wss"}.get(parts.scheme, parts.scheme)
    return urlunsplit((scheme, parts.netloc, parts.path.removesuffix("/stream").rstrip("/") + path, parts.query, ""))


async def send_changes(address: str, changes: Changes) -> Changes:
    """Asks a server to change what it captures, and returns all that it now does."""
    try:
        async with connect(websocket_url(address, "/control"), proxy=None) as connection:
            await connection.send(msgspec.json.encode(changes), text=True)
            reply = msgspec.json.decode(await connection.recv())
    except (OSError, ValueError, WebSocketException) as error:
        reason = str(error).replace(address.partition("?")[2] or "\0", "…")
        raise ServeError(
            f"cannot reach streamprof: {reason}. Give the address that it printed, token included."
        ) from None
    if "error" in reply:
        raise SettingsError(reply["error"])
    return Changes(calls=reply["calls"], capture=reply["capture"], enter_exit=reply["enter_exit"])
