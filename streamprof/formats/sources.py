"""Files as sources: read as fast as subscribers take them, or replayed at their own pace."""

import os
import time
from collections.abc import Iterator, Sequence

import anyio
import numpy as np

from streamprof.formats.files import Files
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Process
from streamprof.model.source import Mode, Sink, Source

_REPLAY_STEP_NS = 20_000_000
_MAX_REPLAY_EVENTS = 2_000_000


class FileSource(Source):
    mode: Mode = "file"

    def __init__(self, paths: Sequence[str]) -> None:
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        self.title = os.path.basename(os.path.normpath(paths[0])) + others
        self.paths = paths
        self._files: Files | None = None
        self._running = anyio.CancelScope()
        self._done = anyio.Event()

    @property
    def progress(self) -> float | None:
        return self._files.progress if self._files else 0

    def reads(self, path: str | os.PathLike[str]) -> bool:
        inputs = [*self.paths, *(reader.path for reader in (self._files.readers if self._files else []))]
        return os.path.exists(path) and any(os.path.exists(own) and os.path.samefile(path, own) for own in inputs)

    async def start(self) -> None:
        await anyio.to_thread.run_sync(self._open)

    async def run(self, sink: Sink) -> None:
        try:
            with self._running:
                await self._play(sink)
        finally:
            self._done.set()

    async def flush(self) -> None:
        await self._done.wait()

    async def stop(self, *, hurry: bool) -> None:
        self._running.cancel()

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _open(self) -> None:
        self._files = Files(self.paths)

    async def _play(self, sink: Sink) -> None:
        assert self._files
        batches = iter(self._files)
        while (batch := await anyio.to_thread.run_sync(next, batches, self)) is not self:
            if isinstance(batch, Batch):
                await sink.publish(batch)
        for warning in (warning for reader in self._files.readers for warning in reader.warnings):
            sink.notify(warning)


class ReplaySource(FileSource):
    """Plays a recording round and round, with its times moved to the present."""

    mode = "replay"

    async def flush(self) -> None:
        """Nothing is ever in flight."""

    def _open(self) -> None:
        super()._open()
        assert self._files
        batches: list[Batch[Event]] = []
        events = 0
        for batch in filter(None, self._files):
            batches.append(batch)
            if (events := events + len(batch)) > _MAX_REPLAY_EVENTS:
                raise RecordingError(
                    f"{self.title} has over {_MAX_REPLAY_EVENTS:,} events, too many to replay from memory. "
                    "Open it without replay."
                )
        merged = merge_by_kind(batches)
        self._processes = [batch for batch in merged if batch.type is Process]
        self._batches = [batch.select(batch.timed) for batch in merged if batch.type is not Process]
        spans = [span for batch in self._batches if (span := batch.span())]
        if not spans:
            raise RecordingError(f"{self.title} has no timed events to replay")
        self._start_ns = min(start for start, _ in spans)
        self._end_ns = max(end for _, end in spans)

    async def _play(self, sink: Sink) -> None:
        for batch in self._processes:
            await sink.publish(batch)
        while True:
            shift = time.time_ns() - self._start_ns
            began = anyio.current_time()
            for step in range(self._start_ns, self._end_ns + 1, _REPLAY_STEP_NS):
                await anyio.sleep_until(began + (step + _REPLAY_STEP_NS - self._start_ns) / 1e9)
                for due in self._ending_in(step):
                    await sink.publish(due.shifted(shift))

    def _ending_in(self, step: int) -> Iterator[Batch[Event]]:
        for batch in self._batches:
            rows = np.flatnonzero((batch["end_ns"] >= step) & (batch["end_ns"] < step + _REPLAY_STEP_NS))
            if len(rows):
                yield batch.select(rows)
