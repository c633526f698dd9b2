"""The base of the subscribers that build up a result in a thread, which can be asked for at any time."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import anyio

from streamprof.hub.hub import Hub
from streamprof.hub.threads import in_thread
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.events import Event
from streamprof.model.filters import Filter
from streamprof.subscribers.base import Subscriber

T = TypeVar("T")

_MIN_MERGED_ROWS = 65_536
_BEHIND_ROWS = 400_000


class Accumulator(Subscriber):
    """Any number of tasks may ask for the result, and a cancellation of one of them loses no events."""

    role = "service"
    _interval = 0.1
    _max_merged_rows = 262_144
    """Large batches raise the peak memory by their temporary arrays. But among busy threads, each numpy call waits for
    the GIL, so a backlog is only worked off in larger batches."""

    def __init__(self, hub: Hub, title: str, stage: str, filter: Filter | None = None) -> None:
        super().__init__(hub, title, stage, filter)
        self.is_behind = False
        """Whether it is working off a large backlog."""
        self._taken: deque[Batch[Event]] = deque()
        self._error: BaseException | None = None
        """The error that left the result incomplete. Unlike `failure`, it may be set from the thread."""
        self._task_lock = anyio.Lock()
        # asyncio's own cancellation, as by `wait_for`, frees the lock above while the thread is still at work.
        self._thread_lock = threading.Lock()

    @abstractmethod
    def _add(self, batches: list[Batch[Event]]) -> None:
        """Adds all that has arrived to the result. It is called in a thread."""

    def _merged(self, batches: list[Batch[Event]]) -> list[Batch[Event]]:
        return merge_by_kind(batches, min(max(sum(map(len, batches)) // 2, _MIN_MERGED_ROWS), self._max_merged_rows))

    async def _catch_up(self, then: Callable[[], T], *, take: bool = True) -> T:
        """Adds all that has arrived, then calls `then` in the same thread. Raises `SubscriberError` after a failure."""

        def work() -> T:
            with self._thread_lock:
                if self._error:
                    raise self._error
                try:
                    self._add(self._merged([self._taken.popleft() for _ in range(len(self._taken))]))
                except Exception as error:
                    self._error = error
                    raise
                return then()

        async with self._task_lock:
            if self.failure:
                raise self.failure
            if take:
                self._taken += (arrived := self._mailbox.take_all())
                self.is_behind = sum(map(len, arrived)) > _BEHIND_ROWS
            try:
                return await in_thread(work)
            except Exception:
                if self._error:
                    raise self._fail(self._error) from self._error
                raise
            finally:
                self.is_behind &= not self._mailbox.empty
