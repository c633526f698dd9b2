"""The conversation with one process's collector."""

import socket

import anyio

from streamprof.capture.channel import Channel, Tally
from streamprof.capture.settings import Settings
from streamprof.capture.translate import Translator
from streamprof.model.errors import CaptureError
from streamprof.model.events import Process
from streamprof.model.source import Sink

# How long a stop waits for work that the GPU is still running, in seconds. After that, the work is left untimed.
PATIENCE = 10.0
HURRIED_PATIENCE = 0.25


class Connection:
    def __init__(self, sock: socket.socket, budget: float) -> None:
        self._channel = Channel(sock)
        self._translator = Translator(budget)
        self.last_notice = ""

    @property
    def process(self) -> Process:
        return self._translator.process

    async def run(self, sink: Sink) -> None:
        """Publishes what the collector sends, until it hangs up."""
        try:
            async for table in self._channel:
                if table.name == "notice":
                    for row in table.rows():
                        self.last_notice = f"not profiling: {row['message']}" if row["fatal"] else row["message"]
                        sink.notify(self.last_notice)
                else:
                    for batch in self._translator.translate(table):
                        await sink.publish(batch)
        except CaptureError as error:
            sink.notify(str(error))
        finally:
            tally = self._channel.tally()
            self.close()
        if self.process.state == "running":
            await self._report_cut_off(sink, tally)

    async def _report_cut_off(self, sink: Sink, tally: Tally | None) -> None:
        who, complete = f"{self.process.name} (pid {self.process.pid})", tally and tally.complete
        undelivered = max(tally.produced - self._translator.received, 0) if tally else 0
        if complete and undelivered:
            sink.notify(f"{who} ended while streamprof was not reading, so {undelivered:,} events were lost")
        elif not complete and not self.process.paused_since_ns:
            sink.notify(
                f"{who} ended without warning (a signal, _exit or exec), so events from its last moments may be missing"
            )
        for batch in self._translator.end("ended" if complete else "vanished", undelivered):
            await sink.publish(batch)

    async def refusal(self) -> str:
        """Why the collector would not start."""
        reasons = [row["message"] async for table in self._channel if table.name == "notice" for row in table.rows()]
        return str(reasons[-1]) if reasons else "the collector could not start, for lack of memory"

    async def flush(self) -> None:
        await self._channel.flush()

    def send_settings(self, settings: Settings) -> anyio.Event:
        """The event is set once they are in force."""
        self._channel.command(*(f"set {line}" for line in settings.changeable_lines()))
        return self._channel.request("apply")

    def take_switching_ns(self) -> int:
        """The time spent on turning tracing on and off since the last call."""
        spent, self._channel.switching_ns = self._channel.switching_ns, 0
        return spent

    def stop(self, patience: float) -> None:
        self._channel.command(f"stop {round(patience * 1000)}")

    def close(self) -> None:
        """Hangs up, which also makes the collector stop tracing."""
        self._channel.close()
