"""When tracing was paused, and so nothing is known of a GPU."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streamprof.analysis.intervals import IntervalSet, union
from streamprof.model.events import Event, Process

_MAX_PROCESSES = 16_384
# For each process. Past it the oldest two become one, so that what lay between them is not called idle either.
_MAX_PAUSES = 100_000


class Pauses:
    def __init__(self) -> None:
        self._ended: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._open: dict[int, int] = {}
        self._pids_by_gpu: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, pause: Event) -> None:
        spans = self._ended[pause.pid]
        spans.append((pause.start_ns, pause.end_ns))
        if len(spans) > _MAX_PAUSES:
            spans[:2] = [(min(spans[:2])[0], max(end for _, end in spans[:2]))]

    def add_process(self, process: Process) -> None:
        self._open.pop(process.pid, None)
        if process.paused_since_ns:
            self._open[process.pid] = process.paused_since_ns
        for gpu in process.gpus:
            if len(pids := self._pids_by_gpu[gpu.uuid]) < _MAX_PROCESSES:
                pids.add(process.pid)

    def unseen_ns(self, uuid: str, workers: Iterable[int], busy: IntervalSet, start: int, end: int) -> int:
        """How much of a span had no traced work on a GPU, while a process that can use it was paused."""
        if not (self._ended or self._open):
            return 0
        pids = self._pids_by_gpu[uuid].union(workers)
        spans = [span for pid in pids for span in self._ended.get(pid, ())]
        spans += [(min(self._open[pid], end), end) for pid in pids & self._open.keys()]
        if not spans:
            return 0
        edges = np.column_stack(union(*np.array(spans).clip(start, end).T)).ravel()
        return int((np.diff(edges) - busy.covered(edges))[::2].sum())
