"""The hub of a file, which reads it as often as its subscribers need."""

import asyncio
from array import array
from collections.abc import Iterator, Sequence

from streamprof.hub.file_mailbox import FileMailbox
from streamprof.hub.hub import Hub
from streamprof.hub.mailbox import DEFAULT_CAPACITY, USER_STAGE, Consumer, Mailbox, Overflow, Signal
from streamprof.hub.reading import Reading
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Loss
from streamprof.model.filters import Filter
from streamprof.model.notices import Notice
from streamprof.model.source import Source

# A file waits for its subscribers, so streamprof's own need only enough for it to be read while they work.
_BULK_CAPACITY = 262_144


class FileHub(Hub):
    """Gives every mailbox the whole file, whenever it was made.

    Nothing is read until a subscriber waits. Mailboxes at the same position share a `Reading`, and one that no reading
    can serve gets a new one. Each batch updates `lost`, `processes` and `origin_ns` only when it is first read, and
    `ended` is set when the end is first reached.
    """

    def __init__(self, source: Source) -> None:
        """Takes a source that has been started."""
        super().__init__()
        self.changed = Signal()
        self.closed = False
        self._source = source
        self._source_used = False
        self._readings: list[Reading] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._open: list[FileMailbox] = []
        self._checksums = array("q")
        """A checksum of each batch that has been read. A later reading uses them to detect that the file changed."""

    @property
    def mailboxes(self) -> Sequence[FileMailbox]:
        return [mailbox for mailbox in self._open if not mailbox.ended]

    def subscribe(
        self,
        filter: Filter,
        capacity: int = DEFAULT_CAPACITY,
        overflow: Overflow = "drop_oldest",
        stage: str = USER_STAGE,
        consumer: Consumer = Consumer.USER,
    ) -> Mailbox:
        """Returns a mailbox that gets the file from its start. After `close`, the mailbox gets nothing."""
        if consumer is not Consumer.USER:
            capacity = min(capacity, _BULK_CAPACITY)
        mailbox = self._add(filter, capacity, overflow, stage, consumer)
        if self.closed:
            mailbox.end(self.error)
        return mailbox

    async def wait_for_end(self) -> None:
        """Reads the file to its end, unless that has been done. Raises if it cannot be read again that far."""
        # `drain()` cannot read from a server, so it gets only what the mailboxes have been given by then.
        for mailbox in self.mailboxes if self._source.remote else ():
            if not (mailbox.ended or mailbox.full):
                await self._read_to_end(mailbox.position)
        if not self.ended.is_set():
            await self._read_to_end(len(self._checksums))

    async def _read_to_end(self, position: int) -> None:
        """Reads from a position to the end, which fills the mailboxes that are at that position or pass it."""
        mailbox = self._add(Filter(Loss), DEFAULT_CAPACITY, "drop_oldest", "flush", Consumer.BACKGROUND)
        mailbox.position = position
        try:
            while await mailbox.wait_for_any():
                mailbox.take_all()
            self.raise_own_error(mailbox)
        finally:
            mailbox.close()

    async def close(self) -> None:
        """Closes the file. A subscriber that goes on reading afterwards opens it again."""
        self.closed = self._source_used = True
        for reading in list(self._readings):
            reading.stop()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def wake(self) -> None:
        self.changed.wake()

    def supply(self, mailbox: FileMailbox) -> None:
        if not self.supply_from_memory(mailbox):
            if not self._source_used:
                self._source_used, reading = True, Reading(self, self._source, started=True)
            elif self._source.reopen:
                reading = Reading(self, self._source.reopen(), started=False)
            else:
                mailbox.end(RecordingError(f"{self._source.title} cannot be read twice. Open it again."))
                return
            reading.members.append(mailbox)
            self._readings.append(reading)
            self._tasks.add(reading.task)
            reading.task.add_done_callback(self._tasks.discard)

    def supply_blocking(self, mailbox: FileMailbox) -> Iterator[None]:
        """Reads the rest of the file into a mailbox, without the loop, and yields whenever the mailbox is full.

        It does so only if the end has been reached before, or if the block has ended and the mailbox was never read.
        """
        if not (self.ended.is_set() or (self.closed and not mailbox.started)):
            return
        while self.supply_from_memory(mailbox) and mailbox.full:
            yield
        if mailbox.ended:
            return
        for reading in self._readings:
            reading.members = [member for member in reading.members if member is not mailbox]
        position, error = 0, None
        try:
            for batch in self._source.read_blocking(self.notify_once):
                if not self.register_batch(position, batch):
                    break
                if position == mailbox.position:
                    mailbox.offer(batch)
                    while mailbox.full:
                        yield
                        mailbox.refill()
                position += 1
        except RecordingError as failure:
            error = failure
        mailbox.end(self.register_end(position, error))

    def unserved(self) -> list[FileMailbox]:
        """Returns the mailboxes that belong to no reading."""
        return [box for box in self.mailboxes if not any(box in reading.members for reading in self._readings)]

    def remove_reading(self, reading: Reading) -> None:
        self._readings = [other for other in self._readings if other is not reading]

    def register_batch(self, position: int, batch: Batch[Event]) -> bool:
        """Records the batch at a position. Returns False if the file has grown and the batch is past its old end.

        Raises `RecordingError` if it is not the batch that was there before.
        """
        checksum = hash((batch.kind, len(batch), int(batch["start_ns"].sum()), int(batch["end_ns"].sum())))
        if position < len(self._checksums):
            if checksum != self._checksums[position]:
                raise self._changed_error()
        elif self.ended.is_set():
            return False
        else:
            self._checksums.append(checksum)
            self._observe(batch)
        return True

    def register_end(self, position: int, error: Exception | None) -> Exception | None:
        """Records that a reading ended at a position, and returns the error for its members, if there is one."""
        if position < len(self._checksums):
            return error or self._changed_error()
        self.end(error)
        return self.error

    def _add(self, filter: Filter, capacity: int, overflow: Overflow, stage: str, consumer: Consumer) -> FileMailbox:
        mailbox = FileMailbox(self, filter, capacity, overflow, stage, consumer)
        self._open = [*self.mailboxes, mailbox]
        return mailbox

    def supply_from_memory(self, mailbox: FileMailbox) -> bool:
        self.wake()
        mailbox.refill()
        if not (mailbox.ended or mailbox.full) and self.ended.is_set() and mailbox.position == len(self._checksums):
            mailbox.end(self.error)
        if mailbox.ended or mailbox.full:
            return True
        own = [reading for reading in self._readings if mailbox in reading.members]
        if not own and (own := [reading for reading in self._readings if reading.can_supply(mailbox)][:1]):
            own[0].members.append(mailbox)
        for reading in own:
            reading.supply(mailbox)
        return bool(own)

    def notify_once(self, notice: Notice) -> None:
        """Passes on a reading's notice, unless an earlier reading has reached the end and given its own."""
        if not self.ended.is_set():
            self.notify(notice)

    def _changed_error(self) -> RecordingError:
        return RecordingError(f"{self._source.title} has changed since it was first read. Open it again.")
