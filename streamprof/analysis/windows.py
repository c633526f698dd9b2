"""A report for each window of time."""

from collections.abc import Iterator
from typing import NamedTuple

from streamprof.analysis.analysis import Analysis
from streamprof.analysis.collectives.window_hangs import WindowHangs
from streamprof.analysis.idle import MARGIN_NS
from streamprof.analysis.neighbours import Neighbours
from streamprof.analysis.quiet_windows import Quiet, is_empty
from streamprof.analysis.report import Report
from streamprof.model.batch import Batch, events_of
from streamprof.model.columns import Array
from streamprof.model.events import Communicator, Event, Loss, Memory, Pause, Pending, Process, Resource, Summary, Trait

# A stretch of more empty windows than this is skipped, not reported window by window.
_MAX_EMPTY = 1000


class _Held(NamedTuple):
    start: int
    end: int
    batch: Batch[Event]


class _WindowAnalysis(Analysis):
    def explain_edges(self, gpu: str, idle_since: int, next_work: Batch[Event] | None) -> None:
        """Says when the gap at the window's start began, and what work ends the gap at its end. Neither is counted."""
        self._time.begin(gpu, idle_since)
        if next_work:
            self._time.add(next_work)


class Windows:
    """Windows are aligned to the epoch. Events wait here until their window is closed."""

    def __init__(self, length_ns: int, *, brief: bool = False, lookahead: int = 0) -> None:
        """Until `close_all`, a window stays open until `lookahead` later events have come.

        A brief window has no tables or causes, and has a GPU only from its first work to its last.
        """
        self._brief = brief
        self._length = length_ns
        self._lookahead = lookahead
        self.next_start: int | None = None
        self.reached = 0
        """The latest time at which a batch has started."""
        self._waiting: list[_Held] = []
        self._untimed: list[Batch[Event]] = []
        self._pauses: list[Event] = []
        self._losses: list[Event] = []
        self._counted: list[Event] = []
        """The losses that an earlier window has counted."""
        self._late: list[Batch[Event]] = []
        self._processes: dict[tuple[str, int], Process] = {}
        self._running: dict[tuple[int, int], Pending] = {}
        self._neighbours = Neighbours()
        self._hangs = WindowHangs()
        self._work_spans: dict[str, tuple[int, int]] = {}
        self._pids: dict[str, set[int]] = {}
        self._in_use: set[str] = set()
        self._summarised: set[str] = set()
        self._extent: tuple[int, int] | None = None
        self._closed_any = False
        self._quiet: Quiet | None = None
        self._quiet_ended = False

    def begin_at(self, time_ns: int) -> None:
        self._extend(time_ns, time_ns)
        if not self._closed_any:
            earliest = time_ns if self.next_start is None else min(time_ns, self.next_start)
            self.next_start = earliest // self._length * self._length

    def add(self, batch: Batch[Event]) -> None:
        self._quiet = None
        if span := batch.span():
            # During a hang nothing new starts, and only the states' ends show that time passes.
            self.reached = max(self.reached, int(batch["end_ns"].min()) if batch.type is Communicator else span[0])
        if not self._brief:
            self._hangs.add(batch)
        if batch.type is Process:
            self._processes |= {(p.host, p.pid): p for p in events_of(Process, [batch])}
        elif batch.type is Pending:
            self._running |= {(p.pid, p.tid): p for p in events_of(Pending, [batch]) if p.what == "kernel"}
        elif batch.type is Pause:
            self._pauses += batch
        elif batch.type is Loss:
            self._losses += batch
        elif not batch.has(Trait.STATE | Trait.CONTROL):
            if not (timed := batch.timed).all():
                self._untimed.append(batch.select(~timed))
            if span:
                self._add_timed(batch.where(timed), *span)
        # A sampled metric describes a whole GPU, whether or not the job uses it.
        if (is_work := batch.has(Trait.GPU_WORK)) or batch.type in (Memory, Resource, Pending, Summary):
            gpus = (gpu for gpu in batch.texts("gpu").compacted().values if gpu or is_work)
            (self._summarised if batch.type is Summary else self._in_use).update(gpus)

    def close_until(self, time_ns: int, *, live: bool = False) -> Iterator[Report]:
        """Yields the windows that end by this time. With `live`, pending work counts as busy until their end."""
        while self._is_due(time_ns) and self._has_lookahead():
            yield self._close(live=live)

    def close_all(self) -> Iterator[Report]:
        """Yields the remaining windows of a stream that has ended."""
        last = max((held.end for held in self._waiting), default=0)
        while self._is_due(last):
            yield self._close(ended=True)
        if self._has_uncounted():
            yield self._close(ended=True, final=True)

    def _is_due(self, time_ns: int) -> bool:
        if self.next_start is None:
            return False
        if self._closed_any and not self._running:
            first = min((held.start for held in self._waiting), default=time_ns)
            if (empty := (min(first, time_ns) - self.next_start) // self._length) > _MAX_EMPTY:
                self.next_start += empty * self._length
        return self.next_start + self._length <= time_ns

    def _has_lookahead(self) -> bool:
        until = (self.next_start or 0) + self._length
        return sum(len(held.batch) for held in self._waiting if held.start >= until) >= self._lookahead

    def _has_uncounted(self) -> bool:
        since = self.next_start or 0
        return bool(
            self._untimed
            or self._late
            or self._losses
            or any(
                end > since or (end == since and _counted_at(batch).max() == since) for _, end, batch in self._waiting
            )
        )

    def _extend(self, start: int, end: int) -> None:
        first, last = self._extent or (start, end)
        self._extent = min(first, start), max(last, end)

    def _add_timed(self, batch: Batch[Event], start: int, end: int) -> None:
        counted_at = _counted_at(batch)
        self.begin_at(int(counted_at.min()))
        self._extend(start, end)
        assert self.next_start is not None
        if (late := counted_at < self.next_start).any():
            self._late.append(batch.select(late))
        self._waiting.append(_Held(start, end, batch))
        if batch.has(Trait.GPU_WORK):
            if not self._brief:
                self._neighbours.add(batch)
            for key, pending in list(self._running.items()):
                same = (batch["pid"] == pending.pid) & (batch["correlation_id"] == pending.correlation_id)
                if same.any() and batch["end_ns"][same].max() >= pending.end_ns:
                    del self._running[key]

    def _close(self, *, live: bool = False, ended: bool = False, final: bool = False) -> Report:
        since = self.next_start or 0
        until = self.next_start = since + self._length
        self._closed_any = True
        if self._quiet and until <= self._quiet.until and self._quiet_ended == ended and not final:
            report = self._quiet.report_from(since)
        else:
            report = self._analysed(since, until, live, ended, final)
            self._quiet, self._quiet_ended = self._quiet_from(report), ended
        report.hangs = self._hangs.at(until)
        return report

    def _quiet_from(self, report: Report) -> Quiet | None:
        if self._brief or self._running or not is_empty(report):
            return None
        events = (*self._pauses, *self._losses, *self._counted)
        times = [*(self._extent or ()), *(time for event in events for time in (event.start_ns, event.end_ns))]
        times += (process.paused_since_ns for process in self._processes.values())
        return Quiet(report, (held.batch for held in self._waiting), times)

    def _analysed(self, since: int, until: int, live: bool, ended: bool, final: bool) -> Report:
        analysis = _WindowAnalysis((since, until), brief=self._brief, flame_graphs=False, steps=False)
        if self._processes:
            analysis.add(Batch.of(list(self._processes.values())))
        self._add_pauses_and_losses(analysis, since, until, final)
        for batch in self._untimed:
            analysis.add(batch)
        for batch in self._late:
            analysis.add_late(batch)
        for start, end, batch in self._waiting:
            if start < until + MARGIN_NS:
                # The work next to the window comes from `Neighbours`.
                margin = 0 if batch.has(Trait.GPU_WORK) else MARGIN_NS
                if self._brief or (start >= since - margin and end < until + margin):
                    analysis.add(batch)
                elif (near := (batch["end_ns"] >= since - margin) & (batch["start_ns"] < until + margin)).any():
                    analysis.add(batch.where(near))
        self._fill_with_running(analysis, since, until, live)
        spans = self._spans_of_work(analysis, final) if self._brief else self._spans_explained(analysis, ended)
        self._untimed, self._late = [], []
        self._waiting = [held for held in self._waiting if held.end >= until - MARGIN_NS]
        return analysis.report(spans)

    def _add_pauses_and_losses(self, analysis: Analysis, since: int, until: int, final: bool) -> None:
        """Adds pauses and losses. A loss is counted once, where it ends, and marks every gap that it touches."""
        due: list[Event] = []
        later: list[Event] = []
        for loss in self._losses:
            (due if final or not loss.timed or loss.end_ns < until else later).append(loss)
        self._losses = later
        self._counted = _still_relevant(self._counted, since)
        self._pauses = _still_relevant(self._pauses, since)
        if due:
            analysis.add(Batch.of(due))
        if uncounted := self._losses + self._counted:
            analysis.add(Batch.of(uncounted).replace(count=0))
        if self._pauses:
            analysis.add(Batch.of(self._pauses))
        self._counted += due

    def _spans_of_work(self, analysis: Analysis, final: bool) -> dict[str, tuple[int, int]]:
        assert analysis.span
        since, until = analysis.span
        for gpu, (start, end) in analysis.devices.spans().items():
            self._work_spans[gpu] = self._work_spans.get(gpu, (start, end))[0], end
        spans = {gpu: (max(first, since), last if final else until) for gpu, (first, last) in self._work_spans.items()}
        return {gpu: (start, end) for gpu, (start, end) in spans.items() if end > start}

    def _spans_explained(self, analysis: _WindowAnalysis, ended: bool) -> dict[str, tuple[int, int]]:
        """Every GPU's span is the part of the window that the stream covers, and never empty."""
        assert analysis.span
        if self._extent is None:
            return {}
        (since, until), worked = analysis.span, analysis.devices.spans()
        # Work that is still running may lie outside all that has arrived.
        for span in worked.values():
            self._extend(*span)
        first, last = self._extent
        start = min(max(first, since), until - 1)
        end = min(max(last, start + 1), until) if ended else until
        visible = {gpu.uuid for process in self._processes.values() for gpu in process.gpus}
        # Nothing is known of a GPU that sends only summaries, in a window that has none.
        gpus = (self._in_use if self._in_use or self._summarised else visible) | worked.keys()
        running = {pending.gpu for pending in self._running.values()}
        for gpu in gpus:
            analysis.devices.pids(gpu).update(self._pids.get(gpu, ()))
            self._pids[gpu] = analysis.devices.pids(gpu)
            idle_since = self._neighbours.end_before(gpu, since) or start
            next_work = self._neighbours.first_from(gpu, until)
            if next_work is None and ended and gpu not in running:
                next_work = self._neighbours.launch_at(gpu, end)
            analysis.explain_edges(gpu, idle_since, next_work)
        return dict.fromkeys(gpus, (start, end))

    def _fill_with_running(self, analysis: Analysis, since: int, until: int, live: bool) -> None:
        # A `Pending` event repeats four times a second for as long as its work is unfinished.
        self._running = {key: pending for key, pending in self._running.items() if pending.end_ns >= since - 10**9}
        for pending in self._running.values():
            end = until if live and pending.end_ns >= until - 10**9 else min(pending.end_ns, until)
            if end > (start := max(pending.start_ns, since)):
                analysis.devices.add_running(pending.gpu, pending.name, start, end)


def _counted_at(batch: Batch[Event]) -> Array:
    return batch["start_ns" if batch.has(Trait.GPU_WORK) else "end_ns"]


def _still_relevant(events: list[Event], since: int) -> list[Event]:
    """The events that end after a time, and the latest before it, which a gap that is still open may touch."""
    earlier = sorted((event for event in events if event.end_ns <= since), key=lambda event: event.end_ns)
    return earlier[-1:] + [event for event in events if event.end_ns > since]
