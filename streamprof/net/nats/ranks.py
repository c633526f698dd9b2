"""What a node says of its ranks' collectives: a summary of each second, and how far each rank has got."""

import math
from functools import partial

from msgspec.structs import replace

from streamprof.analysis.collectives.progress import Key, Progress, stalled_ns
from streamprof.analysis.collectives.summaries import RankSummaries
from streamprof.hub.hub import Hub
from streamprof.model.batch import Batch
from streamprof.model.events import (
    Collective,
    Communicator,
    Event,
    HostSample,
    Pause,
    Pending,
    Process,
    RankSummary,
    Trait,
    kinds_with,
)
from streamprof.model.filters import Filter
from streamprof.model.source import Source
from streamprof.subscribers.windows import WindowStream

MAX_STATES_PER_PROCESS = 16
# A rank that has been in a call for this long may soon be in a hang, so each change is then sent at once.
_URGENT_NS = 400_000_000
_INTERVAL_SECONDS = 0.75
_MAX_SITE_LENGTH = 240


class SummaryStream(WindowStream):
    """Gives a brief report of each second, and then on request its ranks' summaries."""

    def __init__(self, hub: Hub, source: Source) -> None:
        kinds = Filter(*kinds_with(Trait.GPU_WORK), Collective, HostSample, Pending, Pause, Process)
        super().__init__(hub, source, 1.0, filter=kinds, brief=True)
        self._ranks = RankSummaries()

    async def ranks_until(self, time_ns: int) -> list[RankSummary]:
        return await self._catch_up(partial(self._ranks.take, time_ns), take=False)

    def _add(self, batches: list[Batch[Event]]) -> None:
        for batch in batches:
            self._ranks.add(batch)
        super()._add([batch for batch in batches if batch.type not in (Collective, HostSample)])


class StateChanges:
    """Chooses the `Communicator` events to send, so that their rate is bounded for each process."""

    def __init__(self) -> None:
        self._sent: dict[Key, tuple[Communicator, float]] = {}

    def due(self, progress: Progress, now: float) -> list[Communicator]:
        """Returns the states that have changed, without stacks and with each rank's current line."""
        present = max((state.end_ns for state in progress.states.values()), default=0)
        by_pid: dict[int, list[tuple[Key, Communicator]]] = {}
        for key, state in progress.states.items():
            by_pid.setdefault(state.pid, []).append((key, progress.current(state)))
        due, sent = [], {}
        for states in by_pid.values():
            # An unfinished call matters most, and then a communicator that is in use.
            states.sort(key=lambda item: (self._urgency(*item), item[1].entered), reverse=True)
            for key, state in states[:MAX_STATES_PER_PROCESS]:
                state = progress.located(state, present)
                site, now_site = (own[-_MAX_SITE_LENGTH:] for own in (state.site, state.now_site))
                state = replace(state, stack=(), site=site, now_site=now_site)
                old, when = sent[key] = self._sent.get(key, (Communicator(), -math.inf))
                if state != old and (self._urgency(key, state) >= _URGENT_NS or now >= when + _INTERVAL_SECONDS):
                    sent[key] = state, now
                    due.append(state)
        self._sent = sent
        return due

    def _urgency(self, key: Key, state: Communicator) -> int:
        """The end of a long call is as urgent as the call."""
        return max(stalled_ns(state), stalled_ns(self._sent[key][0]) if key in self._sent else 0)
