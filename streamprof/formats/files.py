"""Opens any files and folders that we read, as one stream in order of time."""

import heapq
import os
import re
import stat
from collections.abc import Iterator, Sequence

import numpy as np

from streamprof.formats.base import Reader
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Process
from streamprof.model.pids import DistinctPids

_EXTENSIONS = (".arrows", ".json", ".json.gz", ".parquet")


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", name)]


def _expand(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    names = [name for name in os.listdir(path) if name.lower().endswith(_EXTENSIONS) and not name.startswith(".")]
    if not names:
        raise RecordingError(f"{path} is a folder with no {', '.join(_EXTENSIONS)} files")
    return [os.path.join(path, name) for name in sorted(names, key=_in_natural_order)]


def _open(path: str, span: tuple[int, int] | None) -> Reader:
    """By the file's first bytes, whatever its name. pyarrow is slow to import, so it waits until it is needed."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise RecordingError(f"{path} is not a regular file. Save the data to one first.")
    with open(path, "rb") as file:
        start = file.read(4)
    if start == b"\xff\xff\xff\xff":
        from streamprof.formats.recording_reader import RecordingReader

        return RecordingReader(path, span)
    if start == b"PAR1":
        from streamprof.formats.parquet import ParquetReader

        return ParquetReader(path)
    if path.lower().endswith(".pftrace"):
        raise RecordingError(f"{path} is for Perfetto, and streamprof does not read it back. Open its source instead.")
    from streamprof.formats.kineto.reader import KinetoReader

    return KinetoReader(path, gzipped=start.startswith(b"\x1f\x8b"))


class Files:
    def __init__(self, paths: Sequence[str], span: tuple[int, int] | None = None) -> None:
        """With a span, whatever lies outside it may be skipped."""
        self.readers: list[Reader] = []
        self._pids = DistinctPids()
        try:
            # A file that is named twice, or again through its folder, counts once.
            for path in {os.path.realpath(file): file for named in paths for file in _expand(named)}.values():
                self.readers.append(_open(path, span))
            self._size = sum(os.path.getsize(reader.path) for reader in self.readers)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise RecordingError(f"cannot open {error.filename}: {error.strerror}") from error
            raise

    @property
    def progress(self) -> float:
        return min(sum(reader.bytes_read for reader in self.readers) / max(self._size, 1), 1)

    def close(self) -> None:
        for reader in self.readers:
            reader.close()

    def __iter__(self) -> Iterator[Batch[Event] | None]:
        if len(self.readers) == 1:
            yield from self.readers[0]
            return
        streams = [self._with_distinct_pids(reader) for reader in self.readers]
        heads: list[tuple[int, int, Batch[Event]]] = []

        def advance(number: int) -> Iterator[None]:
            for batch in streams[number]:
                if batch is not None:
                    heapq.heappush(heads, ((batch.span() or (0, 0))[0], number, batch))
                    return
                yield None

        for number in range(len(streams)):
            yield from advance(number)
        while heads:
            _, number, batch = heapq.heappop(heads)
            yield batch
            yield from advance(number)

    def _with_distinct_pids(self, reader: Reader) -> Iterator[Batch[Event] | None]:
        renumbered: dict[int, int] = {}
        for batch in reader:
            if batch is not None and batch.type is Process:
                for process in batch:
                    assert isinstance(process, Process)
                    if (
                        pid := self._pids.of(process.pid, (process.host or reader.path, process.start_ns))
                    ) != process.pid:
                        renumbered[process.pid] = pid
            if batch is not None and renumbered:
                pids = batch["pid"]
                batch = batch.replace(
                    pid=np.select([pids == old for old in renumbered], list(renumbered.values()), pids)
                )
            yield batch
