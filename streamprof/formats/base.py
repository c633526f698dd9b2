"""The interfaces of readers and writers. Their methods block, so the event loop calls them in a thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from streamprof.formats.spill import SpillFile
from streamprof.model.batch import Batch
from streamprof.model.events import Event
from streamprof.model.notices import Notice


class LazyBatch(NamedTuple):
    """A batch that may still be in the spill file. Its start time is known without loading it."""

    start_ns: int
    load: Callable[[], Batch[Event]]


class Reader(ABC):
    """Reads one file. It keeps the file open only while it is iterated, so a folder may have any number of files."""

    def __init__(self, path: str, span: tuple[int, int] | None = None) -> None:
        """If a span of time is given, the reader may skip events outside it, except these:

        - every `Process`, `Pause` and `Loss`
        - the calls that launched the span's GPU work
        - the file's last GPU work before the span, and its first after it
        """
        self.path = path
        self.span = span
        self.size: int | None = None
        """If it is set, a file that has grown is read only up to this many bytes."""
        self.bytes_read = 0
        self.notices: list[Notice] = []
        """Notices for the user. The list is complete once the file has been read."""
        self._cleanup = ExitStack()

    @abstractmethod
    def __iter__(self) -> Iterator[Batch[Event] | None]:
        """Yields batches, roughly in time order. It yields None during long work, so that the caller can cancel."""

    def stored_batches(self) -> list[tuple[int, int, int]]:
        """Returns the start, end and size of each batch that the reader can skip."""
        return []

    def notify(self, notice: Notice) -> None:
        """Adds a notice, unless it has been added before."""
        if notice not in self.notices:
            self.notices.append(notice)

    def close(self) -> None:
        """Closes the file, if an iteration has left it open."""
        self._cleanup.close()


class TraceReader(Reader):
    """A reader of a file whose events are in no order, so that it must be read whole before its first batch."""

    title: str
    """The name to give the trace's processes, and its GPUs if it has no rank."""

    @abstractmethod
    def spill_batches(self, spill: SpillFile) -> Iterator[LazyBatch | None]:
        """Reads the whole trace into a spill file and closes it, then yields its batches as `__iter__` does."""


class Writer(Protocol):
    """Writes one file, and closes it."""

    def write(self, batches: Sequence[Batch[Event]]) -> None: ...

    def close(self) -> None:
        """Completes the file."""

    def abandon(self) -> None:
        """Closes a file that could not be completed. It does nothing after `close`."""
