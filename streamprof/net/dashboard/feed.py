"""The state behind the dashboard: the timeline's index, its tracks and the status of the stream."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import anyio

from streamprof.analysis.collectives.hangs import HangWatch
from streamprof.analysis.collectives.results import Hang
from streamprof.analysis.shares import RangeShares
from streamprof.formats.files import Files
from streamprof.hub.chunks import Packer, Update
from streamprof.hub.hub import Hub
from streamprof.hub.store import Claim
from streamprof.hub.threads import in_thread
from streamprof.model import clock
from streamprof.model.batch import Batch, events_of
from streamprof.model.events import Event, HostSample, Loss, Pause, Pending, Process, Trait
from streamprof.model.filters import Filter
from streamprof.model.source import Source
from streamprof.net.dashboard.questions import Span, Unanswerable
from streamprof.subscribers.analyzer import Analyzer
from streamprof.subscribers.base import Worker
from streamprof.subscribers.keeper import StoreKeeper
from streamprof.timeline.history import History
from streamprof.timeline.threads import Threads
from streamprof.timeline.tracks import Tracks

_MIN_RATE_SECONDS = 0.05
_RATE_SECONDS = 2.0
_MAX_GAPS = 1000
# A Pending event is repeated four times a second, so one that is older than this no longer holds.
_PENDING_LASTS_NS = 600_000_000
# The share of the budget that is reserved for a span that is read back from the recording.
_READ_BACK_SHARE = 0.2


class Feed(Worker):
    """Follows the store's updates, and indexes them. All the servers of a profiler share one."""

    role = "service"

    def __init__(
        self, hub: Hub, source: Source, analyzer: Analyzer, keeper: StoreKeeper, archive: Callable[[], Sequence[str]]
    ) -> None:
        """`archive` gives the files that hold the stream's past, if there are any."""
        super().__init__(hub, "the dashboard")
        self.hub, self.source, self.analyzer, self.archive = hub, source, analyzer, archive
        self.keeper = keeper
        self.history = History(0)
        self.id = secrets.token_hex(8)
        """A page that reconnects compares this, to learn whether the server is a new one."""
        self.tracks = Tracks()
        self.threads = Threads()
        self.range_shares = RangeShares()
        self._gaps: deque[tuple[int, int]] = deque(maxlen=_MAX_GAPS)
        self._pauses: deque[tuple[int, int]] = deque(maxlen=_MAX_GAPS)
        self.events = 0
        """How many events the program has had. Host samples are left out, since they come even if it does nothing."""
        self.lag_ns: int | None = None
        self.ended = False
        self.quick, self.slow = anyio.CapacityLimiter(2), anyio.CapacityLimiter(1)
        """Thread limits for queries whose cost depends on the screen's size, and on the number of events."""
        self._pending: dict[tuple[int, int, bool], Pending] = {}
        self._hang_watch = HangWatch()
        self._hangs: list[Hang] = []
        self._arrivals: deque[tuple[float, int]] = deque()
        self._began = time.monotonic()
        self._read_back: tuple[int, int, History] | None = None
        self._reading_back = threading.Lock()
        self._budgets: list[int] = []
        self._claim = Claim()
        keeper.store.claims.append(self._claim)
        self._updates = keeper.follow()

    @property
    def usable(self) -> bool:
        """Whether it can take another server."""
        return self._claim in self.keeper.store.claims and self.keeper.usable

    def add_server(self, budget: int) -> None:
        """Registers a server's `history_bytes`. The largest one is the budget."""
        self._budgets.append(budget)
        self._apply_budget()

    def remove_server(self, budget: int) -> None:
        """Undoes `add_server`, for a server that could not start. Without any server, the feed closes."""
        self._budgets.remove(budget)
        if self._budgets:
            self._apply_budget()
        else:
            self.close()

    def close(self) -> None:
        self._updates.close()
        self.keeper.remove_claim(self._claim)

    def _apply_budget(self) -> None:
        self._claim.budget = max(self._budgets)
        self.history.max_bytes = self._claim.budget - self._read_back_bytes

    @property
    def _read_back_bytes(self) -> int:
        return round(self._claim.budget * _READ_BACK_SHARE)

    async def _work(self) -> None:
        async for update in self._updates:
            await in_thread(self._index, update)
            self._claim.index_bytes = self.history.index_bytes + self._read_back_bytes
            self.keeper.store.trim()
            self._update_status(update.batches)

    def _release(self) -> None:
        self.ended = True
        self._updates.close()
        if self.failure:
            self.close()

    @property
    def lost(self) -> int:
        return self.hub.lost + self.keeper.lost

    @property
    def origin(self) -> int:
        return self.hub.origin_ns or 0

    @property
    def moving(self) -> bool:
        """Whether the source is live or a replay, and has not ended."""
        return self.source.mode != "file" and not self.ended

    @property
    def reading(self) -> bool:
        """Whether the source is a file that has not been read to its end."""
        return self.source.mode == "file" and not self.ended

    @property
    def extent(self) -> tuple[int, int] | None:
        """The span from the first event to the last or, while the source is running, to now."""
        extent = self.history.extent
        return (extent[0], max(extent[1], clock.now_ns())) if extent and self.moving else extent

    @property
    def latest_window(self) -> tuple[int, int] | None:
        """The span that was last traced, if the job is running and is traced on a budget."""
        running = [one for one in self.hub.processes.values() if one.state == "running"]
        if not (self.moving and any(one.budget for one in running) and (extent := self.extent)):
            return None
        end = max(one.paused_since_ns or extent[1] for one in running)
        return max((last for _, last in self._pauses if last < end), default=extent[0]), end

    @property
    def rate(self) -> float:
        """Events a second: the recent rate while the source is running, and otherwise the average."""
        if self.moving:
            now = time.monotonic()
            recent = sum(count for when, count in self._arrivals if when >= now - _RATE_SECONDS)
            return recent / min(max(now - self._began, _MIN_RATE_SECONDS), _RATE_SECONDS)
        start, end = self.extent or (0, 0)
        return self.events * 1e9 / (end - start) if end > start else 0.0

    def pending(self) -> list[Pending]:
        """Returns what is overdue now, or was when the source ended, oldest first."""
        now = (self.extent or (0, 0))[1]
        self._pending = {key: event for key, event in self._pending.items() if event.end_ns >= now - _PENDING_LASTS_NS}
        return sorted(self._pending.values(), key=lambda event: event.start_ns)

    def hangs(self) -> list[Hang]:
        """Returns the hangs that there are now, or were when the source ended."""
        return self._hangs

    def blind_spots(self, start: int, end: int) -> dict[str, list[tuple[int, int]]]:
        """Returns the latest spans that lost events, and those in which tracing was paused, relative to the origin."""
        now = (self.extent or (0, 0))[1]
        lasting = [(since, now) for one in self.hub.processes.values() if 0 < (since := one.paused_since_ns) < now]
        return {
            name: [(first - self.origin, last - self.origin) for first, last in spans if last >= start and first <= end]
            for name, spans in (("lost", self._gaps), ("paused", [*self._pauses, *sorted(lasting)[:1]]))
        }

    def absolute(self, span: Span | None) -> tuple[int, int]:
        if span is None:
            return self.extent or (0, 0)
        return self.origin + round(min(span)), self.origin + round(max(span))

    def batches(self, start: int, end: int) -> Iterator[Batch[Event]]:
        """Yields the processes, then every timed event that overlaps a span, and maybe others. It blocks."""
        if processes := list(self.hub.processes.copy().values()):
            yield Batch.of(processes)
        if self.history.holds(start, end):
            yield from (batch for leaf in self.history.leaves(start, end) for batch in leaf.batches())
            return
        if not (paths := self.archive()):
            raise Unanswerable("Part of this span is no longer in memory. Choose a later one, or run with --record.")
        files = Files(paths, (start, end))
        try:
            yield from (batch for batch in files if batch and batch.type is not Process)
        finally:
            files.close()

    def in_detail(self, start: int, end: int) -> History:
        """Returns a history with every event of a span, read back from the recording if necessary. It blocks."""
        if self.history.holds(start, end) or not self.archive():
            return self.history
        with self._reading_back:
            if not (self._read_back and self._read_back[0] <= start and end <= self._read_back[1]):
                # The margins let the user pan without another read.
                since, until = start - (end - start) // 2 - 10**7, end + (end - start) // 2 + 10**7
                touching, history = Filter(since_ns=since, until_ns=until), History(self._read_back_bytes)
                self._read_back, packer = None, Packer()
                for batch in self.batches(since, until):
                    if part := touching.apply(batch):
                        history.add(packer.add([part], history.max_bytes))
                # A rotating recording may have lost the span too.
                self._read_back = since, until, history if history.extent else self.history
            return self._read_back[2]

    def _index(self, update: Update) -> None:
        self.history.add(update)
        for batch in update.batches:
            self.tracks.add(batch)
            self.threads.add(batch)
            self.range_shares.add(batch)
            self._hang_watch.add(batch)
        self._hangs = self._hang_watch.hangs()

    def _update_status(self, batches: Sequence[Batch[Event]]) -> None:
        count = 0
        for batch in batches:
            if batch.type is Loss:
                self._gaps.extend((loss.start_ns, loss.end_ns) for loss in batch)
            elif batch.type is Pause:
                for pause in batch:
                    # A job's processes pause together, and are marked as one.
                    start, end = pause.start_ns, pause.end_ns
                    while self._pauses and self._pauses[-1][0] <= end and start <= self._pauses[-1][1]:
                        earlier = self._pauses.pop()
                        start, end = min(start, earlier[0]), max(end, earlier[1])
                    self._pauses.append((start, end))
            elif batch.type is Pending:
                self._pending |= {(p.pid, p.tid, p.what == "call"): p for p in events_of(Pending, [batch])}
            elif not batch.has(Trait.CONTROL | Trait.STATE) and batch.type is not HostSample:
                count += len(batch)
        for batch in batches:
            self._resolve_pending(batch)
        if ends := [span[1] for batch in batches if batch.has(Trait.GPU_WORK) and (span := batch.span())]:
            self.lag_ns = max(clock.now_ns() - max(ends), 0)
        self.events += count
        self._arrivals.append((now := time.monotonic(), count))
        while self._arrivals[0][0] < now - _RATE_SECONDS:
            self._arrivals.popleft()

    def _resolve_pending(self, batch: Batch[Event]) -> None:
        for key, event in list(self._pending.items()):
            if batch.kind == ("api" if event.what == "call" else event.what):
                same = (batch["pid"] == event.pid) & (batch["correlation_id"] == event.correlation_id)
                if (same & (batch["end_ns"] >= event.end_ns - 10**8)).any():
                    del self._pending[key]
