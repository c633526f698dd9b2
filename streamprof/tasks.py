"""The tasks that work behind a user's `async with` block."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

logger = logging.getLogger("streamprof")


class BackgroundTasks:
    """A task group that differs in two ways from anyio's.

    Its tasks outlive a cancellation of the block, so that they can finish with the events that are left, and an
    exception from the block comes out as itself, not in a group.
    """

    def __init__(self) -> None:
        self._group = anyio.create_task_group()
        self._tasks: list[tuple[anyio.CancelScope, anyio.Event]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Whatever has not been joined by the end of this block is cancelled."""
        failure = None
        async with self._group:
            try:
                yield
            except BaseException as error:
                failure = error
            for scope, _ in self._tasks:
                scope.cancel()
        if failure is not None:
            raise failure

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        scope, done = anyio.CancelScope(shield=True), anyio.Event()
        self._tasks.append((scope, done))

        async def run() -> None:
            try:
                with scope:
                    await work()
            except Exception:
                # A fault of ours must not cancel the user's block, which may be the job itself.
                logger.exception("a background task failed")
            finally:
                done.set()

        self._group.start_soon(run)

    async def join(self) -> None:
        for _, done in self._tasks:
            await done.wait()
