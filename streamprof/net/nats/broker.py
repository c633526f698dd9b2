"""What publishers and viewers agree on, and how both reach the broker."""

import asyncio
import logging
import os
import re
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
import nats.errors
from msgspec import Struct
from nats.aio.client import Client

from streamprof.model.errors import ConnectError, SettingsError
from streamprof.model.events import Process, Summary

ROOT = "streamprof"
NODE = "node"
"""In place of a pid, for what belongs to no one process."""
PROTOCOL = "1"

FAILURES = (OSError, nats.errors.Error, ValueError)

# With no handler at all, nats-py's errors would be printed among the job's output. We report them ourselves.
logging.getLogger("nats").addHandler(logging.NullHandler())


class Beat(Struct):
    """The body of a message on a summary subject. One goes out each second, for each process and for the node."""

    sent_ns: int
    sender: str
    """Tells a publisher from an earlier one on the same host."""
    published: int
    """How many events have gone to the events subject beside this one, or been dropped on the way to it."""
    process: Process | None = None
    summaries: list[Summary] = []
    ended: bool = False


def token(name: str) -> str:
    """A name as one part of a subject."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name) or "_"


def check_job(job: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", job):
        raise SettingsError(f"a job's name is 1 to 100 letters, digits, - and _, not {job!r}")
    return job


class Broker:
    """A broker's address. Its `name` has no credentials in it."""

    def __init__(self, address: str) -> None:
        try:
            self.parts = urlsplit(address)
            usable = self.parts.scheme in ("nats", "tls") and self.parts.hostname and self.parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise SettingsError("a broker's address looks like nats://HOST:4222, or tls://HOST:4222")
        self.name = self.parts.netloc.rpartition("@")[2]

    async def connect(self) -> Client:
        """One try. The connection does not come back by itself: its owner knows what must be sent or asked again."""
        client, env = Client(), os.environ.get
        errors: list[Exception] = []

        async def note(error: Exception) -> None:
            errors.append(error)

        try:
            await client.connect(
                f"{self.parts.scheme}://{self.parts.netloc}",
                name="streamprof",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=5,
                error_cb=note,
                tls=self._tls(),
                user=env("NATS_USER"),
                password=env("NATS_PASSWORD"),
                token=env("NATS_TOKEN"),
                user_credentials=env("NATS_CREDS"),
            )
        except BaseException as error:
            await hang_up(client)
            if not isinstance(error, FAILURES):
                raise
            # The broker's own words say more than the broken connection that follows them.
            said = [one for one in (*errors, error) if type(one) is nats.errors.Error]
            reason = str((said or errors or [error])[0]) or "no answer"
            raise ConnectError(
                f"cannot use the broker at {self.name}: {reason}. Check its address and credentials"
            ) from None
        return client

    def _tls(self) -> ssl.SSLContext | None:
        env = os.environ.get
        if self.parts.scheme != "tls" and not env("NATS_CA"):
            return None
        context = ssl.create_default_context(cafile=env("NATS_CA"))
        if cert := env("NATS_CERT"):
            context.load_cert_chain(cert, env("NATS_KEY"), password="")
        return context


async def flush(client: Client) -> None:
    """By itself, nats-py waits out its whole timeout if the connection is lost before the broker answers."""
    answer = asyncio.ensure_future(client.flush())
    try:
        while not answer.done():
            if client.is_closed:
                raise nats.errors.ConnectionClosedError
            await asyncio.wait([answer], timeout=0.1)
        answer.result()
    finally:
        answer.cancel()


async def hang_up(client: Client) -> None:
    with anyio.move_on_after(1, shield=True), suppress(Exception):
        await client.close()
