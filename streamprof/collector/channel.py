"""The socket to native code: tables of records come in, and lines of commands go out."""

import os
import select
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

import anyio
import numpy as np

from streamprof.collector.messages import MAX_MESSAGE_BYTES, MessageParser, Table
from streamprof.model.errors import CaptureError

_LENGTH = struct.Struct("=I")
_DESCRIPTOR = struct.Struct("=i")
_COUNTS = struct.Struct("=4Q")


class SharedCounts(NamedTuple):
    """Counts that can still be read after the traced process has ended: see native/transport/shared_counts.h."""

    produced: int
    complete: bool
    """Whether the capture ended normally."""


class Channel(AsyncIterator[Table]):
    """Yields tables until the other end disconnects. Requests complete only while it is being iterated.

    The answer to a command with ticket 0 belongs to no request, so it is yielded as a table.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        self._socket = sock
        self._parser = MessageParser()
        self._tables: list[Table] = []
        self._requests: dict[int, anyio.Event] = {}
        self._tickets = 0
        self._next_flush: anyio.Event | None = None
        self._limiter = anyio.CapacityLimiter(1)
        self._open = True
        self._counts_file: int | None = None
        self._descriptor_received = False
        self.switching_ns = 0
        """The time that the other end has spent on turning tracing on and off."""

    async def __anext__(self) -> Table:
        while True:
            while not self._tables:
                self._tables = (await self._receive())[::-1]
            table = self._tables.pop()
            if table.name != "done":
                return table
            answer = next(table.rows())
            self.switching_ns += answer["switching_ns"]
            if not (done := self._requests.pop(answer["ticket"], None)):
                return table
            done.set()

    def command(self, *lines: str) -> None:
        # If the other end has disconnected, the reader finds that out as the end of the stream.
        with suppress(OSError):
            self._socket.send(
                "".join(f"{line}\n" for line in lines).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
            )

    def request(self, verb: str, done: anyio.Event | None = None) -> anyio.Event:
        """Sends a command with a ticket. Returns an event that is set once it is done, or the channel is closed."""
        done = done or anyio.Event()
        if self._open:
            self._tickets += 1
            self._requests[self._tickets] = done
            self.command(f"{verb} {self._tickets}")
        else:
            done.set()
        return done

    async def flush(self) -> None:
        # Flushes asked for in the same turn of the loop share a command, so that they cannot fill the socket.
        done = self._next_flush = self._next_flush or anyio.Event()
        await anyio.lowlevel.checkpoint()
        if self._next_flush is done:
            self._next_flush = None
            self.request("flush", done)
        await done.wait()

    def is_disconnected(self) -> bool:
        if not self._open:
            return True
        poll = select.poll()
        poll.register(self._socket, select.POLLHUP)
        return bool(poll.poll(0))

    def shared_counts(self) -> SharedCounts | None:
        """Returns None if the collector could not share its counts."""
        if self._counts_file is None or len(data := os.pread(self._counts_file, _COUNTS.size, 0)) < _COUNTS.size:
            return None
        *counts, complete = _COUNTS.unpack(data)
        return SharedCounts(sum(counts), bool(complete))

    def close(self) -> None:
        """Disconnects, which also makes the other end stop."""
        if self._open:
            self._open = False
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            if self._counts_file is not None:
                os.close(self._counts_file)
                self._counts_file = None
            for done in self._requests.values():
                done.set()

    async def _receive(self) -> list[Table]:
        await anyio.wait_readable(self._socket)
        if not self._descriptor_received:
            self._descriptor_received = True
            self._receive_descriptor()
        # A socket buffers about 200 kB, which is all that the loop itself could read in one turn. A thread reads a
        # whole message in one call, so a busy loop gets larger messages and keeps up.
        tables = await anyio.to_thread.run_sync(self._read_message, abandon_on_cancel=True, limiter=self._limiter)
        if tables is None:
            raise StopAsyncIteration
        return tables

    def _receive_descriptor(self) -> None:
        """Takes the shared counts' descriptor, which is attached to the first bytes. Those bytes are left unread."""
        with suppress(OSError):
            flags = socket.MSG_PEEK | socket.MSG_CMSG_CLOEXEC
            for _, _, descriptor in self._socket.recvmsg(1, socket.CMSG_LEN(_DESCRIPTOR.size), flags)[1]:
                (self._counts_file,) = _DESCRIPTOR.unpack(descriptor)

    def _read_message(self) -> list[Table] | None:
        if (header := self._read(_LENGTH.size)) is None:
            return None
        (length,) = _LENGTH.unpack(header)
        if length > MAX_MESSAGE_BYTES:
            raise CaptureError(f"a traced process sent a message of {length} bytes, and is no longer traced")
        return None if (message := self._read(length)) is None else self._parser.parse(message)

    def _read(self, size: int) -> memoryview | None:
        # A bytearray would first be filled with zeros, and its pages faulted in, while the GIL is held.
        data = rest = np.empty(size, np.uint8).data
        with suppress(OSError):
            while rest and (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                rest = rest[count:]
        return None if rest else data
