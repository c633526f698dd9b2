"""The GPUs' busy time over the whole of a large recording, long before all its events have been read."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from streamprof.analysis.devices import Devices
from streamprof.formats.files import Files
from streamprof.model.batch import Batch, events_of, merged_as_they_come
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Summary, Trait, kinds_with

_KINDS: tuple[type[Event], ...] = (*kinds_with(Trait.GPU_WORK), Summary)
_COLUMNS = ("name", "start_ns", "end_ns", "gpu", "busy_ns", "compute_ns", "comm_ns", "overlap_ns")
_ROWS = 65_536
# A smaller recording is read in full about as soon.
_MIN_BYTES = 16 << 20
_SECONDS_PER_CALL = 3.0


class Whole(NamedTuple):
    devices: Devices
    extent: tuple[int, int]


class Preview:
    """Reads only the times of GPU work, which are a small part of a recording. One thread at a time may use it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._whole: Whole | None = None
        self._steps = self._read(paths)

    def advance(self) -> Whole | None:
        """Reads for a few seconds at most. Returns None until it has read all, and always for small or other files."""
        until = time.monotonic() + _SECONDS_PER_CALL
        for _ in self._steps:
            if time.monotonic() > until:
                break
        return self._whole

    def _read(self, paths: Sequence[str]) -> Iterator[None]:
        devices = Devices(whole_run=True)
        # The full read reports any damage.
        with suppress(OSError, RecordingError), closing(Files(paths)) as files:
            for batch in merged_as_they_come(_work_of(files), _ROWS):
                if batch.has(Trait.GPU_WORK) and len(work := batch.where(batch.timed)):
                    devices.add_work(work, work["start_ns"], work["end_ns"])
                for summary in events_of(Summary, [batch]):
                    devices.add_summary(summary)
                yield
            if spans := devices.spans().values():
                self._whole = Whole(devices, (min(start for start, _ in spans), max(end for _, end in spans)))


def _work_of(files: Files) -> Iterator[Batch[Event]]:
    """An event that is in several files comes several times, which does not change the time that it covers."""
    from streamprof.formats.recording_reader import RecordingReader

    readers = [reader for reader in files.readers if isinstance(reader, RecordingReader)]
    if len(readers) == len(files.readers) and sum(reader.size or 0 for reader in readers) >= _MIN_BYTES:
        for reader in readers:
            reader.kinds, reader.columns = _KINDS, _COLUMNS
            yield from reader
