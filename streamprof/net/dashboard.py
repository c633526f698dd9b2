"""The subscriber behind the dashboard: keeps totals and history, and answers the page's queries."""

import heapq
import time
from collections import deque

import anyio
import numpy as np

from streamprof.analysis.intervals import IntervalSet
from streamprof.analysis.names import short_name
from streamprof.analysis.totals import Totals
from streamprof.hub.history import History, draw
from streamprof.hub.hub import Hub
from streamprof.hub.marks import Lane, Marks
from streamprof.model.batch import Batch
from streamprof.model.events import Event, Loss
from streamprof.model.filters import Filter
from streamprof.model.source import Source
from streamprof.net import view

_INTERVAL = 0.05
_BUFFER = 2_000_000
_LIVE_SPAN_NS = 2_000_000_000
_RATE_SECONDS = 2.0
_TABLE_ROWS = 100
_MAX_LANES = 64
_MAX_GAPS = 1000
_TABLES = {"kernels": ("kernel",), "api": ("api",), "memory": ("memcpy", "memset")}


class Dashboard:
    def __init__(self, hub: Hub, source: Source) -> None:
        self.mailbox = hub.subscribe(Filter(), _BUFFER, stage="dashboard")
        self.ended = anyio.Event()
        self._hub = hub
        self._source = source
        self._totals = Totals()
        self._history = History()
        self._origin: int | None = None
        self._gaps: deque[tuple[int, int]] = deque(maxlen=_MAX_GAPS)
        self._arrivals: deque[tuple[float, int]] = deque()
        self._began = anyio.current_time()
        self._drawing = anyio.CapacityLimiter(1)

    async def run(self) -> None:
        try:
            while batches := await self._hub.gather(self.mailbox, _INTERVAL):
                for batch in batches:
                    self._add(batch)
                    await anyio.lowlevel.checkpoint()
        finally:
            self.ended.set()

    async def answer(self, query: view.Query) -> view.View:
        ended = self.ended.is_set()
        span = self._span(query)
        error = self._hub.error
        answer = view.View(
            title=self._source.title,
            mode=self._source.mode,
            ended=ended,
            exit_status=self._source.exit_status if ended else None,
            notices=[*self._hub.notices, *([str(error)] if error else [])],
            events=self._totals.counts.total() + self._totals.untimed,
            rate=self._rate(),
            lost=self._hub.lost + self.mailbox.lost,
            untimed=self._totals.untimed,
            gpus=[self._gpu(uuid, busy, span) for uuid, busy in sorted(self._totals.busy.items())],
            tables={title: self._table(kinds) for title, kinds in _TABLES.items()},
            timeline=None,
        )
        if span:
            answer.timeline = await self._timeline(*span, query.width)
        return answer

    @property
    def _moving(self) -> bool:
        return self._source.mode != "file" and not self.ended.is_set()

    def _add(self, batch: Batch[Event]) -> None:
        if batch.type is Loss:
            self._gaps.extend((loss.start_ns, loss.end_ns) for loss in batch)
        before = self._totals.counts.total()
        self._totals.add(batch)
        self._history.add(batch)
        self._origin = self._origin or self._history.first
        now = anyio.current_time()
        self._arrivals.append((now, self._totals.counts.total() - before))
        while self._arrivals[0][0] < now - _RATE_SECONDS:
            self._arrivals.popleft()

    def _rate(self) -> float:
        """Events a second: lately while the source moves, and on average once it does not."""
        if self._moving:
            now = anyio.current_time()
            recent = sum(count for when, count in self._arrivals if when >= now - _RATE_SECONDS)
            return recent / min(max(now - self._began, _INTERVAL), _RATE_SECONDS)
        duration = (self._history.last or 0) - (self._history.first or 0)
        return self._totals.counts.total() * 1e9 / duration if duration else 0.0

    def _span(self, query: view.Query) -> tuple[int, int] | None:
        first, last = self._history.first, self._history.last
        if self._origin is None or first is None or last is None:
            return None
        newest = max(time.time_ns(), last) if self._moving else last
        end = newest if query.end is None else self._origin + round(query.end)
        whole = max(last - max(first, self._history.forgotten_until or first), 1)
        return end - round(query.span or (_LIVE_SPAN_NS if self._moving else whole)), end

    def _gpu(self, uuid: str, busy: IntervalSet, span: tuple[int, int] | None) -> view.GpuState:
        names = (gpu.name for process in self._hub.processes.values() for gpu in process.gpus if gpu.uuid == uuid)
        state = view.GpuState(uuid, next(names, "GPU"), None, None)
        if span and busy.first is not None and busy.last is not None and busy.last > busy.first:
            state.busy = busy.total / (busy.last - busy.first)
            # Time after the last finished work is left out: a kernel may be running that CUPTI has yet to report.
            start, end = max(span[0], busy.horizon or busy.first), min(span[1], busy.last)
            state.busy_in_view = busy.covered(start, end) / (end - start) if end > start else None
        return state

    def _table(self, kinds: tuple[str, ...]) -> view.Table:
        rows = [row for kind in kinds for row in self._totals.by_name[kind].values()]
        top = heapq.nlargest(_TABLE_ROWS, rows, key=lambda row: row.total_ns)
        return view.Table(
            [view.Row(r.name, short_name(r.name), r.count, r.total_ns, r.max_ns, r.failed) for r in top],
            names=len(rows),
            count=sum(row.count for row in rows),
            total_ns=sum(row.total_ns for row in rows),
        )

    async def _timeline(self, start: int, end: int, width: int) -> view.Timeline:
        origin, forgotten = self._origin or 0, self._history.forgotten_until
        timeline = view.Timeline(
            start=start - origin,
            end=end - origin,
            lanes=[],
            hidden_lanes=0,
            labels=[],
            lost=[(a - origin, b - origin) for a, b in self._gaps if b >= start and a <= end],
            forgotten_until=forgotten - origin if forgotten else None,
        )
        chunks = self._history.chunks(start, end)
        if marks := await anyio.to_thread.run_sync(draw, chunks, start, end, width, limiter=self._drawing):
            # Streams before threads, within each process.
            lanes = sorted(marks.lanes, key=lambda lane: (lane.pid, lane.device < 0, lane))
            timeline.lanes = [self._lane(lane, marks, origin) for lane in lanes[:_MAX_LANES]]
            timeline.hidden_lanes = max(len(lanes) - _MAX_LANES, 0)
            timeline.labels = [view.Label(kind, name, short_name(name)) for kind, name in marks.labels]
        return timeline

    def _lane(self, lane: Lane, marks: Marks, origin: int) -> view.Lane:
        rows = np.flatnonzero(marks.lane == marks.lanes.index(lane))
        names = (process.name for process in self._hub.processes.values() if process.pid == lane.pid)
        count, total, longest = (measure[rows].tolist() for measure in marks.measures)
        return view.Lane(
            group=f"{next(names, 'process')} · pid {lane.pid}",
            title=f"Thread {lane.id}" if lane.device < 0 else f"GPU {lane.device} · stream {lane.id}",
            start=(marks.start[rows] - origin).tolist(),
            end=(marks.end[rows] - origin).tolist(),
            label=marks.label[rows].tolist(),
            count=count,
            total_ns=total,
            longest_ns=longest,
        )
