"""Turns the messages of one run's nodes into batches, and counts the events that are missing between them."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace
from nats.aio.msg import Msg

from streamprof.model import clock
from streamprof.model.batch import Batch
from streamprof.model.events import Event, Loss, Process
from streamprof.model.notices import Code, Notice
from streamprof.model.pids import DistinctPids
from streamprof.model.source import Sink
from streamprof.net.nats.listener import read_heartbeat
from streamprof.net.nats.protocol import NODE, Heartbeat
from streamprof.net.wire import from_arrow_message

_OFFSET_STEP_NS = 1_000_000
# A profiler keeps only so many notices, and the viewer's own must fit too.
_MAX_NOTICES = 50


class Message(NamedTuple):
    """A decoded message, which has either a heartbeat or batches."""

    sender: str
    host: str
    pid: int
    before: int
    """How many events came before it from the same process."""
    heartbeat: Heartbeat | None
    batches: list[Batch[Event]]
    arrived_ns: int
    nbytes: int

    @staticmethod
    def read(message: Msg, arrived_ns: int, notify: Callable[[Notice], None]) -> "Message":
        """Raises one of `UNREADABLE` if it is damaged."""
        _, _, host, owner, sort = message.subject.split(".")
        pid, size = -1 if owner == NODE else int(owner), len(message.data)
        if sort != "events":
            heartbeat = read_heartbeat(message)
            return Message(heartbeat.sender, host, pid, heartbeat.published, heartbeat, [], arrived_ns, size)
        batches, metadata = from_arrow_message(message.data, notify)
        size += sum(batch.nbytes for batch in batches)
        return Message(metadata["sender"], host, pid, int(metadata["before"]), None, batches, arrived_ns, size)


class Receiver:
    def __init__(self, sink: Sink, *, with_events: bool) -> None:
        self.ended: set[str] = set()
        """The nodes whose last message has been received."""
        self.sink, self._with_events = sink, with_events
        self._pids = DistinctPids()
        self._positions: dict[tuple[str, int], int] = {}
        # For each host, recent values of a message's send time on its clock minus its time of arrival. The largest had
        # the least delay, so it is the best estimate of the clock offset.
        self._offsets: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=100))
        self._last_window: dict[int, int] = {}
        self._processes: dict[int, Process] = {}
        self._notices: set[Notice] = set()
        self._gathered: defaultdict[type[Event], list[Event]] = defaultdict(list)

    async def take(self, message: Message, *, received_from_start: bool) -> None:
        """Publishes a message's events, after a `Loss` for any that are missing before it.

        Events from before the viewer connected do not count as lost, just as for a subscriber that joins late.
        """
        pid, key = self._pids.of(message.pid, message.sender), (message.sender, message.pid)
        position = self._positions.setdefault(key, 0 if received_from_start else message.before)
        if self._with_events and message.before > position:
            now = clock.now_ns()
            await self.sink.publish(Batch.of([Loss("broker", now, now, pid, count=message.before - position)]))
        self._positions[key] = max(position, message.before + sum(batch.weight for batch in message.batches))
        if message.heartbeat:
            self._take_heartbeat(message, message.heartbeat, pid)
        elif message.before >= position:
            await self.publish_gathered()
            for batch in message.batches:
                await self.sink.publish(batch.replace(pid=pid))

    async def publish_gathered(self) -> None:
        """Publishes the gathered processes and summaries. A batch of one would cost as much as a batch of 1,000."""
        gathered, self._gathered = self._gathered, defaultdict(list)
        for kind in sorted(gathered, key=lambda kind: kind is not Process):
            await self.sink.publish(Batch.of(gathered[kind]))

    def _take_notice(self, host: str, notice: Notice) -> None:
        """Forwards a notice once, with the name of the first host that sent it, since many nodes may send the same."""
        if notice in self._notices:
            return
        if len(self._notices) < _MAX_NOTICES:
            self._notices.add(notice)
            self.sink.notify(notice.sent_by(host))
        else:
            self.sink.notify(
                Notice(
                    Code.MORE_NOTICES,
                    "the nodes have more notices than are shown here. Add ?host=NAME to see one node's.",
                )
            )

    def _take_heartbeat(self, message: Message, heartbeat: Heartbeat, pid: int) -> None:
        offsets = self._offsets[message.host]
        offsets.append(heartbeat.sent_ns - message.arrived_ns)
        if heartbeat.ended:
            self.ended.add(heartbeat.sender)
        if heartbeat.notice:
            self._take_notice(message.host, Notice(heartbeat.notice_code or Code.UNCODED, heartbeat.notice))
        if heartbeat.process:
            offset = max(offsets) or 1
            known = self._processes.get(pid)
            if known and abs(known.clock_offset_ns - offset) < _OFFSET_STEP_NS:
                offset = known.clock_offset_ns
            if (process := replace(heartbeat.process, pid=pid, clock_offset_ns=offset)) != known:
                self._processes[pid] = process
                self._gathered[Process].append(process)
        if not heartbeat.window or heartbeat.window > self._last_window.get(pid, 0):
            for summary in (*heartbeat.summaries, *heartbeat.ranks):
                self._gathered[type(summary)].append(replace(summary, pid=pid))
        for state in heartbeat.communicators:
            self._gathered[type(state)].append(replace(state, pid=self._pids.of(state.pid, message.sender)))
        self._last_window[pid] = max(heartbeat.window, self._last_window.get(pid, 0))
