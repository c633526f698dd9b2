"""Writes exports so that they appear whole or not at all."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np

from streamprof.formats.appending import create_for_appending
from streamprof.formats.base import Writer
from streamprof.formats.destination import already_exists
from streamprof.formats.locking import PathLock
from streamprof.formats.registry import WRITE_EXTENSIONS, writer_for
from streamprof.model.batch import Batch, events_of, merge_by_kind
from streamprof.model.columns import distinct_rows, rows_by_code
from streamprof.model.errors import RecordingError
from streamprof.model.events import Event, Process

RANK = "{rank}"
# A job may have more ranks than this process may have descriptors, so only this many files are kept open.
_MAX_OPEN = 16


class Export:
    """Writes one file or, if the path contains "{rank}", one for each rank. They have hidden names until `close`."""

    def __init__(self, path: str, *, overwrite: bool, is_input: Callable[[str], bool]) -> None:
        if not path.lower().endswith(WRITE_EXTENSIONS):
            raise RecordingError(f"cannot export to {path}: the name must end in {', '.join(WRITE_EXTENSIONS)}")
        self._path = path
        self._overwrite = overwrite
        self._is_input = is_input
        self._parts: dict[str, tuple[str, Writer]] = {}
        self._ranks: dict[int, int] = {}
        if RANK not in path:
            self._part(path)

    @property
    def paths(self) -> list[str]:
        return list(self._parts)

    def write(self, batches: Sequence[Batch[Event]]) -> None:
        if RANK not in self._path:
            return self._part(self._path).write(batches)
        self._ranks |= {process.pid: max(process.rank, 0) for process in events_of(Process, batches)}
        # Events of no known process, such as a GPU's counters, go in the first rank's file.
        first = min(self._ranks.values(), default=0)
        by_rank: defaultdict[int, list[Batch[Event]]] = defaultdict(list)
        for batch in filter(len, batches):
            codes, pids = distinct_rows([batch["pid"]])
            ranks, groups = np.unique([self._ranks.get(pid, first) for (pid,) in pids], return_inverse=True)
            for rank, rows in zip(ranks.tolist(), rows_by_code(groups[codes], len(ranks)), strict=True):
                by_rank[rank].append(batch if len(ranks) == 1 else batch.select(rows))
        for rank in sorted(by_rank):
            self._part(self._path.replace(RANK, str(rank))).write(merge_by_kind(by_rank[rank]))
        return None

    def close(self) -> None:
        for _, writer in self._parts.values():
            writer.close()
        for path in self._parts:
            self._check(path)
        for path, (hidden, _) in self._parts.items():
            with self._checked(path):
                os.replace(hidden, path)

    def abandon(self) -> None:
        for hidden, writer in self._parts.values():
            writer.abandon()
            with suppress(FileNotFoundError):
                os.unlink(hidden)

    def _check(self, path: str) -> None:
        with self._checked(path):
            pass

    @contextmanager
    def _checked(self, path: str) -> Iterator[None]:
        """Locks a path for the duration of the block. Raises `RecordingError` if the path must not be written."""
        if self._is_input(path):
            raise RecordingError(f"cannot export to {path}, which is being read. Choose another name.")
        with closing(PathLock(path)):
            if os.path.lexists(path) and not self._overwrite:
                raise already_exists(path)
            yield

    def _part(self, path: str) -> Writer:
        if path not in self._parts:
            self._check(path)
            hidden = os.path.join(os.path.dirname(path), f".streamprof-{secrets.token_hex(8)}.part")
            file = open(hidden, "xb") if len(self._parts) < _MAX_OPEN else create_for_appending(hidden)  # noqa: SIM115
            try:
                self._parts[path] = hidden, writer_for(path, file)
            except BaseException:
                os.unlink(hidden)
                raise
        return self._parts[path][1]
