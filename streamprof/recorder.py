"""The subscriber that writes a recording."""

import os

import anyio

from streamprof.hub.hub import Hub
from streamprof.model.events import Loss
from streamprof.model.filters import Filter

# Over two seconds of the busiest job, for a disk that stalls.
_BUFFER = 2_000_000
# Longer would make smaller files; this is the most that a killed recorder loses.
_INTERVAL = 0.25


class Recorder:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._mailbox = hub.subscribe(Filter(), _BUFFER, stage="recording")
        self._unwritten = 0

    @property
    def lost(self) -> int:
        return self._mailbox.lost + self._unwritten

    async def create(self, path: str | os.PathLike[str], overwrite: bool) -> None:
        def create() -> None:
            # pyarrow is slow to import, so that happens on first use and off the loop.
            from streamprof.formats.writer import RecordingWriter

            self._writer = RecordingWriter(path, overwrite=overwrite)

        try:
            await anyio.to_thread.run_sync(create)
        except BaseException:
            self._mailbox.close()
            raise

    async def run(self) -> None:
        """Writes until the stream ends. After a failed write it only counts, and the job goes on."""
        batches = []
        try:
            while batches := await self._hub.gather(self._mailbox, _INTERVAL):
                await anyio.to_thread.run_sync(self._writer.write, batches)
            await anyio.to_thread.run_sync(self._writer.close)
        except OSError as error:
            self._hub.notify(
                f"the recording {self._writer.path} has stopped: {error.strerror or error}. "
                "What was written before still opens."
            )
        finally:
            self._writer.abandon()
        while batches:
            self._unwritten += sum(len(batch) for batch in batches if batch.type is not Loss)
            batches = await self._hub.gather(self._mailbox, _INTERVAL)
