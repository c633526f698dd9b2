"""Tracing this process."""

import os
import socket
import sys

import anyio

from streamprof.capture.connection import HURRIED_PATIENCE, PATIENCE, Connection
from streamprof.capture.library import library
from streamprof.capture.settings import Settings
from streamprof.model.errors import CaptureError
from streamprof.model.source import Sink, Source


class ThisProcess(Source):
    mode = "live"

    def __init__(self, settings: Settings) -> None:
        self.title = os.path.basename(sys.argv[0]) or "python"
        self._settings = settings
        ours, self._theirs = socket.socketpair()
        self._connection = Connection(ours)

    async def start(self) -> None:
        lines = self._settings.lines() + [f"package_dir {folder}" for folder in sys.path if folder]
        settings = os.fsencode("\n".join(lines))
        if not await anyio.to_thread.run_sync(lambda: library().streamprof_start(self._theirs.detach(), settings)):
            raise CaptureError(await self._connection.refusal())

    async def run(self, sink: Sink) -> None:
        await self._connection.run(sink)

    async def flush(self) -> None:
        await self._connection.flush()

    async def stop(self, *, hurry: bool) -> None:
        self._connection.stop(HURRIED_PATIENCE if hurry else PATIENCE)

    def close(self) -> None:
        self._connection.close()
        self._theirs.close()
