"""The hub: takes batches from a source and offers each to every subscriber."""

import logging
from typing import NamedTuple

import anyio

from streamprof.hub.mailbox import DEFAULT_CAPACITY, Mailbox, Overflow
from streamprof.hub.threads import in_thread
from streamprof.model.batch import Batch, events_of, merge_by_kind
from streamprof.model.events import Event, Loss, Process
from streamprof.model.filters import Filter

logger = logging.getLogger("streamprof")

_LOSSLESS_CAPACITY = 131_072
_WORTH_MERGING = 8192
_MAX_NOTICES = 100
_MAX_PROCESSES = 16_384


class Snapshot(NamedTuple):
    """A recording that a trigger saved."""

    path: str
    reason: str
    start_ns: int
    end_ns: int


class Hub:
    def __init__(self, *, lossless: bool) -> None:
        """A lossless hub makes its source wait for full subscribers. Otherwise they drop."""
        self.lossless = lossless
        self.lost = 0
        """Events dropped before they reached the hub."""
        self.origin_ns: int | None = None
        """The first time in the stream, which times shown to people are counted from."""
        self.snapshots: list[Snapshot] = []
        self.notices: list[str] = []
        self.processes: dict[tuple[str, int], Process] = {}
        self.ended = anyio.Event()
        self.error: Exception | None = None
        self._mailboxes: list[Mailbox] = []
        self._demand = anyio.Event()

    def subscribe(
        self,
        filter: Filter,
        capacity: int = DEFAULT_CAPACITY,
        overflow: Overflow = "drop_oldest",
        stage: str = "subscription",
    ) -> Mailbox:
        """A mailbox that gets what is published from now on, after the latest news of each process."""
        # A source that waits needs no slack.
        mailbox = Mailbox(
            filter,
            min(capacity, _LOSSLESS_CAPACITY) if self.lossless and stage != "subscription" else capacity,
            overflow,
            stage,
        )
        if self.processes and (known := filter.apply(Batch.of(list(self.processes.values())))) is not None:
            mailbox.put(known)
        if self.ended.is_set():
            mailbox.end(self.error)
        else:
            self._mailboxes = [*(other for other in self._mailboxes if not other.closed), mailbox]
        return mailbox

    def demand(self) -> None:
        """Someone wants events. A lossless source waits for this, so that it cannot finish unheard."""
        self._demand.set()

    async def publish(self, batch: Batch[Event]) -> None:
        if self.lossless:
            await self._demand.wait()
        mailboxes = self._mailboxes
        if self.origin_ns is None and (span := batch.span()):
            self.origin_ns = span[0]
        if batch.type is Loss:
            self.lost += batch.weight
        elif batch.type is Process:
            self._remember(batch)
        for mailbox in mailboxes:
            if mailbox.closed or (part := mailbox.filter.apply(batch)) is None:
                continue
            if self.lossless:
                await mailbox.put_waiting(part)
            else:
                mailbox.put(part)

    def notify(self, message: str) -> None:
        if message not in self.notices and len(self.notices) < _MAX_NOTICES:
            self.notices.append(message)
            logger.warning("%s", message)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended.is_set():
            self.error = error
            self.ended.set()
            for mailbox in self._mailboxes:
                mailbox.end(error)
            self._mailboxes = []

    async def accumulate(self, mailbox: Mailbox, seconds: float) -> bool:
        """For subscribers that work in bulk: waits for a batch, and then a while for more. False at the end."""
        self.demand()
        if not await mailbox.wait_for_any():
            return False
        with anyio.move_on_after(seconds):
            await mailbox.wait_until_filling()
        return True

    async def gather(self, mailbox: Mailbox, seconds: float) -> list[Batch[Event]]:
        """What `accumulate` waited for, with small batches merged off the loop. It is empty at the end."""
        if not await self.accumulate(mailbox, seconds):
            return []
        return await in_thread(merge_by_kind, mailbox.take_all(), _WORTH_MERGING)

    def _remember(self, batch: Batch[Event]) -> None:
        for process in events_of(Process, [batch]):
            self.processes[process.host, process.pid] = process
        while len(self.processes) > _MAX_PROCESSES:
            ended = (key for key, process in self.processes.items() if process.state != "running")
            del self.processes[next(ended, next(iter(self.processes)))]
