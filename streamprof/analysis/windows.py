"""A report for each window of time."""

from collections.abc import Iterator

import numpy as np

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.report import Report
from streamprof.model.batch import Batch, events_of
from streamprof.model.events import Event, GpuWork, Loss, Pause, Pending, Process

# A longer silence than this many windows is skipped, not reported window by window.
_MAX_EMPTY = 1000


class Windows:
    """Windows are aligned to the epoch. Events wait here until their window is closed."""

    def __init__(self, length_ns: int, *, brief: bool = False) -> None:
        self._brief = brief
        self._length = length_ns
        self.next_start: int | None = None
        self._waiting: list[tuple[int, int, Batch[Event]]] = []
        self._extra: list[Batch[Event]] = []
        self._pauses: list[Batch[Event]] = []
        self._late: list[Batch[Event]] = []
        self._processes: dict[tuple[str, int], Process] = {}
        self._running: dict[tuple[int, int], Pending] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        self._closed_any = False

    def begin_at(self, time_ns: int) -> None:
        if not self._closed_any:
            earliest = time_ns if self.next_start is None else min(time_ns, self.next_start)
            self.next_start = earliest // self._length * self._length

    def add(self, batch: Batch[Event]) -> None:
        if batch.type is Process:
            self._processes |= {(p.host, p.pid): p for p in events_of(Process, [batch])}
        elif batch.type is Pending:
            self._running |= {(p.pid, p.tid): p for p in events_of(Pending, [batch]) if p.what == "kernel"}
        elif batch.type is Pause:
            self._pauses.append(batch)
        elif batch.type is Loss:
            self._extra.append(batch)
        else:
            if not (timed := batch.timed).all():
                self._extra.append(batch.select(~timed))
            if span := batch.span():
                self._add_timed(batch.where(timed), *span)

    def close_until(self, time_ns: int, *, live: bool = False) -> Iterator[Report]:
        """The windows that end by this time. With `live`, work that is still pending is taken to fill them."""
        while self.next_start is not None and self.next_start + self._length <= time_ns:
            yield self._close(final=False, live=live)
            first = min((start for start, _, _ in self._waiting), default=time_ns)
            if not self._running and (empty := (min(first, time_ns) - self.next_start) // self._length) > _MAX_EMPTY:
                self.next_start += empty * self._length

    def close_all(self) -> Iterator[Report]:
        if self._waiting:
            yield from self.close_until(max(end for _, end, _ in self._waiting))
        if any(end >= (self.next_start or 0) for _, end, _ in self._waiting) or self._extra or self._late:
            yield self._close(final=True, live=False)

    def _add_timed(self, batch: Batch[Event], start: int, end: int) -> None:
        is_work = issubclass(batch.type, GpuWork)
        counted_at = batch["start_ns" if is_work else "end_ns"]
        self.begin_at(int(counted_at.min()))
        assert self.next_start is not None
        if (late := counted_at < self.next_start).any():
            # The part of it that lies in open windows is counted by them.
            late_part = batch.select(late)
            self._late.append(late_part.replace(end_ns=np.minimum(late_part["end_ns"], self.next_start)))
        self._waiting.append((start, end, batch))
        if is_work:
            for key, pending in list(self._running.items()):
                same = (batch["pid"] == pending.pid) & (batch["correlation_id"] == pending.correlation_id)
                if same.any() and batch["end_ns"][same].max() >= pending.end_ns:
                    del self._running[key]

    def _close(self, *, final: bool, live: bool) -> Report:
        since = self.next_start or 0
        until = self.next_start = since + self._length
        self._closed_any = True
        analysis = Analysis((since, until), brief=self._brief)
        if self._processes:
            analysis.add(Batch.of(list(self._processes.values())))
        self._pauses = [batch for batch in self._pauses if batch["end_ns"].max() > since]
        for batch in self._extra + self._pauses:
            analysis.add(batch)
        for batch in self._late:
            analysis.add_late(batch)
        for start, _, batch in self._waiting:
            if start < until + MARGIN_NS:
                analysis.add(batch)
        self._fill_with_running(analysis, since, until, live)

        for gpu, (start, end) in analysis.devices.spans().items():
            self._spans[gpu] = self._spans.get(gpu, (start, end))[0], end
        self._extra, self._late = [], []
        self._waiting = [entry for entry in self._waiting if entry[1] >= until - MARGIN_NS]
        return analysis.report(
            {
                gpu: (max(first, since), max(last, since) if final else until)
                for gpu, (first, last) in self._spans.items()
            }
        )

    def _fill_with_running(self, analysis: Analysis, since: int, until: int, live: bool) -> None:
        # Pending events come four times a second while they are true.
        self._running = {key: pending for key, pending in self._running.items() if pending.end_ns >= since - 10**9}
        for pending in self._running.values():
            end = until if live and pending.end_ns >= until - 10**9 else min(pending.end_ns, until)
            if end > (start := max(pending.start_ns, since)):
                analysis.devices.add_running(pending.gpu, pending.name, start, end)
