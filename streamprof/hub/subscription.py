"""The async iterators that users hold."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, Self, TypeVar

from streamprof.model.batch import Batch
from streamprof.model.errors import ClosedError
from streamprof.model.events import Event

T_co = TypeVar("T_co", covariant=True)


class Inbox(Protocol):
    """What a subscription reads. `Mailbox` defines each member."""

    @property
    def lost(self) -> int: ...
    @property
    def closed(self) -> bool: ...
    async def receive(self) -> Batch[Event] | None: ...
    def drain(self) -> Iterable[Batch[Event]]: ...
    def close(self) -> None: ...


class Subscription(Generic[T_co]):
    """An async iterator over events or batches. `Profiler.events` and `Profiler.batches` return one.

    It buffers from the moment that it is made, or from the start of a file, and ends when its source does. Leaving its
    `async for`, closing it or dropping it frees the buffer.

    Raises:
        SubscriptionOverflow: While iterating, if it has `overflow="raise"` and fell behind.
        ClosedError: If a second `async for` is started on it.
        StreamprofError: The source's error, after the last event, if the source has failed.
    """

    def __init__(self, mailbox: Inbox, unpack: Callable[[Batch[Event]], Iterator[T_co]]) -> None:
        self._mailbox = mailbox
        self._unpack = unpack
        self._items: Iterator[T_co] = iter(())

    @property
    def lost(self) -> int:
        """How many matching events this subscription has dropped because it was full."""
        return self._mailbox.lost

    async def __anext__(self) -> T_co:
        while (item := next(self._items, None)) is None:
            if (batch := await self._mailbox.receive()) is None:
                raise StopAsyncIteration
            self._items = self._unpack(batch)
        return item

    def __aiter__(self) -> "_Loop[T_co]":
        if self._mailbox.closed:
            raise ClosedError("this subscription ended with its first loop. Make another to go on.")
        return _Loop(self)

    def drain(self) -> list[T_co]:
        """Returns the items that have arrived and have not been taken. After `flush()`, that is everything so far.

        For a file, it then returns the whole rest of the file, and blocks while it reads what the buffer did not hold.

        Raises:
            RecordingError: If the rest of a file cannot be read. `async for` still gives the events before the error.
            SubscriptionOverflow: If the file is a server's, and the buffer does not hold the rest of it.
        """
        items = list(self._items)
        try:
            for batch in self._mailbox.drain():
                items.extend(self._unpack(batch))
        except BaseException:
            self._items = iter(items)
            raise
        return items

    def close(self) -> None:
        """Unsubscribes, and drops the items that are waiting."""
        self._items = iter(())
        self._mailbox.close()

    async def aclose(self) -> None:
        """Does the same as `close`, for `contextlib.aclosing`."""
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._mailbox.close()


class _Loop(Generic[T_co]):
    """The iterator of one `async for`. Python drops it however the loop is left, and it then unsubscribes."""

    def __init__(self, subscription: Subscription[T_co]) -> None:
        self._subscription = subscription

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        if (item := next(self._subscription._items, None)) is not None:
            return item
        try:
            return await anext(self._subscription)
        except BaseException:
            # A traceback would keep this object alive.
            self._subscription.close()
            raise

    def __del__(self) -> None:
        self._subscription.close()
