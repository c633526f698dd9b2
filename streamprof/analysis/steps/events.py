"""Makes `Step` events from a stream's other events."""

from collections.abc import Iterable

import numpy as np

from streamprof.analysis.backlog import Backlog, Columns, pids_of
from streamprof.analysis.idle import touching
from streamprof.analysis.places import Places
from streamprof.analysis.steps.finder import StepFinder
from streamprof.analysis.steps.launches import Symbols
from streamprof.analysis.steps.tracking import Turns
from streamprof.analysis.work_keys import WorkKeys
from streamprof.model.batch import Batch, without_entries
from streamprof.model.calls import group_of
from streamprof.model.events import ApiCall, Event, Loss, Pause, Range, Resource, Step, Trait

# How far out of order a live source's events can be, and a file's.
_LIVE_DELAY_NS, _FILE_DELAY_NS = 200_000_000, 30_000_000_000
_MAX_HELD_EVENTS = 400_000
_MAX_DOUBTFUL_BATCHES = 1000


class StepEvents:
    """Takes every batch. It holds steps back until it is sure of their loop, since a model's layers repeat too."""

    def __init__(self, *, live: bool) -> None:
        self._live, self._delay_ns = live, _LIVE_DELAY_NS if live else _FILE_DELAY_NS
        keys = WorkKeys(Places(None))
        self._backlog, self._symbols, self._finder = Backlog(keys), Symbols(keys), StepFinder()
        self._latest = self._done_until = 0
        self._given = False
        self._doubtful: dict[int, list[Batch[Event]]] = {}
        self._sent_until: dict[int, int] = {}
        self._homes: dict[int, tuple[str, int]] = {}
        """Each process's GPU and launching thread."""

    def among(self, batches: Iterable[Batch[Event]], *, ended: bool = False) -> list[Batch[Event]]:
        """Returns the batches, and the steps that they show to have ended. An export's own steps are used instead."""
        found: list[Batch[Event]] = []
        for batch in batches:
            if batch.type is Step:
                self._given = True
                sent_until = np.array([self._sent_until.get(pid, -1) for pid in batch["pid"].tolist()])
                found += filter(len, [batch.where(batch["end_ns"] > sent_until)])
            else:
                found += [batch] if self._given else [batch, *self._add(batch)]
        return found + (self._steps_until(np.iinfo(np.int64).max, final=True) if ended and not self._given else [])

    def _add(self, batch: Batch[Event]) -> list[Batch[Event]]:
        if not (span := batch.span()):
            return []
        if self._live or batch.has(Trait.GPU_WORK):
            self._latest = max(self._latest, span[1])
        if batch.type is Range:
            self._finder.add_ranges(batch.where(batch.timed))
        elif batch.type is ApiCall:
            is_sync = batch.texts("name").test(lambda name: group_of(name) == "synchronize")
            if (wanted := is_sync & batch.timed).any():
                self._backlog.add(without_entries(batch.where(wanted)))
        elif batch.has(Trait.GPU_WORK) or batch.type in (Resource, Pause, Loss):
            self._backlog.add(batch.where(batch.timed))
        if self._backlog.count > _MAX_HELD_EVENTS:
            return self._steps_until(int(np.median(self._backlog.ends())))
        if self._latest >= self._done_until + self._delay_ns * 3 // 2:
            return self._steps_until(self._latest - self._delay_ns)
        return []

    def _steps_until(self, until: int, *, final: bool = False) -> list[Batch[Event]]:
        self._done_until, work = until, self._backlog.work_until(until)
        steps = []
        for pid, turns in self._finder.add(work, self._backlog, self._symbols, final=final).items():
            self._note_home(pid, work)
            if turns.is_new:
                self._doubtful.pop(pid, None)
            held = self._doubtful.setdefault(pid, [])
            held += self._events(pid, turns)
            if held and (final or self._finder.trackers[pid].is_sure or len(held) >= _MAX_DOUBTFUL_BATCHES):
                steps.append(Batch.concat(self._doubtful.pop(pid)))
                self._sent_until[pid] = int(steps[-1]["end_ns"][-1])
        self._backlog.drop(until, until - self._delay_ns)
        for table in (self._doubtful, self._sent_until, self._homes):
            for pid in table.keys() - self._finder.trackers.keys():
                del table[pid]
        return steps

    def _note_home(self, pid: int, work: Columns) -> None:
        if (own := pids_of(work) == pid).any():
            tids, gpu = (
                work["thread"][own] & 0xFFFFFFFF,
                list(self._backlog.gpus)[np.bincount(work["gpu"][own]).argmax()],
            )
            self._homes[pid] = gpu, pid if pid in tids else int(tids[0].astype(np.int32))

    def _events(self, pid: int, turns: Turns) -> list[Batch[Event]]:
        whole = turns.is_step & (turns.start >= self._sent_until.get(pid, 0))
        for table in ("pause", "lost"):
            whole &= ~touching({"start": turns.start, "end": turns.end}, self._backlog.table(table))
        if not whole.any():
            return []
        gpu, tid = self._homes[pid]
        columns = {"start_ns": turns.start, "end_ns": turns.end, "number": turns.number, "kernels": turns.kernels}
        columns["gpu_ns"] = turns.gpu_ns
        fixed = {"name": "step", "pid": pid, "tid": tid, "gpu": gpu}
        return [Batch(Step, int(whole.sum()), fixed | {name: column[whole] for name, column in columns.items()})]
