"""The subscriber that writes a recording."""

import os
from collections.abc import Callable

import anyio

from streamprof.hub.hub import Hub
from streamprof.hub.threads import in_thread
from streamprof.model.errors import RecordingError
from streamprof.subscribers.base import Subscriber

# A longer interval would make smaller files, but this is the most that a killed recorder loses.
_INTERVAL = 0.25
# A recorder inside the program dies with it, and must by then have written all but the last tenth of a second.
_INTERVAL_INSIDE = 0.06
_START_POLL_SECONDS = 0.01


class Recorder(Subscriber):
    """Writes every event to a recording. Call `create` before `run`."""

    def __init__(
        self, hub: Hub, path: str | os.PathLike[str], *, inside_program: bool, has_started: Callable[[], bool]
    ) -> None:
        """If the stream ends before `has_started` is true, the path is left as it was before `create`."""
        self.path = os.fspath(path)
        super().__init__(hub, f"the recording {self.path}", "recording")
        self._has_started = has_started
        self._interval = _INTERVAL_INSIDE if inside_program else _INTERVAL

    async def create(self, overwrite: bool, max_bytes: int | None) -> None:
        """Claims the path. Raises `RecordingError` if it cannot be written."""

        def create() -> None:
            # pyarrow is slow to import, so that happens on first use and off the loop.
            from streamprof.formats.recording_writer import create_recording

            self._writer = create_recording(self.path, overwrite=overwrite, max_bytes=max_bytes, journal=True)

        try:
            await anyio.to_thread.run_sync(create)
        except BaseException:
            self.close()
            raise

    async def _work(self) -> None:
        while not (self._has_started() or self._hub.ended.is_set()):
            await anyio.sleep(_START_POLL_SECONDS)
        try:
            await (super()._work() if self._has_started() else in_thread(self._writer.undo))
        except OSError as error:
            raise RecordingError(
                f"writing has stopped: {error.strerror or error}. What was written before still opens."
            ) from error

    async def _begin(self) -> None:
        await in_thread(self._writer.begin)

    async def _consume(self) -> None:
        if batches := await self._take():
            await anyio.to_thread.run_sync(self._writer.write, batches)

    async def _finish(self) -> None:
        await anyio.to_thread.run_sync(self._writer.close)

    def _release(self) -> None:
        self._writer.abandon()
