"""Reads any number of files and folders as one stream, in time order."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

from streamprof.formats.base import LazyBatch, Reader, TraceReader
from streamprof.formats.discovery import FoundPath, discover
from streamprof.formats.merging.merge import merge
from streamprof.formats.recognition import open_reader
from streamprof.formats.registry import READ_EXTENSIONS
from streamprof.formats.segments import in_sequences
from streamprof.formats.spill import SpillError, SpillFile
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event
from streamprof.model.notices import Code, Notice

# Each open recording holds a descriptor and a stored batch. Recordings beyond this number are first copied to the spill
# file, one at a time.
_MAX_OPEN = 64
_MAX_LISTED = 5
_MAX_FAILURES = 10
_MAX_NOTICES = 40


class Files:
    """The batches of several files, merged, with duplicates removed.

    Raises `RecordingError` if a file that the user named cannot be read, or if no file can. An unreadable file that was
    found in a folder is skipped with a notice. Notices that are about no single file are added to the first reader's.
    """

    def __init__(
        self, paths: Sequence[str], span: tuple[int, int] | None = None, sizes: dict[str, int] | None = None
    ) -> None:
        """If a span of time is given, events outside it may be skipped, as `Reader` says.

        `sizes` has the size of each file, by absolute path, when it was first opened, and gains those that it lacks. A
        recording that has grown since is read only that far, and so gives the same batches again.
        """
        sizes = {} if sizes is None else sizes
        self.readers: list[Reader] = []
        self._failures: list[RecordingError] = []
        self._size = 0
        try:
            files, skipped = discover(paths)
        except OSError as error:
            raise _as_recording_error(error) from error
        for path in files:
            try:
                reader = open_reader(path, span)
                reader.size = sizes.setdefault(os.path.abspath(path), os.path.getsize(path))
                self._size += reader.size
                self.readers.append(reader)
            except (OSError, RecordingError) as error:
                self._skip(path, error)
        if not self.readers:
            raise self._failures[0] if self._failures else _empty_folder_error(paths[0], skipped)
        self._report_failures()
        if skipped:
            self._notify(
                Notice(
                    Code.FILE_SKIPPED,
                    f"skipped {_listed(skipped)}: of a folder, only {', '.join(READ_EXTENSIONS)} files are read",
                )
            )
        self._sequences = list(in_sequences(self.readers))
        self._spill = SpillFile()
        common = os.path.commonpath([os.path.dirname(os.path.abspath(reader.path)) for reader in self.readers])
        for reader in self.readers:
            if isinstance(reader, TraceReader):
                reader.title = os.path.relpath(reader.path, common)

    @property
    def progress(self) -> float:
        return min(sum(reader.bytes_read for reader in self.readers) / max(self._size, 1), 1)

    def close(self) -> None:
        for reader in self.readers:
            reader.close()
        self._spill.close()

    def __iter__(self) -> Iterator[Batch[Event] | None]:
        if len(self._sequences) == 1:
            yield from (lazy and lazy.load() for lazy in self._read(self._sequences[0]))
            self._limit_notices()
        else:
            yield from self._merged()
        if len(self._failures) == len(self.readers):
            raise self._failures[0]
        self._report_failures()

    def _merged(self) -> Iterator[Batch[Event] | None]:
        # The first of equal events is kept, so JSON traces are put before any export of them in another format.
        sequences = sorted(self._sequences, key=lambda readers: not isinstance(readers[0], TraceReader))
        streams = {
            readers[0].path: self._read(readers, spill_first=number < len(sequences) - _MAX_OPEN)
            for number, readers in enumerate(sequences)
        }
        duplicates = yield from merge(streams, self._spill)
        self._limit_notices()
        if duplicates.count:
            self._notify(
                Notice(
                    Code.DUPLICATES_SKIPPED,
                    f"{duplicates.count:,} duplicate events were skipped, so that each counts once: "
                    f"{_listed([path for path in duplicates.paths if path])} have events in common",
                )
            )

    def _read(self, readers: list[Reader], *, spill_first: bool = False) -> Iterator[LazyBatch | None]:
        """Yields each reader's batches in turn. With `spill_first`, all are written to the spill file beforehand."""
        spilled: list[LazyBatch] = []
        for reader in readers:
            begun = False
            try:
                if isinstance(reader, TraceReader):
                    yield from reader.spill_batches(self._spill)
                    continue
                for batch in filter(None, reader):
                    begun = True
                    start = (batch.span() or (0, 0))[0] if len(self._sequences) > 1 else 0  # Only merging uses it.
                    if spill_first:
                        spilled.append(LazyBatch(start, partial(self._spill.get, self._spill.put(batch))))
                    yield None if spill_first else LazyBatch(start, partial(_identity, batch))
            except (OSError, RecordingError) as error:
                if begun or isinstance(error, SpillError):
                    raise _as_recording_error(error) from error.__cause__
                self._skip(reader.path, error)
        yield from spilled

    def _skip(self, path: str, error: OSError | RecordingError) -> None:
        if not isinstance(path, FoundPath):
            raise _as_recording_error(error) from error.__cause__
        self._failures.append(_as_recording_error(error))

    def _notify(self, notice: Notice) -> None:
        self.readers[0].notices.append(notice)

    def _report_failures(self) -> None:
        failures, self._failures = self._failures, []
        for failure in failures[:_MAX_FAILURES]:
            self._notify(Notice(Code.FILE_SKIPPED, f"a file was skipped: {failure}"))
        if len(failures) > _MAX_FAILURES:
            self._notify(
                Notice(
                    Code.FILE_SKIPPED,
                    f"{len(failures) - _MAX_FAILURES:,} more files were skipped, since they cannot be read",
                )
            )

    def _limit_notices(self) -> None:
        remaining, hidden = _MAX_NOTICES, 0
        for reader in self.readers:
            hidden += len(reader.notices[remaining:])
            del reader.notices[remaining:]
            remaining -= len(reader.notices)
        if hidden:
            self._notify(
                Notice(
                    Code.MORE_NOTICES,
                    f"{hidden:,} more notes on single files are not shown. Open fewer files to see each.",
                )
            )


def _identity(batch: Batch[Event]) -> Batch[Event]:
    return batch


def _as_recording_error(error: OSError | RecordingError) -> RecordingError:
    return RecordingError(f"cannot open {error.filename}: {error.strerror}") if isinstance(error, OSError) else error


def _listed(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MAX_LISTED:,} more" if len(paths) > _MAX_LISTED else ""
    return ", ".join(paths[:_MAX_LISTED]) + more


def _empty_folder_error(folder: str, skipped: Sequence[str]) -> RecordingError:
    held = f". It has {_listed(skipped)}: open one to see whether it can be read." if skipped else ""
    return RecordingError(f"{folder} is a folder with no {', '.join(READ_EXTENSIONS)} files{held}")
