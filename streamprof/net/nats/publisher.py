"""Sends one node's summaries, and its chosen ranks' events, to a broker."""

import math
import secrets
import socket
from collections import Counter, deque
from collections.abc import Collection, Sequence
from contextlib import suppress

import anyio
import msgspec
import numpy as np

from streamprof.analysis.report import Report
from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import Consumer, Mailbox
from streamprof.hub.threads import in_thread
from streamprof.model import clock
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.columns import Array
from streamprof.model.errors import ConnectError, StreamprofError
from streamprof.model.events import Communicator, Event, Loss, Process, RankSummary, Summary
from streamprof.model.filters import Filter
from streamprof.model.notices import Code, Notice
from streamprof.model.source import Source
from streamprof.net.backoff import pauses
from streamprof.net.nats.broker import FAILURES, Broker
from streamprof.net.nats.delivery import Delivery
from streamprof.net.nats.identity import OwnIdentity
from streamprof.net.nats.protocol import NODE, PROTOCOL, ROOT, Heartbeat, check_name, short_id, token
from streamprof.net.nats.ranks import StateChanges, SummaryStream
from streamprof.net.wire import MOST_ROWS, fitted, to_arrow_message
from streamprof.subscribers.base import Subscriber
from streamprof.subscribers.hangs import HangFollower

_MAX_QUEUED_HEARTBEATS = 10_000
_NODE_HEARTBEAT_SECONDS = 1.0
# Notices are repeated for viewers that connect late to a broker without JetStream.
_REPEAT_NOTICES_SECONDS = 10.0
_TINY_LIMIT_BYTES = 8192
# More than the JSON of one communicator's state takes.
_STATE_BYTES = 2048
# How long a job that has ended waits for the broker.
_SHUTDOWN_TIMEOUT_SECONDS = 3.0


class _ChosenRanks(Filter):
    def __init__(self, hub: Hub, ranks: Collection[int] | None) -> None:
        super().__init__()
        self._hub, self._ranks = hub, ranks

    def mask(self, batch: Batch[Event]) -> Array:
        """Keeps losses and the chosen ranks' events. A process with no rank counts as rank 0."""
        if batch.type in (Process, Loss) or self._ranks is None:
            return np.full(len(batch), batch.type is not Process)
        others = [process.pid for process in self._hub.processes.values() if max(process.rank, 0) not in self._ranks]
        return ~np.isin(batch["pid"], others)


def _own_events(batch: Batch[Event]) -> int:
    """Returns how many events are lost with this batch. Those that a `Loss` stands for are already counted."""
    return 0 if batch.type is Loss else len(batch)


def _summaries_in(heartbeat: Heartbeat) -> int:
    return len(heartbeat.summaries) + len(heartbeat.ranks)


class Publisher(Subscriber):
    """Sends summaries and events to a NATS broker, in the background. `Profiler.publish` returns one."""

    _consumer = Consumer.NETWORK
    _capacity = 1_000_000
    _interval = 0.1

    def __init__(
        self, hub: Hub, source: Source, broker: str, job: str, ranks: Collection[int] | None, host: str | None
    ) -> None:
        self._broker = Broker(broker)
        self._host = host or socket.gethostname()
        self._job = check_name("a job's name", job)
        super().__init__(hub, "publishing to the broker", "broker", _ChosenRanks(hub, ranks))
        self._sender = secrets.token_hex(8)
        self._identity = OwnIdentity()
        self._delivery = Delivery(self._broker, f"{ROOT}.{job}.{token(self._host)}", hub.notify)
        self._windows = SummaryStream(hub, source)
        self._hangs = HangFollower(hub, source)
        self._published = Counter[str]()
        self._heartbeats: deque[tuple[str, Heartbeat]] = deque()
        self._unsent: deque[Batch[Event]] = deque()
        self._reported_ended: set[int] = set()
        self._summarised = False
        self._sending = anyio.CancelScope()
        self._dropped = self._window = 0

    @property
    def address(self) -> str:
        """The address that opens this node's run, without credentials."""
        return f"{self._broker.url}/{self._job}?run={self._identity.run or short_id(self._sender)}"

    @property
    def published(self) -> int:
        """The number of events that a viewer who was there from the start either receives or reports as lost."""
        return self._published.total()

    @property
    def lost(self) -> int:
        """The events, summaries included, that the broker refused or that could not be sent to it."""
        return super().lost + self._dropped + self._delivery.lost

    @property
    def unconfirmed(self) -> int:
        """The events that were in flight when a connection failed, or that JetStream did not confirm storing."""
        return self._delivery.unconfirmed

    @property
    def mailboxes(self) -> Sequence[Mailbox]:
        return [self._mailbox, *self._windows.mailboxes]

    async def _work(self) -> None:
        """Runs on a timer and not on arriving batches, since heartbeats must be sent even when there are no events."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._summarise)
                with self._sending:
                    await self._send_until_done()
            if self._sending.cancelled_caught:
                self._hub.notify(
                    Notice(
                        Code.BROKER_UNREACHABLE,
                        f"the broker at {self._broker.name} was away or slow at the end, "
                        "so viewers lack the last events",
                    )
                )
        finally:
            self._dropped += sum(map(_own_events, [*self._unsent, *self._mailbox.take_all()]))
            self._dropped += sum(_summaries_in(heartbeat) for _, heartbeat in self._heartbeats)
            self._mailbox.close()
            self._hangs.close()

    async def _summarise(self) -> None:
        with suppress(StreamprofError):  # Whoever owns the source reports its error.
            async for report in self._windows:
                self._queue_heartbeats(report, await self._windows.ranks_until(report.end_ns))
                # The broker may be away, and then nothing else does this.
                self._hangs.update()
        self._summarised = True
        self._sending.deadline = anyio.current_time() + _SHUTDOWN_TIMEOUT_SECONDS

    def _queue_heartbeats(self, report: Report | None, ranks: Sequence[RankSummary] = ()) -> None:
        self._window += 1
        devices = list(report.devices) if report else []
        for process in self._hub.processes.values():
            # A GPU's summary is sent with the first of the ranks that used it.
            uuids = {gpu.uuid for gpu in process.gpus}
            own = [one for one in devices if one.gpu in uuids and one.ranks[:1] in ([], [process.rank])]
            devices = [one for one in devices if one not in own]
            summaries = [
                Summary(
                    "",
                    d.start_ns,
                    d.start_ns + d.span_ns,
                    process.pid,
                    gpu=d.gpu,
                    busy_ns=d.busy_ns,
                    compute_ns=d.compute_ns,
                    comm_ns=d.comm_ns,
                    overlap_ns=d.overlap_ns,
                    paused_ns=d.paused_ns,
                )
                for d in own
            ]
            own_ranks = [one for one in ranks if one.pid == process.pid]
            if summaries or own_ranks or not report or process.pid not in self._reported_ended:
                described = msgspec.structs.replace(process, host=self._host)
                heartbeat = Heartbeat(0, self._sender, 0, described, summaries, window=self._window, ranks=own_ranks)
                self._heartbeats.append((str(process.pid), heartbeat))
            if process.state != "running":
                self._reported_ended.add(process.pid)
        while len(self._heartbeats) > _MAX_QUEUED_HEARTBEATS:
            self._dropped += _summaries_in(self._heartbeats.popleft()[1])

    async def _send_until_done(self) -> None:
        waits = pauses()
        while True:
            try:
                async with self._delivery.connected():
                    waits = pauses()
                    return await self._send()
            except ConnectError as error:
                self._hub.notify(
                    Notice(Code.BROKER_UNREACHABLE, f"{error}. The job goes on, and streamprof keeps trying.")
                )
            except FAILURES:
                pass
            await anyio.sleep(min(next(waits), _SHUTDOWN_TIMEOUT_SECONDS / 6 if self._summarised else math.inf))

    async def _send(self) -> None:
        announced: set[int] = set()
        known: list[Process] = []
        sent_notices: set[Notice] = set()
        states = StateChanges()
        next_heartbeat = next_repeat = 0.0
        while True:
            if last := self._summarised:
                # A final heartbeat follows each process's events, so that viewers can count any that are missing.
                self._queue_heartbeats(None)
            self._unsent += self._mailbox.take_all()
            # Viewers must know the node before its processes, and the processes before their events.
            processes = list(self._hub.processes.values())
            if processes != known or anyio.current_time() >= next_heartbeat:
                known, next_heartbeat = processes, anyio.current_time() + _NODE_HEARTBEAT_SECONDS
                await self._send_node_heartbeat()
            for process in [one for one in processes if one.pid not in announced]:
                announced.add(process.pid)
                described = msgspec.structs.replace(process, host=self._host)
                await self._send_heartbeat(str(process.pid), Heartbeat(0, self._sender, 0, described))
            await self._send_states(
                states.due(self._hangs.update().progress, math.inf if last else anyio.current_time())
            )
            await self._consume()
            while self._heartbeats:
                oldest = self._heartbeats[0]
                await self._send_heartbeat(*oldest)
                await self._delivery.flush()
                if self._heartbeats[0] is oldest:
                    self._heartbeats.popleft()
            if last or anyio.current_time() >= next_repeat:
                sent_notices, next_repeat = set(), anyio.current_time() + _REPEAT_NOTICES_SECONDS
            for notice in [one for one in self._notices() if one not in sent_notices]:
                sent_notices.add(notice)
                await self._send_node_heartbeat(notice=notice)
            if last:
                await self._send_node_heartbeat(ended=True)
                return await self._delivery.flush()
            await self._delivery.flush()
            await anyio.sleep(self._interval)

    async def _consume(self) -> None:
        """Sends the events in `_unsent`. `_send` has announced their processes since it took them."""
        self._unsent = deque(await in_thread(merge_by_kind, self._unsent))
        while self._unsent:
            await self._send_events(self._unsent.popleft())

    async def _send_states(self, states: list[Communicator]) -> None:
        """Sends the node's states together, since a viewer's cost depends mostly on the number of messages."""
        most = max(self._delivery.max_bytes // _STATE_BYTES, 1)
        for first in range(0, len(states), most):
            heartbeat = Heartbeat(0, self._sender, 0, communicators=states[first : first + most])
            await self._send_heartbeat(str(states[first].pid), heartbeat)

    def _notices(self) -> list[Notice]:
        if not (error := self._hub.error):
            return self._hub.notices
        return [
            *self._hub.notices,
            Notice(Code.SOURCE_FAILED, f"its source failed, so later events are missing: {error}"),
        ]

    async def _send_node_heartbeat(self, *, ended: bool = False, notice: Notice | None = None) -> None:
        identity = self._identity.now(self._hub.processes.values())
        heartbeat = Heartbeat(0, self._sender, 0, ended=ended, identity=identity)
        if notice:
            heartbeat.notice, heartbeat.notice_code = notice.text, notice.code
        await self._send_heartbeat(NODE, heartbeat)

    async def _send_heartbeat(self, owner: str, heartbeat: Heartbeat) -> None:
        heartbeat.sent_ns, heartbeat.published = clock.now_ns(), self._published[owner]
        message = msgspec.json.encode(heartbeat)
        await self._delivery.send(
            f"{owner}.summary", message, _summaries_in(heartbeat), {"protocol": PROTOCOL}, repeated=True
        )

    async def _send_events(self, batch: Batch[Event]) -> None:
        """Sends a batch. Its events are all numbered first, so that viewers can count those that a failure loses."""
        parts = []
        for pid in np.unique(batch["pid"]).tolist():
            owner, part = str(pid) if pid >= 0 else NODE, batch.where(batch["pid"] == pid)
            parts.append((owner, self._published[owner], part))
            self._published[owner] += part.weight
        unsent = _own_events(batch)
        try:
            for owner, before, part in parts:
                for message, rows in await anyio.to_thread.run_sync(self._encode, before, part):
                    unsent -= (events := min(rows, unsent))
                    await self._delivery.send(f"{owner}.events", message, events)
        finally:
            self._dropped += unsent
        await self._delivery.flush()

    def _encode(self, before: int, part: Batch[Event]) -> list[tuple[bytes, int]]:
        weights = np.cumsum(part["count"]) - part["count"] if part.type is Loss else np.arange(len(part))
        limit, rows = self._delivery.max_bytes, np.arange(len(part))

        def one(rows: Array) -> bytes:
            metadata = {"protocol": PROTOCOL, "sender": self._sender, "before": str(before + weights[rows[0]])}
            return to_arrow_message(part.select(rows), metadata)

        # If even the schema does not fit, no row will, and trying each row alone would delay the job's end.
        if limit < _TINY_LIMIT_BYTES and len(schema := to_arrow_message(part.select(rows[:0]), {})) > limit:
            return [(schema, len(part))]
        return list(fitted(rows, MOST_ROWS, limit, one))
