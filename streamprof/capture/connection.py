"""The socket to one process's collector."""

import socket
import struct
from contextlib import suppress

import anyio

from streamprof.capture.messages import MAX_MESSAGE_BYTES, MessageParser, Table
from streamprof.capture.translate import Translator
from streamprof.model.errors import CaptureError
from streamprof.model.source import Sink

# How long a stop waits for work that the GPU is still running, in seconds. After that, the work is left untimed.
PATIENCE = 10.0
HURRIED_PATIENCE = 0.25

_LENGTH = struct.Struct("=I")


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        self._socket = sock
        self._parser = MessageParser()
        self._translator = Translator()
        self._flushes: dict[int, anyio.Event] = {}
        self._tickets = 0
        self._limiter = anyio.CapacityLimiter(1)
        self._open = True

    async def run(self, sink: Sink) -> None:
        """Publishes what the collector sends, until it hangs up."""
        try:
            while tables := await self._receive():
                for table in tables:
                    await self._handle(table, sink)
        except CaptureError as error:
            sink.notify(str(error))
        finally:
            self.close()
        if (process := self._translator.process).state == "running":
            sink.notify(
                f"{process.name} (pid {process.pid}) ended without warning (a signal, _exit or exec), "
                "so events from its last moments may be missing"
            )
            await sink.publish(self._translator.vanish())

    async def refusal(self) -> str:
        """Why the collector would not start."""
        while tables := await self._receive():
            for table in tables:
                if table.name == "notice":
                    return str(next(table.rows())["message"])
        return "the collector could not start, for lack of memory"

    async def flush(self) -> None:
        if self._open:
            # Flushes asked for in the same turn of the loop share a command, so that they cannot fill the socket.
            ticket = self._tickets + 1
            done = self._flushes.setdefault(ticket, anyio.Event())
            await anyio.lowlevel.checkpoint()
            if self._tickets < ticket:
                self._tickets = ticket
                self._command(f"flush {ticket}")
            await done.wait()

    def stop(self, patience: float) -> None:
        self._command(f"stop {round(patience * 1000)}")

    def close(self) -> None:
        """Hangs up, which also makes the collector stop tracing."""
        if self._open:
            self._open = False
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            for done in self._flushes.values():
                done.set()

    async def _handle(self, table: Table, sink: Sink) -> None:
        if table.name == "flushed":
            for row in table.rows():
                self._flushes.pop(row["ticket"]).set()
        elif table.name == "notice":
            for row in table.rows():
                sink.notify(f"not profiling: {row['message']}")
        else:
            await sink.publish(self._translator.translate(table))

    async def _receive(self) -> list[Table]:
        """The next records, or none at the end of the stream."""
        while True:
            await anyio.wait_readable(self._socket)
            # A socket holds about 200 kB. A thread takes a whole message in one call, so a busy loop gets larger
            # messages and keeps up, where reading on the loop would get 200 kB a turn.
            message = await anyio.to_thread.run_sync(self._read_message, abandon_on_cancel=True, limiter=self._limiter)
            if message is None:
                return []
            if tables := self._parser.parse(message):
                return tables

    def _read_message(self) -> bytearray | None:
        if (header := self._read(_LENGTH.size)) is None:
            return None
        (length,) = _LENGTH.unpack(header)
        if length > MAX_MESSAGE_BYTES:
            raise CaptureError(f"a traced process sent a message of {length} bytes, and is no longer traced")
        return self._read(length)

    def _read(self, size: int) -> bytearray | None:
        data = bytearray(size)
        rest = memoryview(data)
        with suppress(OSError):
            while rest and (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                rest = rest[count:]
        return None if rest else data

    def _command(self, line: str) -> None:
        # A collector that has gone shows as the end of the stream.
        with suppress(OSError):
            self._socket.send(f"{line}\n".encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
