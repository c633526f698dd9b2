"""The hub: takes batches from a source and offers each to every subscriber."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import anyio

from streamprof.hub.mailbox import DEFAULT_CAPACITY, USER_STAGE, Consumer, Mailbox, Overflow
from streamprof.model.batch import Batch, events_of
from streamprof.model.errors import StreamprofError, SubscriberError
from streamprof.model.events import Event, Loss, Process
from streamprof.model.filters import Filter
from streamprof.model.notices import Code, Notice

logger = logging.getLogger("streamprof")

_MAX_NOTICES = 100
# How many seconds a backlog waits for a subscriber to take something. streamprof's own subscribers get longer, because
# they take many events at a time.
_USER_TIMEOUT, _INTERNAL_TIMEOUT = 0.25, 5.0
_MAX_PROCESSES = 16_384


class Snapshot(NamedTuple):
    """A recording that a trigger saved."""

    path: str
    reason: str
    start_ns: int
    end_ns: int


class Hub:
    """The hub of a live source. Publishing never waits, so a full mailbox drops events. Files use `FileHub`."""

    def __init__(self) -> None:
        self.lost = 0
        """Events dropped before they reached the hub."""
        self.origin_ns: int | None = None
        """The first timestamp in the stream. Displayed times are counted from it."""
        self.snapshots: list[Snapshot] = []
        self.notices: list[Notice] = []
        self.processes: dict[tuple[str, int], Process] = {}
        self.ended = anyio.Event()
        self.error: Exception | None = None
        """The source's error, if one ended the stream."""
        self.failures: list[SubscriberError] = []
        self.backlog_steps = 0
        """A counter that increases for as long as the source is working through a backlog."""
        self._mailboxes: list[Mailbox] = []

    @property
    def mailboxes(self) -> Sequence[Mailbox]:
        """The mailboxes that may still be given events."""
        return self._mailboxes

    def subscribe(
        self,
        filter: Filter,
        capacity: int = DEFAULT_CAPACITY,
        overflow: Overflow = "drop_oldest",
        stage: str = USER_STAGE,
        consumer: Consumer = Consumer.USER,
    ) -> Mailbox:
        """Returns a mailbox that gets the current state of each process, and then every later event."""
        mailbox = Mailbox(filter, capacity, overflow, stage, consumer)
        if self.processes and (known := filter.apply(Batch.of(list(self.processes.values())))) is not None:
            mailbox.put(known)
        if self.ended.is_set():
            mailbox.end(self.error)
        else:
            self._mailboxes = [*(other for other in self._mailboxes if not other.closed), mailbox]
        return mailbox

    async def publish(self, batch: Batch[Event]) -> None:
        self._observe(batch)
        for mailbox in self._mailboxes:
            if not mailbox.closed and (part := mailbox.filter.apply(batch)) is not None:
                mailbox.put(part)

    async def wait_for_room(self) -> None:
        self.backlog_steps += 1
        for mailbox in self._mailboxes:
            await mailbox.wait_for_room(_USER_TIMEOUT if mailbox.consumer is Consumer.USER else _INTERNAL_TIMEOUT)

    async def wait_for_end(self) -> None:
        """Waits until the whole stream has passed through the hub."""
        await self.ended.wait()

    def report_failure(self, name: str, cause: BaseException) -> SubscriberError:
        """Records that a subscriber has stopped, tells the user, and returns the error to raise to its readers."""
        if isinstance(cause, SubscriberError):
            return cause
        cancelled = isinstance(cause, anyio.get_cancelled_exc_class())
        reason = "it was cancelled" if cancelled else str(cause) if isinstance(cause, StreamprofError) else repr(cause)
        failure = SubscriberError(f"{name} stopped early, so its result is incomplete: {reason}")
        failure.__cause__ = cause
        if len(self.failures) < _MAX_NOTICES:
            self.failures.append(failure)
            # This notice is exempt from the limit on notices.
            self.notices.append(Notice(Code.SUBSCRIBER_FAILED, str(failure)))
            # Whoever cancels the block knows of it.
            if not cancelled:
                logger.warning("%s", failure, exc_info=None if isinstance(cause, StreamprofError) else cause)
        return failure

    def notify(self, notice: Notice) -> None:
        if notice not in self.notices and len(self.notices) < _MAX_NOTICES:
            self.notices.append(notice)
            logger.warning("%s", notice.text)

    def end(self, error: Exception | None = None) -> None:
        if not self.ended.is_set():
            self.error = error
            self.ended.set()
            for mailbox in self._mailboxes:
                mailbox.end(error)
            self._mailboxes = []

    def raise_own_error(self, mailbox: Mailbox) -> None:
        """Raises the error that ended this mailbox alone, if any. The source's own error is left in `error`."""
        if mailbox.error and mailbox.error is not self.error:
            raise mailbox.error

    def _observe(self, batch: Batch[Event]) -> None:
        """Updates what is known of the stream. Call it once for each batch."""
        if self.origin_ns is None and (span := batch.span()):
            self.origin_ns = span[0]
        if batch.type is Loss:
            self.lost += batch.weight
        elif batch.type is Process:
            self._update_processes(batch)

    def _update_processes(self, batch: Batch[Event]) -> None:
        for process in events_of(Process, [batch]):
            self.processes[process.host, process.pid] = process
        while len(self.processes) > _MAX_PROCESSES:
            ended = (key for key, process in self.processes.items() if process.state != "running")
            del self.processes[next(ended, next(iter(self.processes)))]
