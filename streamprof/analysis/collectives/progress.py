"""The latest that is known of each rank: how far it has got on each communicator, and which line it is at."""

from collections import deque
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamprof.analysis.collectives.calls import groups_of
from streamprof.analysis.collectives.libraries import is_communication
from streamprof.analysis.collectives.lines import GPU
from streamprof.model.batch import Batch, events_of
from streamprof.model.columns import distinct_rows
from streamprof.model.events import Collective, Communicator, Event, HostSample, Pending, Process

Key = tuple[int, str, int]
"""A pid, a communicator, and the rank in that."""

_MAX_STATES = 131_072
_MAX_PROCESSES = 16_384
_MAX_THREADS = 64
_MAX_EARLY_BATCHES = 8
# A communicator that is making progress is reported this often.
_REPORT_NS = 500_000_000
# A thread is reported at least once a second, and unfinished work four times.
_SAMPLE_LASTS_NS, _PENDING_LASTS_NS = 2_500_000_000, 750_000_000


def stalled_ns(state: Communicator) -> int:
    """Returns how long a rank has been in its oldest unfinished call."""
    return state.duration_ns if state.name else 0


class Progress:
    """Host samples are not looked into until a source has sent a `Communicator` event."""

    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        self.states: dict[Key, Communicator] = {}
        """Each `start_ns` is when that call became the oldest, since a host may run far ahead of its GPU."""
        self._finished: dict[tuple[int, str], int] = {}
        self._threads: dict[int, dict[int, HostSample]] = {}
        self._running: dict[int, Pending] = {}
        self._early_samples: deque[Batch[Event]] = deque(maxlen=_MAX_EARLY_BATCHES)

    def add(self, batch: Batch[Event]) -> bool:
        """Takes any batch, and returns whether it was of use."""
        if batch.type is Process:
            self.processes |= {process.pid: process for process in events_of(Process, [batch])}
            _trim(self.processes, _MAX_PROCESSES)
        elif batch.type is Communicator:
            for state in events_of(Communicator, [batch]):
                self.add_state(state)
            while self._early_samples:
                self._add_samples(self._early_samples.popleft())
        elif not len(batch):
            return False
        elif batch.type is HostSample and not self.states:
            self._early_samples.append(batch)
        elif batch.type is Collective:
            self._add_finished(batch)
        elif batch.type is HostSample:
            self._add_samples(batch)
        elif batch.type is Pending:
            for pending in events_of(Pending, [batch]):
                if pending.what != "call" and not is_communication(pending.name):
                    self._running[pending.pid] = pending
            _trim(self._running, _MAX_PROCESSES)
        else:
            return False
        return True

    def add_state(self, state: Communicator) -> None:
        key = state.pid, state.communicator, state.rank
        if old := self.states.get(key):
            if state.end_ns < old.end_ns:
                return
            if state.name and old.name:
                same = (old.name, old.sequence, old.peer) == (state.name, state.sequence, state.peer)
                since = old.start_ns if same else max(old.end_ns, state.end_ns - _REPORT_NS)
                state = replace(state, start_ns=max(state.start_ns, since))
            del self.states[key]
        self.states[key] = state
        _trim(self.states, _MAX_STATES)

    def current(self, state: Communicator) -> Communicator:
        """Returns a state, without its call if that has since finished."""
        if state.name and self._finished.get((state.pid, state.communicator), 0) > state.end_ns:
            return replace(state, name="", start_ns=state.end_ns, stack=(), site="")
        return state

    def sampled_until(self, pid: int) -> int:
        return max((sample.end_ns for sample in self._threads.get(pid, {}).values()), default=0)

    def located(self, state: Communicator, now_ns: int) -> Communicator:
        """Returns a state with the line that its rank is at, at a time on its own clock."""
        running = self._running.get(state.pid)
        if state.name and running and running.end_ns > now_ns - _PENDING_LASTS_NS and running.start_ns < state.start_ns:
            return replace(state, now_site=running.site, now_reason=GPU)
        threads = self._threads.get(state.pid, {}).values()
        recent = [one for one in threads if one.start_ns - _SAMPLE_LASTS_NS < now_ns < one.end_ns + _SAMPLE_LASTS_NS]
        # The caller may be autograd's thread, which has no line. The main thread usually has the lowest id.
        best = min(
            recent, key=lambda one: (not one.site, one.tid != state.tid, one.tid != one.pid, one.tid), default=None
        )
        return replace(state, now_site=best.site, now_reason=best.reason) if best else state

    def _add_finished(self, batch: Batch[Event]) -> None:
        communicator, communicators = batch.texts("communicator")
        codes, keys = distinct_rows([batch["pid"], communicator])
        ends = np.zeros(len(keys), np.int64)
        np.maximum.at(ends, codes, batch["end_ns"] * batch.timed)
        for (pid, code), end in zip(keys, ends.tolist(), strict=True):
            key = pid, communicators[code]
            self._finished[key] = max(self._finished.pop(key, 0), end)
        _trim(self._finished, _MAX_STATES)

    def _add_samples(self, batch: Batch[Event]) -> None:
        codes, _ = distinct_rows([batch["pid"], batch["tid"], batch["worker"]])
        latest = np.array([rows[-1] for _, rows in groups_of(codes, batch["end_ns"])])
        for sample in events_of(HostSample, [batch.select(latest[batch["worker"][latest] < 0])]):
            threads = self._threads.setdefault(sample.pid, {})
            old = threads.pop(sample.tid, sample)
            threads[sample.tid] = old if old.end_ns > sample.end_ns else sample
            _trim(threads, _MAX_THREADS)
        _trim(self._threads, _MAX_PROCESSES)


def _trim(table: dict[Any, Any], limit: int) -> None:
    """Removes the entries that were added first."""
    while len(table) > limit:
        del table[next(iter(table))]
