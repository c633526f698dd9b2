"""Gives idle time to lines of Python.

Time inside a CUDA call goes to that call's line, and the time for which launched work waited goes to that work's line.
The rest is time between calls, which only the samples can explain. Most such stretches are shorter than the sampling
interval, so they are pooled by the launch that ends their gap. A pool's time is then divided among the samples that
were taken during it. That is unbiased, since a stretch's chance of holding a sample is in proportion to its length.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamprof.analysis.copying import ShallowContainers
from streamprof.analysis.pieces import SHORT, Activity, Hits, IdlePieces, Stall, Stalls, sums_by_row
from streamprof.analysis.places import NOWHERE, Places
from streamprof.model.columns import Array, distinct_rows, sums

# With no sample to go by, a shorter stretch than this is taken to be part of the launch that follows it.
_PART_OF_LAUNCH_NS = 500_000
_MAX_INSTANTS_PER_RUN = 256
_MAX_KEYS = 100_000


class Samples(NamedTuple):
    """Host samples, one row for each instant at which one was taken."""

    times: Array
    places: Array
    weights: Array
    """The time that each stands for."""

    @staticmethod
    def of_runs(starts: Array, ends: Array, counts: Array, places: Array, call_times: Array) -> "Samples":
        """Expands `HostSample` events, each of which is a run of samples. `call_times` must be in order.

        Only a run's first instant is exact. That does not matter if the thread stayed where it was. But with CUDA calls
        between all its samples, the thread was going round a loop, and a small error would put a sample in another part
        of the loop. Such a run counts at its first instant alone, with its whole weight.
        """
        counts = counts.clip(1, _MAX_INSTANTS_PER_RUN)
        last = ends - (ends - starts) // counts
        calls = np.searchsorted(call_times, last) - np.searchsorted(call_times, starts)
        counts = np.where(calls >= counts - 1, 1, counts)
        run = np.repeat(np.arange(len(counts)), counts)
        steps = ((ends - starts) // counts)[run]
        position = np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
        return Samples(starts[run] + position * steps, places[run], np.maximum(steps, 1))

    def during(self, starts: Array, ends: Array, wanted: Array) -> Hits:
        """Returns the samples that fall in the wanted ones of some intervals, which must be in order."""
        piece = np.searchsorted(starts, self.times, "right") - 1
        inside = np.append(wanted, False)[piece] & (self.times < np.append(ends, 0)[piece])
        return Hits(piece[inside], self.places[inside], self.weights[inside])


class IdleAt(NamedTuple):
    """Some idle time with one explanation."""

    place: int
    reason: str
    total_ns: int
    activity: Activity
    stall: int
    tracing_ns: int = 0
    """The part of the total that is tracing's own cost."""


def reason_during(stall: Stall, reason: str) -> str:
    """A library that compiles in native code, or on another thread, shows only by the module that it then loads."""
    return "compile" if stall.loads_module and reason in ("python", "wait", "host") else reason


class IdleLines(ShallowContainers):
    """Idle time by place, activity and stall."""

    def __init__(self) -> None:
        self._totals = Counter[tuple[int, ...]]()
        self._tracing = Counter[tuple[int, ...]]()
        self._short = Counter[tuple[int, ...]]()
        """The time between calls that came in short stretches, by pool and stall."""
        self._sampled = Counter[tuple[int, ...]]()
        """The weight of the samples, by pool, stall and place."""

    def update(self, other: "IdleLines") -> None:
        for name, counter in vars(other).items():
            getattr(self, name).update(counter)

    def add(self, pieces: IdlePieces) -> None:
        lengths, stalls = pieces.end - pieces.start, pieces.stall
        if len(self._totals) >= _MAX_KEYS:
            stalls = np.full(len(lengths), SHORT)
        if not len(lengths):
            return
        codes, keys = distinct_rows([pieces.place, stalls, pieces.activity])
        short = (pieces.activity == Activity.BETWEEN_CALLS) & (lengths < _PART_OF_LAUNCH_NS)
        for counter, values in (
            (self._totals, lengths),
            (self._tracing, pieces.tracing_ns),
            (self._short, lengths * short),
        ):
            if values.any():
                for key, total in zip(keys, sums(codes, values, len(keys)).tolist(), strict=True):
                    if total:
                        counter[key] = counter.get(key, 0) + total
        hits = pieces.hits
        for key, weight in sums_by_row(hits.weight, pieces.place[hits.piece], stalls[hits.piece], hits.place).items():
            known = key in self._sampled or len(self._sampled) < _MAX_KEYS
            self._sampled[key if known else (*key[:2], NOWHERE)] += weight

    def totals(self, places: Places, stalls: Stalls) -> Iterator[IdleAt]:
        """Yields all the idle time. A place may come more than once, and time with no known line is at `NOWHERE`."""
        samples: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for (pool, stall, place), weight in self._sampled.items():
            samples[pool, stall][place] += weight
            # A gap that is long for compiling says nothing of the other gaps before the same launch.
            if not stalls.all[stall].loads_module:
                samples[(pool,)][place] += weight
        for key, total in self._totals.items():
            pool, stall, activity = key[0], key[1], Activity(key[2])
            if activity != Activity.BETWEEN_CALLS:
                yield IdleAt(pool, activity.reason, total, activity, stall, self._tracing[key])
                continue
            if weights := samples.get((pool, stall)) or (stall != SHORT and samples.get((pool,))):
                whole = weights.total()
                parts = [
                    (place, places.all[place].reason, total * weight // whole) for place, weight in weights.items()
                ]
            else:
                parts = [(pool, "python", self._short[key] * (pool != NOWHERE))]
            parts.append((NOWHERE, "", total - sum(part_ns for _, _, part_ns in parts)))
            for place, reason, part_ns in parts:
                if part_ns:
                    yield IdleAt(place, reason_during(stalls.all[stall], reason or "host"), part_ns, activity, stall)
