"""What readers and writers of files are. Their calls block, so the loop makes them in a thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

from streamprof.model.batch import Batch
from streamprof.model.events import Event


class Reader(ABC):
    def __init__(self, path: str) -> None:
        self.path = path
        self.bytes_read = 0
        self.warnings: list[str] = []
        """What the user should know once it has been read."""

    @abstractmethod
    def __iter__(self) -> Iterator[Batch[Event] | None]:
        """Batches, roughly in order of time. None is a pause in long work, at which it can be cancelled."""

    @abstractmethod
    def close(self) -> None: ...


class Writer(Protocol):
    def write(self, batches: Sequence[Batch[Event]]) -> None: ...

    def close(self) -> None:
        """Completes the file."""

    def abandon(self) -> None:
        """Lets go of a file that could not be completed. Harmless after `close`."""
