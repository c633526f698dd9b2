"""The subscriber that writes an export."""

from typing import TYPE_CHECKING

import anyio

from streamprof.analysis.steps.events import StepEvents
from streamprof.formats.registry import shows_steps
from streamprof.hub.hub import Hub
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Step
from streamprof.model.filters import Filter
from streamprof.model.launches import WithLaunches
from streamprof.model.notices import Code, Notice
from streamprof.model.source import Source
from streamprof.subscribers.base import Subscriber

if TYPE_CHECKING:
    from streamprof.formats.export import Export


class Exporter(Subscriber):
    """Writes the events that pass a filter. A span of time also gets the calls that launched its GPU work."""

    def __init__(self, hub: Hub, source: Source, filter: Filter, path: str, overwrite: bool) -> None:
        self._selection = WithLaunches(filter)
        wants_steps = filter.names_steps or (Step in filter.kinds and shows_steps(path))
        self._steps = StepEvents(live=source.mode != "file") if wants_steps else None
        super().__init__(hub, f"the export to {path}", "export", None if self._steps else self._selection.wider)
        self._source, self._path, self._overwrite = source, path, overwrite

    async def export(self) -> list[str]:
        """Writes until the stream ends, in the caller's task, and returns the paths.

        Raises `RecordingError` if they cannot be written, or the source's error. It then leaves no files.
        """
        try:
            self._files = await anyio.to_thread.run_sync(self._create)
            try:
                await self._work()
            finally:
                self._files.abandon()
        except OSError as error:
            raise RecordingError(f"cannot export to {self._path}: {error.strerror or error}") from error
        finally:
            self.close()
        return self._files.paths

    def _create(self) -> "Export":
        from streamprof.formats.export import Export

        return Export(self._path, overwrite=self._overwrite, is_input=self._source.reads)

    async def _consume(self) -> None:
        await anyio.to_thread.run_sync(self._write, await self._take())

    def _write(self, batches: list[Batch[Event]], *, ended: bool = False) -> None:
        if self._steps:
            batches = list(filter(None, map(self._selection.wider.apply, self._steps.among(batches, ended=ended))))
        if kept := self._selection.apply(batches):
            self._files.write(kept)

    async def _finish(self) -> None:
        if self._hub.error:
            raise self._hub.error
        await anyio.to_thread.run_sync(lambda: self._write([], ended=True))
        await anyio.to_thread.run_sync(self._files.close)
        if self._selection.incomplete:
            text = f"{self._path} lacks some launches from long before its span. Start the span earlier for those."
            self._hub.notify(Notice(Code.EXPORT_LACKS_LAUNCHES, text))
