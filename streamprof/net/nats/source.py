"""A whole job, heard through a broker, as one source."""

import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qs

import anyio
import msgspec
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, DeliverPolicy

from streamprof.model.batch import Batch
from streamprof.model.errors import ConnectError, SettingsError
from streamprof.model.events import Event, Loss, Process, Summary
from streamprof.model.pids import DistinctPids
from streamprof.model.source import Sink, Source
from streamprof.net.backoff import pauses
from streamprof.net.nats.broker import FAILURES, NODE, PROTOCOL, ROOT, Beat, Broker, check_job, flush, hang_up, token
from streamprof.net.wire import from_arrow_message

_INTERVAL = 0.05
# The job is over once all its nodes have said so, and no other has spoken for this long.
_SECONDS_TO_END = 2.0
_SECONDS_TO_PRESUME_DEAD = 120.0
_OFFSET_STEP_NS = 1_000_000

_decode_beat = msgspec.json.Decoder(Beat).decode


@dataclass
class _Host:
    heard: float = 0
    ended: bool = False
    offsets: deque[int] = field(default_factory=lambda: deque(maxlen=100))
    """When messages were sent, by its clock, less when they arrived. The greatest had the quickest journey."""


class NatsSource(Source):
    """The address is nats://BROKER/JOB, with ?host=NAME for one node and ?events=false for summaries alone."""

    mode = "live"
    remote = True

    def __init__(self, address: str) -> None:
        self._broker = Broker(address)
        options = {key: values[-1] for key, values in parse_qs(self._broker.parts.query).items()}
        if options.keys() - {"host", "events"} or options.get("events", "true") not in ("true", "false"):
            raise SettingsError("a broker's address takes ?host=NAME and ?events=false, and nothing else")
        self._job = check_job(path) if (path := self._broker.parts.path.strip("/")) else None
        self._with_events = options.get("events") != "false"
        host = token(options["host"]) if "host" in options else "*"
        self._subject = f"{ROOT}.{self._job or '*'}.{host}.*.{'*' if self._with_events else 'summary'}"
        self.title = f"{self._job or 'a job'} at {self._broker.name}"
        self._client: Client | None = None
        self._sink: Sink | None = None
        self._listening = anyio.Event()
        self._replays = False
        self._stored_seq = 0
        self._hosts: dict[str, _Host] = {}
        self._pids = DistinctPids()
        self._places: dict[tuple[str, str], int] = {}
        self._processes: dict[int, Process] = {}
        self._news: list[Process] = []
        self._summaries: list[Summary] = []
        self._began_ns = time.time_ns()
        self._running = anyio.CancelScope()

    async def start(self) -> None:
        await self._connect()

    async def run(self, sink: Sink) -> None:
        self._sink = sink
        self._listening.set()
        try:
            with self._running:
                while not self._over(sink):
                    await anyio.sleep(_INTERVAL)
                    await self._pass_on(sink)
                    if self._client and self._client.is_closed:
                        await self._reconnect(sink)
            await self._pass_on(sink)
        finally:
            if self._client:
                await hang_up(self._client)

    async def flush(self) -> None:
        """Nodes cannot be asked."""

    async def stop(self, *, hurry: bool) -> None:
        self._running.cancel()

    def close(self) -> None:
        """`run` hangs up."""

    async def _connect(self) -> None:
        client = await self._broker.connect()
        try:
            self._replays = await self._subscribe_to_stored(client)
            if not self._replays:
                await client.subscribe(self._subject, cb=self._receive)
                await flush(client)
        except FAILURES as error:
            await hang_up(client)
            raise ConnectError(f"cannot listen to the broker at {self._broker.name}: {error}") from None
        self._client = client
        for host in self._hosts.values():
            host.heard = time.monotonic()

    async def _subscribe_to_stored(self, client: Client) -> bool:
        with suppress(*FAILURES):
            if client._server_info.get("jetstream"):
                resume = ConsumerConfig(
                    deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=self._stored_seq + 1
                )
                await client.jetstream(timeout=2).subscribe(
                    self._subject, cb=self._receive, ordered_consumer=True, config=resume
                )
                return True
        return False

    async def _reconnect(self, sink: Sink) -> None:
        sink.notify(f"the broker at {self._broker.name} went away. Whatever that costs is counted as lost.")
        for pause in pauses():
            await anyio.sleep(pause)
            with suppress(ConnectError):
                return await self._connect()
        return None

    def _over(self, sink: Sink) -> bool:
        now = time.monotonic()
        for name, host in self._hosts.items():
            if not host.ended and now > host.heard + _SECONDS_TO_PRESUME_DEAD:
                host.ended = True
                sink.notify(f"{name} fell silent before its job ended, so its last events are missing")
        return bool(self._hosts) and all(
            host.ended and now > host.heard + _SECONDS_TO_END for host in self._hosts.values()
        )

    async def _pass_on(self, sink: Sink) -> None:
        """Summaries are gathered, since a batch of one costs as much as a batch of a thousand."""
        news, summaries, self._news, self._summaries = self._news, self._summaries, [], []
        if news:
            await sink.publish(Batch.of(news))
        if summaries:
            await sink.publish(Batch.of(summaries))

    async def _receive(self, message: Msg) -> None:
        arrived_ns = time.time_ns()
        await self._listening.wait()
        sink = self._sink
        assert sink
        _, job, host, owner, sort = message.subject.split(".")
        self._job = self._job or job
        if job != self._job:
            return sink.notify(f"this shows the job {self._job}, and the broker also has {job}. Add /JOB to choose.")
        if self._replays:
            self._stored_seq = message.metadata.sequence.stream
            arrived_ns = round(message.metadata.timestamp.timestamp() * 1e9)
        try:
            pid = -1 if owner == NODE else self._pids.of(int(owner), host)
            if sort == "events":
                await self._take_events(sink, message.data, owner, pid)
            elif (message.headers or {}).get("protocol") != PROTOCOL:
                raise ValueError("it is from another version of streamprof")
            else:
                await self._take_beat(sink, _decode_beat(message.data), host, owner, pid, arrived_ns)
        except (ValueError, KeyError, OverflowError, msgspec.DecodeError) as error:
            sink.notify(f"a message from {host} could not be read: {str(error)[:200]}")
        return None

    async def _take_events(self, sink: Sink, data: bytes, owner: str, pid: int) -> None:
        batches, metadata = from_arrow_message(data)
        before = int(metadata["before"])
        if await self._advance(
            sink, (metadata["sender"], owner), pid, before, before + sum(batch.weight for batch in batches)
        ):
            await self._pass_on(sink)
            for batch in batches:
                await sink.publish(batch.replace(pid=pid))

    async def _take_beat(self, sink: Sink, beat: Beat, name: str, owner: str, pid: int, arrived_ns: int) -> None:
        host = self._hosts.setdefault(name, _Host())
        host.heard = time.monotonic()
        host.ended = beat.ended
        host.offsets.append(beat.sent_ns - arrived_ns)
        if self._with_events:
            await self._advance(sink, (beat.sender, owner), pid, beat.published, beat.published, beat.process)
        if beat.process:
            offset = max(host.offsets) or 1
            known = self._processes.get(pid)
            if known and abs(known.clock_offset_ns - offset) < _OFFSET_STEP_NS:
                offset = known.clock_offset_ns
            if (process := replace(beat.process, pid=pid, clock_offset_ns=offset)) != known:
                self._processes[pid] = process
                self._news.append(process)
        self._summaries += [replace(summary, pid=pid) for summary in beat.summaries]

    async def _advance(
        self, sink: Sink, key: tuple[str, str], pid: int, before: int, after: int, process: Event | None = None
    ) -> bool:
        """Moves a subject's place on, and reports any gap as a loss. False for what has been had already."""
        # What was sent before we came to listen is not lost to us, any more than to a late subscriber.
        joined_late = not self._replays and (process is None or process.start_ns < self._began_ns)
        place = self._places.setdefault(key, before if joined_late else 0)
        if before > place:
            now = time.time_ns()
            await sink.publish(Batch.of([Loss("broker", now, now, pid, count=before - place)]))
        self._places[key] = max(place, after)
        return before >= place
