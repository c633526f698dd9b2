"""Choosing events by kind and by field."""

import copy
import re
from collections.abc import Collection, Iterable
from typing import TypedDict, Unpack

import numpy as np

from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import KINDS, Event, Loss, Step, Trait, kinds_with

Ids = int | Collection[int]

TEXT_CONDITIONS = ("name", "site", "operator", "stage")


class Conditions(TypedDict, total=False):
    """What an event's fields must be. All that are given, and not None, must hold."""

    name: str | re.Pattern[str] | None
    """Text that the name contains, in any case, or a pattern to search it for."""
    site: str | re.Pattern[str] | None
    """Matched like `name`, as are `operator` and `stage`. A kind without the field does not match."""
    operator: str | re.Pattern[str] | None
    stage: str | re.Pattern[str] | None
    pid: Ids | None
    device: Ids | None
    stream: Ids | None
    min_duration_ns: float | None
    max_duration_ns: float | None
    since_ns: int | None
    """With `until_ns`, a span of epoch time that the event must touch."""
    until_ns: int | None


def resolve_kinds(kinds: Iterable[type[Event] | str]) -> frozenset[type[Event]]:
    """The concrete event types meant by classes, base classes and `kind` names."""
    resolved: set[type[Event]] = set()
    for kind in kinds:
        base = KINDS.get(kind) if isinstance(kind, str) else kind
        if not (isinstance(base, type) and issubclass(base, Event)):
            raise ValueError(f"{kind!r} is not a kind of event; the kinds are {', '.join(KINDS)}")
        resolved.update(cls for cls in KINDS.values() if issubclass(cls, base))
    return frozenset(resolved)


def _pattern(field: str, value: object) -> re.Pattern[str]:
    if not isinstance(value, str | re.Pattern):
        raise TypeError(f"{field} must be a string or a compiled pattern, not {value!r}")
    return re.compile(re.escape(value), re.IGNORECASE) if isinstance(value, str) else value


def _ids(field: str, value: object) -> Array:
    ids = np.array(list(value) if isinstance(value, Collection) else [value])
    if ids.size and ids.dtype.kind not in "iu":
        raise TypeError(f"{field} must be an integer or a collection of integers, not {value!r}")
    return ids


class Filter:
    """Events of any of the kinds (of every kind, if none is given) that meet all the conditions.

    Conditions do not apply to `Loss`, `Process` or `Pause` when that kind is named: a loss cannot say what it would
    have matched, and the other two are needed to make sense of the rest.

    Args:
        *kinds: Event classes, base classes such as `GpuWork`, or names such as "kernel".
        **conditions: Any of `name`, `site`, `operator`, `stage`, `pid`, `device`, `stream`, `min_duration_ns`,
            `max_duration_ns`, `since_ns` and `until_ns`.

    Raises:
        ValueError: If a kind does not exist.
        TypeError: If a condition does not exist, or has a value of the wrong type.
    """

    def __init__(self, *kinds: type[Event] | str, **conditions: Unpack[Conditions]) -> None:
        if unknown := conditions.keys() - Conditions.__optional_keys__:
            known = ", ".join(Conditions.__annotations__)
            raise TypeError(f"there is no filter {min(unknown)!r}; the filters are {known}")
        given = {key: value for key, value in conditions.items() if value is not None}
        self.kinds = resolve_kinds(kinds or [Event])
        self.names_steps = Step in kinds or Step.kind in kinds
        """Whether it asks for steps by name. They take work to find, so only such a subscriber gets them."""
        self.wants_losses = Loss in self.kinds and bool(kinds or not given)
        self._unconditional = self.kinds.intersection(kinds_with(Trait.CONTROL) if kinds else ())

        self._patterns = {field: _pattern(field, given[field]) for field in TEXT_CONDITIONS if field in given}
        self._ids = {field: _ids(field, given[field]) for field in ("pid", "device", "stream") if field in given}
        self._durations = (conditions.get("min_duration_ns"), conditions.get("max_duration_ns"))
        self.span = (conditions.get("since_ns"), conditions.get("until_ns"))
        if not all(isinstance(limit, int | float | np.number | None) for limit in self._durations + self.span):
            raise TypeError("durations and times must be numbers of nanoseconds")

    def at_any_time(self) -> "Filter":
        """The same filter without `since_ns` and `until_ns`."""
        wider = copy.copy(self)
        wider.span = (None, None)
        return wider

    def apply(self, batch: Batch[Event]) -> Batch[Event] | None:
        """Returns the matching events of a batch, or None if there are none."""
        keep = self.mask(batch)
        return batch.where(keep) if keep.any() else None

    def mask(self, batch: Batch[Event]) -> Array:
        """Returns a boolean array that says which events of a batch match."""
        if batch.type is Loss:
            return np.full(len(batch), self.wants_losses)
        if batch.type not in self.kinds or batch.type in self._unconditional:
            return np.full(len(batch), batch.type in self.kinds)
        keep = np.ones(len(batch), bool)
        for field, pattern in self._patterns.items():
            keep &= field in batch.columns and batch.texts(field).test(pattern.search)
        for field, ids in self._ids.items():
            keep &= np.isin(batch[field], ids)
        shortest, longest = self._durations
        if shortest is not None:
            keep &= batch.timed & (batch.duration_ns >= shortest)
        if longest is not None:
            keep &= batch.timed & (batch.duration_ns <= longest)
        since, until = self.span
        if since is not None:
            keep &= batch.timed & (batch["end_ns"] >= since)
        if until is not None:
            keep &= batch.timed & (batch["start_ns"] <= until)
        return keep
