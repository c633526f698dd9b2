"""The subscribers that write files."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

import anyio

from streamprof.hub.hub import Hub
from streamprof.model.errors import RecordingError
from streamprof.model.events import Loss
from streamprof.model.filters import Filter
from streamprof.model.source import Source

if TYPE_CHECKING:
    from streamprof.formats.export import Export

# Over two seconds of the busiest job, for a disk that stalls.
_BUFFER = 2_000_000
# Longer would make smaller files; this is the most that a killed recorder loses.
_INTERVAL = 0.25
# A recorder inside the program dies with it, and must by then have written all but the last tenth of a second.
_INTERVAL_INSIDE = 0.06


class Recorder:
    def __init__(self, hub: Hub, *, inside_program: bool) -> None:
        self._interval = _INTERVAL_INSIDE if inside_program else _INTERVAL
        self._hub = hub
        self._mailbox = hub.subscribe(Filter(), _BUFFER, stage="recording")
        self._unwritten = 0

    @property
    def lost(self) -> int:
        return self._mailbox.lost + self._unwritten

    async def create(self, path: str | os.PathLike[str], overwrite: bool, max_bytes: int | None) -> None:
        self.path = os.fspath(path)

        def create() -> None:
            # pyarrow is slow to import, so that happens on first use and off the loop.
            from streamprof.formats.recording_writer import create_recording

            self._writer = create_recording(self.path, overwrite=overwrite, max_bytes=max_bytes)

        try:
            await anyio.to_thread.run_sync(create)
        except BaseException:
            self._mailbox.close()
            raise

    async def run(self) -> None:
        """Writes until the stream ends. After a failed write it only counts, and the job goes on."""
        batches = []
        try:
            while batches := await self._hub.gather(self._mailbox, self._interval):
                await anyio.to_thread.run_sync(self._writer.write, batches)
            await anyio.to_thread.run_sync(self._writer.close)
        except OSError as error:
            self._hub.notify(
                f"the recording {self.path} has stopped: {error.strerror or error}. "
                "What was written before still opens."
            )
        finally:
            self._writer.abandon()
        while batches:
            self._unwritten += sum(len(batch) for batch in batches if batch.type is not Loss)
            batches = await self._hub.gather(self._mailbox, self._interval)


async def export(hub: Hub, source: Source, filter: Filter, path: str, overwrite: bool) -> list[str]:
    """Writes what passes the filter until the stream ends, and returns the paths. On any failure, there are none."""

    def create() -> "Export":
        from streamprof.formats.export import Export

        return Export(path, overwrite=overwrite, is_input=source.reads)

    mailbox = hub.subscribe(filter, _BUFFER, stage="export")
    try:
        with ExitStack() as cleanup:
            cleanup.callback(mailbox.close)
            files = await anyio.to_thread.run_sync(create)
            cleanup.callback(files.abandon)
            while batches := await hub.gather(mailbox, _INTERVAL):
                await anyio.to_thread.run_sync(files.write, batches)
            if hub.error:
                raise hub.error
            await anyio.to_thread.run_sync(files.close)
            return files.paths
    except OSError as error:
        raise RecordingError(f"cannot export to {path}: {error.strerror or error}") from error
