"""Sources that read files, either as fast as subscribers take the events or at their recorded speed."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import anyio
import numpy as np

from streamprof.formats.files import Files
from streamprof.model import clock
from streamprof.model.batch import Batch, merge_by_kind
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Loss, Process
from streamprof.model.notices import Notice
from streamprof.model.source import Mode, Sink, Source

_GROUP_EVENTS, _GROUP_SECONDS = 32_768, 0.02
_REPLAY_STEP_NS = 20_000_000
_MAX_REPLAY_EVENTS = 2_000_000
# The columns by which events refer to each other.
_ID_COLUMNS = ("correlation_id", "range_id", "parent_id")


class FileSource(Source):
    mode: Mode = "file"

    def __init__(self, paths: Sequence[str], original: "FileSource | None" = None) -> None:
        """If this source reads another's files again, `original` is that source, and its progress is updated."""
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        self.title = os.path.basename(os.path.normpath(paths[0])) + others
        self.paths = paths
        self.reopen = self._reopen
        self._original = original
        self._span: tuple[int, int] | None = original._span if original else None
        self._sizes: dict[str, int] = original._sizes if original else {}
        self._files: Files | None = None
        self._absolute_paths: dict[str, str] = {}
        self._by_identity: dict[tuple[int, int] | None, str] = {}
        self._progress = 0.0
        self._running = anyio.CancelScope()

    @property
    def progress(self) -> float | None:
        return self._progress

    def reads(self, path: str | os.PathLike[str]) -> bool:
        # An input may since have been deleted and its inode reused, or been replaced.
        own = self._by_identity.get(identity := _identity(path))
        return identity is not None and (
            _identity(own) == identity if own else os.path.abspath(path) in self._absolute_paths.values()
        )

    def narrow(self, span: tuple[int, int], surrounding_events: int = 0) -> None:
        """Lets it skip what a span of time does not need, as `Reader` says. Call it before anything is read.

        It still reads about `surrounding_events` on each side. This blocks.
        """
        readers = self._files.readers if self._files else []
        stored = [batch for reader in readers for batch in reader.stored_batches()] if surrounding_events else []
        self._span = _widened(span, stored, surrounding_events)
        for reader in readers:
            reader.span = self._span

    def read_blocking(self, notify: Callable[[Notice], None]) -> Iterator[Batch[Event]]:
        with closing(self._reopen()) as source:
            source._open()
            yield from filter(None, source._read())
            source._forward_notices(notify)

    async def start(self) -> None:
        await anyio.to_thread.run_sync(self._open)

    async def run(self, sink: Sink) -> None:
        with self._running:
            await self._play(sink)

    async def flush(self) -> None:
        """Returns at once, since a file has no work in flight."""

    async def stop(self, *, hurry: bool) -> None:
        self._running.cancel()

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _open(self) -> None:
        self._files = Files(self.paths, self._span, self._sizes)
        self._absolute_paths = {reader.path: os.path.abspath(reader.path) for reader in self._files.readers}
        self._by_identity = {_identity(path): os.path.abspath(path) for path in [*self.paths, *self._absolute_paths]}

    def _reopen(self) -> "FileSource":
        """Returns a source of the same files, even if their folder or the working directory has since changed."""
        # A `FoundPath` must keep its type, so that it is still skipped if it is unreadable.
        paths = [
            path if os.path.abspath(path) == full else type(path)(full) for path, full in self._absolute_paths.items()
        ]
        return FileSource(paths, self)

    def _read(self) -> Iterator[Batch[Event] | None]:
        assert self._files
        shown = self._original or self
        for batch in self._files:
            shown._progress = max(shown._progress, self._files.progress)
            yield batch
        shown._progress = 1.0

    def _forward_notices(self, notify: Callable[[Notice], None]) -> None:
        """Forwards the readers' notices, and those of the original source, which alone has searched the folders."""
        for source in (self._original, self):
            for reader in source._files.readers if source and source._files else []:
                for notice in reader.notices:
                    notify(notice)

    async def _play(self, sink: Sink) -> None:
        groups = _in_groups(self._read())
        while (group := await anyio.to_thread.run_sync(next, groups, None)) is not None:
            for batch in group:
                await sink.publish(batch)
        self._forward_notices(sink.notify)


class ReplaySource(FileSource):
    """Plays a recording in a loop. Its times are moved to the present, and each pass has new ids."""

    mode = "replay"

    def _open(self) -> None:
        super()._open()
        batches: list[Batch[Event]] = []
        events = 0
        for batch in filter(None, self._read()):
            batches.append(batch)
            if (events := events + len(batch)) > _MAX_REPLAY_EVENTS:
                raise RecordingError(
                    f"{self.title} has over {_MAX_REPLAY_EVENTS:,} events, too many to replay from memory. "
                    "Open it without replay."
                )
        merged = merge_by_kind(batches)
        self._processes = [batch for batch in merged if batch.type is Process]
        self._batches = [batch.select(batch.timed) for batch in merged if batch.type is not Process]
        self._untimed_losses = [batch.select(~batch.timed) for batch in merged if batch.type is Loss]
        spans = [span for batch in self._batches if (span := batch.span())]
        if not spans:
            raise RecordingError(f"{self.title} has no timed events to replay")
        self._start_ns = min(start for start, _ in spans)
        self._end_ns = max(end for _, end in spans)
        ids = np.concatenate([batch[name] for batch in self._batches for name in _ID_COLUMNS if name in batch.columns])
        self._id_stride = int(np.ptp(ids[ids >= 0])) + 1 if (ids >= 0).any() else 0

    async def _play(self, sink: Sink) -> None:
        self._forward_notices(sink.notify)
        for loop in itertools.count():
            shift = clock.now_ns() - self._start_ns
            began = anyio.current_time()
            if loop == 0:
                for batch in self._processes:
                    await sink.publish(batch.shifted(shift))
            for losses in filter(None, self._untimed_losses):
                await sink.publish(losses)
            for step in range(self._start_ns, self._end_ns + 1, _REPLAY_STEP_NS):
                await anyio.sleep_until(began + (step + _REPLAY_STEP_NS - self._start_ns) / 1e9)
                for due in self._ending_in(step):
                    await sink.publish(_with_id_offset(due.shifted(shift), loop * self._id_stride))

    def _ending_in(self, step: int) -> Iterator[Batch[Event]]:
        for batch in self._batches:
            rows = np.flatnonzero((batch["end_ns"] >= step) & (batch["end_ns"] < step + _REPLAY_STEP_NS))
            if len(rows):
                yield batch.select(rows)


def _widened(span: tuple[int, int], stored: list[tuple[int, int, int]], events: int) -> tuple[int, int]:
    """Returns a span that also touches enough of the stored batches on each side to have so many events there."""

    def reach(distances_and_sizes: list[tuple[int, int]]) -> int:
        distances, sizes = np.array([(0, 0), *sorted(distances_and_sizes)]).T
        return int(distances[np.cumsum(sizes) - sizes < events].max(initial=0))

    since, until = span
    before = reach([(since - end, size) for _, end, size in stored if end < since])
    return since - before, until + reach([(start - until, size) for start, _, size in stored if start > until])


def _in_groups(batches: Iterator[Batch[Event] | None]) -> Iterator[list[Batch[Event]]]:
    """Groups batches, since handing a small one from its thread to the loop costs more than reading it."""
    group: list[Batch[Event]] = []
    events, due = 0, 0.0
    try:
        for batch in batches:
            if batch is not None:
                group.append(batch)
                events += len(batch)
            if events >= _GROUP_EVENTS or time.monotonic() >= due:
                yield group
                group, events, due = [], 0, time.monotonic() + _GROUP_SECONDS
    except Exception:
        yield group
        raise
    yield group


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Returns a file's device and inode, or None if it does not exist."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _with_id_offset(batch: Batch[Event], offset: int) -> Batch[Event]:
    """Adds an offset to the batch's ids. A negative id means none, and is left as it is."""
    columns = {name: batch[name] for name in _ID_COLUMNS if name in batch.columns}
    return batch.replace(**{name: ids + offset * (ids >= 0) for name, ids in columns.items()})
