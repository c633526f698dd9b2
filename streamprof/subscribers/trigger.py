"""The flight recorder: saves the seconds around an event that matches a rule."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import anyio

from streamprof.analysis.steps.events import StepEvents
from streamprof.analysis.triggers import Predicate, Rule, crashes, needs_steps, rules_for
from streamprof.formats.snapshots import SnapshotFolder
from streamprof.hub.chunks import Chunk
from streamprof.hub.hub import Hub, Snapshot
from streamprof.hub.store import Claim, Store
from streamprof.hub.threads import in_thread
from streamprof.model import clock
from streamprof.model.batch import Batch
from streamprof.model.errors import RecordingError, SettingsError, SubscriberError
from streamprof.model.events import Event, Loss, Process
from streamprof.model.filters import Filter
from streamprof.model.launches import WithLaunches
from streamprof.model.notices import Code, Notice
from streamprof.model.source import Source
from streamprof.subscribers.base import Subscriber
from streamprof.subscribers.keeper import StoreKeeper

logger = logging.getLogger("streamprof")

# A slow range is known only when it ends, and the snapshot must still reach back to before its start.
_LONGEST_EVENT_NS = 120 * 10**9
# How long after a snapshot's end to wait for its last events to arrive.
_SLACK_NS = 500_000_000
# A quiet job's recording gives ten seconds of one kind before the next kind. So a file's wait is also this many events.
_FILE_LOOKAHEAD = 65_536


class _Due(NamedTuple):
    reason: str
    start_ns: int
    end_ns: int
    moment_ns: int


class Trigger(Subscriber):
    """Tests each event against some rules, and saves a snapshot when one fires. `Profiler.trigger` returns one.

    On a live source, snapshots are read from the profiler's store of recent events. On a file, a trigger has its own
    position, so it fills a store of its own, and the file waits for it.

    Attributes:
        snapshots: The snapshots that it has saved, except those since removed to stay under `max_bytes`.
        lost: How many events its rules have missed, because it fell behind or failed.
    """

    def __init__(
        self,
        hub: Hub,
        source: Source,
        get_keeper: Callable[[], StoreKeeper],
        predicate: Predicate,
        folder: str,
        before: float,
        after: float,
        cooldown: float,
        max_bytes: int,
    ) -> None:
        if not all(0 <= seconds <= 86_400 for seconds in (before, after, cooldown)) or max_bytes < 1:
            raise SettingsError("before, after and cooldown must be from 0 to 86,400 seconds, and max_bytes positive")
        self._rules: list[Rule] = rules_for(predicate)
        self._steps = StepEvents(live=source.mode != "file") if needs_steps(predicate) else None
        self._folder = SnapshotFolder(folder, max_bytes)
        self.snapshots: list[Snapshot] = []
        super().__init__(hub, f"the trigger for {folder}", "snapshot")
        self._source = source
        self._before, self._after, self._cooldown = (round(seconds * 1e9) for seconds in (before, after, cooldown))
        self._keeper = None if source.mode == "file" else get_keeper()
        self._store = self._keeper.store if self._keeper else Store()
        self._claim = Claim(needs=self._needs)
        self._store.claims.append(self._claim)
        self._untimed: deque[tuple[int, Batch[Event]]] = deque(maxlen=100)
        self._unsettled: deque[tuple[int, int]] = deque()
        """For a file's latest batches, the number of events so far and the time that they had reached."""
        self._events = self._settled = 0
        self._due: deque[_Due] = deque()
        self._cooldown_until = self._now = self._needed_from = 0
        self._failures: list[SubscriberError] = []

    async def _wait(self) -> bool:
        """Returns after each interval even if no events have arrived, because a snapshot falls due by the clock."""
        with anyio.move_on_after(self._interval):
            await self._mailbox.wait_until_filling()
        return not self._mailbox.ended

    async def _consume(self) -> None:
        batches = await self._take(1 << 17)
        if not self._keeper:
            await self._store.add(batches)
        await in_thread(self._track_time, batches)
        for batch in await in_thread(self._steps.among, batches) if self._steps else batches:
            self._apply_rules(batch)
        if self._source.mode != "file" and not self._source.remote:
            self._now = clock.now_ns()
        settled = self._settled_in_file(batches) if self._source.mode == "file" else self._now
        while self._due and settled >= self._due[0].end_ns + _SLACK_NS:
            await self._save(self._due.popleft())
        self._needed_from = min([self._now - self._before - _LONGEST_EVENT_NS, *(due.start_ns for due in self._due)])

    def _settled_in_file(self, batches: list[Batch[Event]]) -> int:
        """Returns the time that the file had reached `_FILE_LOOKAHEAD` events ago."""
        if batches:
            self._events += sum(map(len, batches))
            self._unsettled.append((self._events, self._now))
        while self._unsettled and self._unsettled[0][0] <= self._events - _FILE_LOOKAHEAD:
            self._settled = self._unsettled.popleft()[1]
        return self._settled

    async def _finish(self) -> None:
        """Saves the remaining snapshots. Then raises the error of the first predicate that failed, if one did."""
        await self._consume()
        for batch in self._steps.among([], ended=True) if self._steps else ():
            self._apply_rules(batch)
        if crashes in self._rules and (status := self._source.exit_status):
            self._fire(Event(start_ns=self._now, end_ns=self._now), f"the program ended with status {status}")
        while self._due:
            await self._save(self._due.popleft())
        if self._failures:
            raise self._failures[0]

    def _release(self) -> None:
        self._folder.close()
        if self._keeper:
            self._keeper.remove_claim(self._claim)

    def _needs(self, oldest: Chunk) -> bool:
        return oldest.end_ns >= self._needed_from

    def _track_time(self, batches: list[Batch[Event]]) -> None:
        """Advances `_now` to the latest event, and records that as the time of the untimed events."""
        events = [batch for batch in batches if batch.type is not Process]
        self._now = max([self._now, *(span[1] for batch in events if (span := batch.span()))])
        # After a fatal error, the last launches are among these.
        self._untimed += ((self._now, batch.select(~batch.timed)) for batch in events if not batch.timed.all())

    def _apply_rules(self, batch: Batch[Event]) -> None:
        for rule in list(self._rules):
            try:
                for event, reason in rule(batch):
                    self._fire(event, reason)
            except Exception as error:
                self._failures.append(self._hub.report_failure("a trigger's predicate", error))
                self._rules.remove(rule)

    def _fire(self, event: Event, reason: str) -> None:
        start, end = (event.start_ns, event.end_ns) if event.timed else (self._now, self._now)
        if end >= self._cooldown_until:
            self._cooldown_until = end + max(self._cooldown, self._after, 1)
            self._due.append(_Due(reason, start - self._before, end + self._after, end))

    async def _save(self, due: _Due) -> None:
        if self._keeper:
            await self._keeper.catch_up()
            if self._keeper.failure:
                raise self._keeper.failure
        processes, evicted = list(self._hub.processes.values()), self._store.evicted(due.start_ns, due.end_ns)
        try:
            path = await in_thread(self._write, due, self._store.chunks(), processes, evicted)
        except (OSError, RecordingError) as error:
            self._hub.notify(Notice(Code.SNAPSHOT_FAILED, f"a snapshot could not be saved: {error}"))
            return
        snapshot = Snapshot(path, due.reason, due.start_ns, due.end_ns)
        for snapshots in (self.snapshots, self._hub.snapshots):
            snapshots[:] = [one for one in [*snapshots, snapshot] if os.path.exists(one.path)]
        logger.warning("saved %s: %s", path, due.reason)

    def _write(self, due: _Due, chunks: list[Chunk], processes: list[Process], evicted: list[Loss]) -> str:
        from streamprof.formats.export import Export

        selection = WithLaunches(Filter(Event, since_ns=due.start_ns, until_ns=due.end_ns))
        path = self._folder.path_for(due.moment_ns)
        export = Export(path, overwrite=False, is_input=lambda _: False)
        try:
            extras: list[Batch[Event]] = [Batch.of(events) for events in (processes, evicted) if events]
            if extras := extras + [batch for when, batch in self._untimed if when >= due.start_ns]:
                export.write(extras)
            for batches in _timed_events(chunks, due.start_ns, due.end_ns):
                if kept := selection.apply(batches):
                    export.write(kept)
            earlier = chain.from_iterable(_timed_events(chunks, selection.earliest_launch_ns, due.start_ns))
            if launches := list(selection.missing_launches(earlier)):
                export.write(launches)
            export.close()
        finally:
            export.abandon()
        self._folder.stay_under_cap(path)
        return path


def _timed_events(chunks: list[Chunk], start: int, end: int) -> Iterator[Sequence[Batch[Event]]]:
    """Unpacks each chunk that overlaps a span, and yields its timed events, without the processes."""
    for chunk in chunks:
        if chunk.end_ns >= start and chunk.start_ns <= end:
            yield [
                part for batch in chunk.batches() if batch.type is not Process and (part := batch.where(batch.timed))
            ]
