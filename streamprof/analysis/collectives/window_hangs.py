"""The hangs at the end of each window, for a reader whose events have run ahead of its windows."""

import heapq
from itertools import count

import numpy as np

from streamprof.analysis.collectives.hangs import HangWatch
from streamprof.analysis.collectives.results import Hang
from streamprof.model.batch import Batch
from streamprof.model.events import Collective, Communicator, Event, HostSample, Pending, Process

# The column that says when an event became true.
_TIMES: dict[type[Event], str] = {
    Process: "end_ns",
    Communicator: "end_ns",
    Collective: "end_ns",
    Pending: "end_ns",
    HostSample: "start_ns",
}


class WindowHangs:
    def __init__(self) -> None:
        self._watch = HangWatch()
        self._held: list[tuple[int, int, Batch[Event]]] = []
        """A heap of batches, by their earliest times."""
        self._numbers = count()
        self._communicates = False

    def add(self, batch: Batch[Event]) -> None:
        """Takes any batch."""
        if batch.type in _TIMES and len(batch):
            self._communicates |= batch.type is Communicator
            heapq.heappush(self._held, (int(batch[_TIMES[batch.type]].min()), next(self._numbers), batch))

    def at(self, time_ns: int) -> list[Hang]:
        """Ask about times in order."""
        due = []
        while self._held and self._held[0][0] < time_ns:
            batch = heapq.heappop(self._held)[2]
            if self._communicates or batch.type is Process:
                is_due = batch[_TIMES[batch.type]] < time_ns
                due.append(batch.where(is_due))
                if not is_due.all():
                    self.add(batch.select(np.logical_not(is_due)))
        for batch in sorted(due, key=lambda batch: batch.type is not Communicator):
            self._watch.add(batch)
        return self._watch.hangs()
