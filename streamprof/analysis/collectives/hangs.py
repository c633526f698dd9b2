"""Finds the collectives that ranks are stuck in, and the ranks that they are waiting for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

from streamprof.analysis.collectives.lines import GPU
from streamprof.analysis.collectives.progress import Progress, stalled_ns
from streamprof.analysis.collectives.results import Culprit, Hang
from streamprof.analysis.collectives.wording import name_call, name_place, name_ranks, ranks_that
from streamprof.analysis.units import duration
from streamprof.model.batch import Batch
from streamprof.model.events import Communicator, Event, Process

HANG_NS = 10**9
"""How long a rank must have been in a call, if another rank can be named as the cause."""
STUCK_NS = 5 * 10**9
"""The same if none can. A large transfer may simply take seconds."""
MAX_HANGS = 20
STATES = ("dead", "mismatch", "silent", "absent", "busy", "blocked")
"""What a culprit may be. The later ones are more likely to be only the effects of another hang."""

_MAX_CULPRITS = 16
_MAX_SENTENCES = 3
# Every communicator is reported at least every two seconds.
_SILENT_NS = 5 * 10**9
# When a job is killed, its ranks all end within this time, and none of them is the cause of a hang.
_TOGETHER_NS = 500_000_000
_OPPOSITES = {"send": "recv", "recv": "send"}


class HangWatch:
    """Takes batches, and gives the hangs that there are now, or were when the source ended."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._hangs: list[Hang] | None = []

    def add(self, batch: Batch[Event]) -> None:
        if self.progress.add(batch):
            self._hangs = None

    def hangs(self) -> list[Hang]:
        if self._hangs is None:
            self._hangs = find_hangs(self.progress)
        return self._hangs


def find_hangs(progress: Progress) -> list[Hang]:
    """Returns the hangs, the likeliest cause of the others first."""
    if not any(stalled_ns(state) >= HANG_NS for state in progress.states.values()):
        return []
    hangs = list(_Job(progress).hangs())
    hangs.sort(key=lambda hang: ([*STATES, "stuck"].index(hang.reason), -len(hang.waiting), hang.start_ns))
    return hangs[:MAX_HANGS]


class _Job:
    """Every rank's state at one moment."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._communicators: defaultdict[str, list[Communicator]] = defaultdict(list)
        self._by_pid: defaultdict[int, list[Communicator]] = defaultdict(list)
        self._present: defaultdict[str | None, int] = defaultdict(int)
        """The time of the latest report on each clock."""
        for state in map(progress.current, progress.states.values()):
            self._communicators[state.communicator].append(state)
            self._by_pid[state.pid].append(state)
            clock, time = self._on_clock(state.pid, state.end_ns)
            self._present[clock] = max(self._present[clock], time)
        self._by_rank = {process.rank: process for process in progress.processes.values() if process.rank >= 0}

    def hangs(self) -> Iterator[Hang]:
        for states in self._communicators.values():
            stalled = [state for state in states if self._is_stalled(state)]
            by_peer: defaultdict[int, list[Communicator]] = defaultdict(list)
            for state in stalled:
                by_peer[state.peer if state.name in _OPPOSITES else -2].append(state)
            for peer, waiting in by_peer.items():
                hang = self._in_collective(waiting, states) if peer == -2 else self._in_transfer(waiting, states)
                # If every rank is behind earlier work, none is waiting for another.
                if hang.waiting and (hang.culprits or hang.duration_ns >= STUCK_NS):
                    yield hang

    def _process(self, pid: int) -> Process:
        return self._progress.processes.get(pid) or Process(pid=pid, state="running")

    def _on_clock(self, pid: int, time_ns: int) -> tuple[str | None, int]:
        """Returns a clock, and a process's time on it. Hosts share one only if a broker has measured their offsets."""
        process = self._process(pid)
        return None if process.clock_offset_ns else process.host, time_ns - process.clock_offset_ns

    def _age(self, pid: int, time_ns: int) -> int:
        clock, time = self._on_clock(pid, time_ns)
        return self._present[clock] - time

    def _has_died(self, pid: int) -> bool:
        """Whether it ended while others went on. Another host's clock is taken as it is, since no better is known."""
        process = self._process(pid)
        _, ended = self._on_clock(pid, process.end_ns)
        return process.state in ("vanished", "ended") and max(self._present.values()) > ended + _TOGETHER_NS

    def _is_stalled(self, state: Communicator) -> bool:
        is_recent = self._age(state.pid, state.end_ns) < _SILENT_NS
        is_traced = not self._process(state.pid).paused_since_ns
        return stalled_ns(state) >= HANG_NS and is_recent and is_traced and not self._has_died(state.pid)

    def _rank(self, state: Communicator) -> int:
        """Returns its rank in the job, which is its launcher's or else that in its largest communicator."""
        own = self._by_pid[state.pid] or [state]
        if len({one.communicator for one in own}) < len(own):
            return state.rank
        rank = self._process(state.pid).rank
        return rank if rank >= 0 else max(own, key=lambda one: one.size).rank

    def _with_newcomers(self, states: list[Communicator]) -> list[Communicator]:
        """Adds the ranks that have never used a communicator, if it is of the whole job and so they can be named."""
        first, seen = states[0], {state.rank for state in states}
        if first.size != self._process(first.pid).world_size or any(self._rank(one) != one.rank for one in states):
            return states
        others = (process for rank, process in self._by_rank.items() if rank not in seen and rank < first.size)
        return [*states, *(Communicator(pid=process.pid, rank=process.rank) for process in others)]

    def _in_collective(self, stalled: list[Communicator], states: list[Communicator]) -> Hang:
        sequence, states = min(state.sequence for state in stalled), self._with_newcomers(states)
        inside = [one for one in states if one.name and one.name not in _OPPOSITES and one.sequence == sequence]
        usual = Counter(map(_signature, sorted(inside, key=self._rank))).most_common(1)[0][0]
        waiting, culprits = [], []
        for state in states:
            is_inside = bool(state.name) and state.name not in _OPPOSITES and state.sequence == sequence
            has_entered = is_inside or (state.entered > sequence >= 0)
            if culprit := self._culprit(state, has_entered, is_different=is_inside and _signature(state) != usual):
                culprits.append(culprit)
            elif is_inside:
                waiting.append(state)
        return self._hang(waiting, culprits, max(stalled, key=stalled_ns), len(states))

    def _in_transfer(self, waiting: list[Communicator], states: list[Communicator]) -> Hang:
        """A state shows only its oldest call, so a peer that is in another may have entered this one too."""
        call, culprits = max(waiting, key=stalled_ns), []
        for peer in (state for state in self._with_newcomers(states) if state.rank == call.peer >= 0):
            is_opposite = (peer.name, peer.peer) == (_OPPOSITES[call.name], call.rank)
            is_different = is_opposite and peer.sequence == call.sequence and peer.bytes != call.bytes
            has_entered = bool(peer.name) and peer.peer == call.rank
            if culprit := self._culprit(peer, has_entered, is_different=is_different):
                culprits.append(culprit)
        return self._hang(waiting, culprits, call, call.size)

    def _culprit(self, state: Communicator, has_entered: bool, *, is_different: bool) -> Culprit | None:
        process = self._process(state.pid)

        def culprit(kind: str, site: str, text: str) -> Culprit:
            return Culprit(self._rank(state), state.pid, process.host, kind, site, text)

        # A rank that has done its part, as the root of a broadcast may, is free to exit.
        if self._has_died(state.pid) and not (has_entered and not state.name and process.state == "ended"):
            return culprit("dead", "", "has died" if process.state == "vanished" else "has exited")
        if process.paused_since_ns or process.state == "cut_off" or self._has_died(state.pid):
            return None
        heard_ns = max([self._progress.sampled_until(state.pid), *(one.end_ns for one in self._by_pid[state.pid])])
        if state.end_ns and (age := self._age(state.pid, heard_ns)) >= _SILENT_NS:
            return culprit("silent", "", f"has not been heard from for {duration(age)}")
        if is_different:
            return culprit("mismatch", state.site, _joined(f"entered {name_call(state)} instead", state.site))
        clock, _ = self._on_clock(state.pid, 0)
        state = self._progress.located(state, self._present[clock] + process.clock_offset_ns)
        if has_entered:
            text = "has entered it, but its GPU is still running earlier work"
            return culprit("busy", state.now_site, _joined(text, state.now_site)) if state.now_reason == GPU else None
        if other := next(filter(self._is_stalled, self._by_pid[state.pid]), None):
            return culprit("blocked", other.site, _joined(f"is itself waiting in {name_call(other)}", other.site))
        place = name_place(state.now_site, state.now_reason)
        return culprit("absent", state.now_site, "has not entered it" + (place and f", and is {place}"))

    def _hang(self, waiting: list[Communicator], culprits: list[Culprit], oldest: Communicator, seen: int) -> Hang:
        call = max(waiting, key=stalled_ns, default=oldest)
        ranks = sorted(map(self._rank, waiting))
        culprits.sort(key=lambda one: (STATES.index(one.state), one.text, one.rank))
        text = f"{ranks_that(ranks or [-1], 'is', 'are')} in {name_call(call)}, for {duration(stalled_ns(oldest))}."
        return Hang(
            communicator=call.communicator,
            name=call.name,
            sequence=call.sequence,
            bytes=call.bytes,
            reason=culprits[0].state if culprits else "stuck",
            start_ns=oldest.start_ns,
            duration_ns=stalled_ns(oldest),
            site=call.site,
            waiting=ranks,
            absent=sorted(one.rank for one in culprits),
            culprits=culprits[:_MAX_CULPRITS],
            text=" ".join([text, *(_sentences(culprits) if culprits else [_no_cause(call.size - seen)])]),
        )


def _signature(state: Communicator) -> tuple[str, int, int]:
    return state.name, state.bytes, state.peer


def _joined(text: str, site: str) -> str:
    return f"{text}, {name_place(site, '')}" if site else text


def _no_cause(unseen: int) -> str:
    if unseen > 0:
        return f"Nothing is known here of {unseen:,} of the communicator's ranks."
    return "No rank is known to be missing, so check the network and the GPUs."


def _sentences(culprits: list[Culprit]) -> Iterator[str]:
    """Ranks in the same state share a sentence."""
    groups = [(text, [one.rank for one in same]) for text, same in groupby(culprits, lambda one: one.text)]
    for text, ranks in groups[:_MAX_SENTENCES]:
        yield f"{name_ranks(ranks).capitalize()}{' ' if len(ranks) == 1 else ': each '}{text}."
    if rest := [rank for _, ranks in groups[_MAX_SENTENCES:] for rank in ranks]:
        yield f"It is also waiting for {name_ranks(rest)}."
