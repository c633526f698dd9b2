"""The rules that make a trigger save a snapshot."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from streamprof.analysis.collectives.calls import groups_of
from streamprof.analysis.collectives.hangs import HANG_NS, HangWatch
from streamprof.analysis.names import range_group
from streamprof.analysis.tables import has_failed
from streamprof.analysis.units import duration, parse_duration
from streamprof.model.batch import Batch, events_of
from streamprof.model.errors import SettingsError
from streamprof.model.events import ApiCall, Collective, Communicator, Event, Pending, Process, Range, Step
from streamprof.model.filters import Filter

OnePredicate = str | Filter | Callable[[Any], object]
Predicate = OnePredicate | Sequence[OnePredicate]
Rule = Callable[[Batch[Event]], Iterator[tuple[Event, str]]]
"""Yields each event of a batch that matches, with the reason in words."""

_DEFAULT_STALL_NS = 10 * 10**9
_HANG_STEP_NS = 500_000_000
_MIN_FOR_MEDIAN = 20
_MAX_RECENT = 1000


def rules_for(predicate: Predicate) -> list[Rule]:
    if isinstance(predicate, str):
        return [_parse(predicate)]
    if isinstance(predicate, Filter):
        return [lambda batch: ((event, f"{event.name} matched") for event in predicate.apply(batch) or ())]
    if callable(predicate):
        return [lambda batch: ((event, f"{event.name} matched") for event in batch if predicate(event))]
    return [rule for one in predicate for rule in rules_for(one)]


def needs_steps(predicate: Predicate) -> bool:
    if isinstance(predicate, str):
        return predicate.startswith("step>")
    if isinstance(predicate, Filter):
        return predicate.names_steps
    return not callable(predicate) and any(map(needs_steps, predicate))


def _parse(text: str) -> Rule:
    if text == "error":
        return _errors
    if text == "crash":
        return crashes
    if found := re.fullmatch(r"stall(?:>(.+))?", text):
        return _stalls(parse_duration("a stall's limit", found[1]) if found[1] else _DEFAULT_STALL_NS)
    if found := re.fullmatch(r"hang(?:>(.+))?", text):
        return _hangs(parse_duration("a hang's limit", found[1]) if found[1] else HANG_NS)
    if found := re.fullmatch(r"(?:range:(.+)|step)>(.+)", text):
        if factor := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)x", found[2]):
            return _slower_than_usual(found[1], float(factor[1]))
        return _slower_than(found[1], parse_duration(f"a {'range' if found[1] else 'step'}'s limit", found[2]))
    raise SettingsError(
        f"{text!r} is no rule. The rules are step>3x, step>200ms, range:NAME>3x, range:NAME>200ms, error, "
        "stall>10s, hang and crash."
    )


def _errors(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
    if batch.type is ApiCall:
        for call in batch.select(has_failed(batch)):
            assert isinstance(call, ApiCall)
            yield call, f"{call.name} gave {call.error}"


def crashes(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
    for process in events_of(Process, [batch]):
        if process.state == "vanished":
            yield Event(start_ns=process.end_ns, end_ns=process.end_ns), f"{process.name} (pid {process.pid}) died"


def _stalls(limit_ns: int) -> Rule:
    reported: deque[tuple[int, int]] = deque(maxlen=_MAX_RECENT)

    def rule(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
        for pending in events_of(Pending, [batch]):
            if pending.duration_ns >= limit_ns and (key := (pending.pid, pending.correlation_id)) not in reported:
                reported.append(key)
                yield pending, f"{pending.name} stalled for {duration(pending.duration_ns)}"

    return rule


def _hangs(limit_ns: int) -> Rule:
    watch = HangWatch()
    reported: deque[tuple[str, str, int]] = deque(maxlen=_MAX_RECENT)

    def rule(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
        # A file's batch may hold the whole of a hang, so its states are taken in steps, and its collectives not at all.
        if batch.type is not Communicator:
            if batch.type is not Collective:
                watch.add(batch)
            return
        for _, rows in groups_of(batch["end_ns"] // _HANG_STEP_NS):
            watch.add(batch.select(rows))
            for hang in watch.hangs():
                # A call whose number is not known is told from the next by its time.
                key = hang.communicator, hang.name, hang.sequence if hang.sequence >= 0 else hang.start_ns
                if hang.duration_ns >= limit_ns and key not in reported:
                    reported.append(key)
                    yield Event(start_ns=hang.start_ns, end_ns=hang.start_ns + hang.duration_ns), hang.text

    return rule


def _named(batch: Batch[Event], name: str | None) -> Batch[Event] | None:
    """Returns the closed ranges with a name or, for None, the steps."""
    if name is None:
        return batch if batch.type is Step else None
    if batch.type is not Range:
        return None
    return batch.select(batch.texts("name").test(lambda own: range_group(own) == name) & batch["closed"])


def _slower_than(name: str | None, limit_ns: int) -> Rule:
    def rule(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
        if ranges := _named(batch, name):
            for slow in ranges.select(ranges.duration_ns > limit_ns):
                yield slow, f"{name or 'a step'} took {duration(slow.duration_ns)}"

    return rule


def _slower_than_usual(name: str | None, factor: float) -> Rule:
    recent: deque[int] = deque(maxlen=_MAX_RECENT)

    def rule(batch: Batch[Event]) -> Iterator[tuple[Event, str]]:
        if ranges := _named(batch, name):
            # The first few are warm-up, and are not tested.
            eligible = np.arange(len(ranges)) + len(recent) >= _MIN_FOR_MEDIAN
            recent.extend(ranges.duration_ns.tolist())
            usual = float(np.median(recent))
            for slow in ranges.select(eligible & (ranges.duration_ns > factor * usual)):
                yield (
                    slow,
                    f"{name or 'a step'} took {duration(slow.duration_ns)}, against a median of {duration(usual)}",
                )

    return rule
