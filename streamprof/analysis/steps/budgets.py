"""Each step's time, split so that it adds up, in bounded memory."""

import math

import numpy as np

from streamprof.analysis.classes import CLASSES
from streamprof.analysis.idle_lines import reason_during
from streamprof.analysis.pieces import Activity, BusyPieces, IdlePieces, Stall, Stalls, split_at
from streamprof.analysis.places import NOWHERE, Places
from streamprof.analysis.results import Budget
from streamprof.analysis.steps.tracking import Turns
from streamprof.model.columns import Array, sums
from streamprof.model.stacks import REASONS

STAGES = ("forward", "backward", "optimizer", "other")
_REASONS = {reason: code for code, reason in enumerate(REASONS)}
_COMMUNICATION = CLASSES.index("communication")

# A row holds these, then the time of each stage, each class and each reason for idle time.
START, END, NUMBER, STEPS, KERNELS, PHASE = range(6)
_STAGES = slice(6, 6 + len(STAGES))
_CLASSES = slice(_STAGES.stop, _STAGES.stop + len(CLASSES))
_IDLE = slice(_CLASSES.stop, _CLASSES.stop + len(REASONS))
PHASES = ("steady", "warm_up", "other_phase", "partly_traced")
STEADY, WARM_UP, OTHER_PHASE, PARTLY_TRACED = range(4)

_MAX_ROWS = 2048
_SLOWEST_KEPT = 16


def budget_of(row: Array, steps: int = 1) -> Budget:
    """Returns the mean budget of the steps in a row, or in a sum of rows. Its parts add up exactly."""

    def means(names: tuple[str, ...], totals: Array, whole: int) -> dict[str, int]:
        # Rounding the running total keeps the sum.
        parts = np.diff(np.rint(np.cumsum(totals) * (whole / max(totals.sum(), 1))), prepend=0).astype(np.int64)
        return {names[code]: int(parts[code]) for code in np.argsort(-parts, kind="stable").tolist() if parts[code]}

    whole_ns = int(row[END] - row[START])
    classes, idle = row[_CLASSES].clip(0), row[_IDLE].copy()
    busy_ns = min(int(row[_STAGES].sum()), whole_ns)
    idle[_REASONS["unknown"]] += max(whole_ns - busy_ns - idle.sum(), 0)
    total_ns, busy_ns = round(whole_ns / steps), round(busy_ns / steps)
    return Budget(
        total_ns,
        busy_ns,
        means(STAGES, row[_STAGES].clip(0), busy_ns),
        means(CLASSES, classes, busy_ns),
        means(tuple(REASONS), idle, total_ns - busy_ns),
    )


def sum_of(rows: Array) -> Array:
    """Adds rows up. The result's start is 0, and its end is their total time."""
    total: Array = rows.sum(axis=0)
    total[[START, END]] = 0, (rows[:, END] - rows[:, START]).sum()
    return total


def _merged(rows: Array, most: int) -> Array:
    """Merges neighbours until there are about `most` rows. The slowest steps stay apart, as do different phases."""
    if len(rows) <= most:
        return rows
    phase, steps = rows[:, PHASE], rows[:, STEPS]
    group = (np.cumsum(np.maximum(steps, 1)) - 1) * (most // 2) // np.maximum(steps, 1).sum()
    begins = np.diff(group, prepend=-1) != 0
    changes = np.diff(phase, prepend=-1) != 0
    single = np.flatnonzero((steps == 1) & (phase == STEADY))
    slowest = single[np.argsort(rows[single, START] - rows[single, END], kind="stable")[:_SLOWEST_KEPT]]
    begins[np.append(slowest, slowest[slowest + 1 < len(rows)] + 1)] = True
    if changes.sum() <= most // 4:
        begins |= changes
    firsts = np.flatnonzero(begins)
    merged: Array = np.add.reduceat(rows, firsts)
    merged[:, [START, NUMBER]] = rows[firsts][:, [START, NUMBER]]
    merged[:, END], merged[:, PHASE] = np.maximum.reduceat(rows[:, END], firsts), np.minimum.reduceat(phase, firsts)
    return merged


class Budgets:
    """A row for each step or, once there are many, for each run of them. `begin` and `end` enclose each addition."""

    def __init__(self) -> None:
        self.rows = np.zeros((0, _IDLE.stop), np.int64)
        self.steady = np.zeros(_IDLE.stop, np.int64)
        """The sum of the steady steps."""
        self._new = np.zeros((1, _IDLE.stop), np.int64)
        """The rows that are being filled. The last is of the step that has not ended."""
        self._edges = np.zeros(0, np.int64)
        self._skipped = 0

    def begin(self, turns: Turns, phases: Array, since: int | None) -> None:
        """`since` is given once, when the first turn's start is known. All time before it is left out."""
        heads = np.zeros((len(phases), PHASE + 1), np.int64)
        heads.T[:] = turns.start, turns.end, turns.number, turns.is_step, turns.kernels, phases
        # There may be a step for every kernel, so most are merged before their time is split up.
        heads = np.concatenate([_merged(part, _MAX_ROWS) for part in _by_steadiness(heads)])
        unfinished = self._new[-1]
        self._skipped = int(since is not None)
        self._new = np.zeros((self._skipped + len(heads) + 1, _IDLE.stop), np.int64)
        self._new[0] = unfinished
        self._new[self._skipped : -1, : PHASE + 1] = heads
        self._edges = heads[:, END] if since is None else np.append(since, heads[:, END])

    def add_work(self, busy: BusyPieces, computing: BusyPieces, stages: Array, classes: Array) -> None:
        """`computing` leaves communication out, which gets only the time that is left. The last two are by key."""
        rows, bins, lengths = split_at(self._edges, computing.start, computing.end)
        keys, shape = computing.key[rows], (len(self._new), len(STAGES), len(CLASSES))
        cells = bins * (shape[1] * shape[2]) + (stages * len(CLASSES) + classes).take(keys)
        times = sums(cells, lengths, math.prod(shape)).reshape(shape)
        if computing is not busy:
            _, bins, lengths = split_at(self._edges, busy.start, busy.end)
            times[:, -1, _COMMUNICATION] += sums(bins, lengths, shape[0]) - times.sum(axis=(1, 2))
        self._new[:, _STAGES] += times.sum(axis=2)
        self._new[:, _CLASSES] += times.sum(axis=1)

    def add_idle(self, pieces: IdlePieces, places: Places, stalls: Stalls) -> None:
        rows, bins, lengths = split_at(self._edges, pieces.start, pieces.end)
        tracing_ns, count = np.minimum(pieces.tracing_ns[rows], lengths), len(self._new)
        reasons = _reasons(pieces, places, stalls)[rows]
        times = sums(bins * len(REASONS) + reasons, lengths - tracing_ns, count * len(REASONS))
        self._new[:, _IDLE] += times.reshape(count, -1)
        self._new[:, _IDLE.start + _REASONS["tracing"]] += sums(bins, tracing_ns, count)

    def end(self) -> Array:
        """Returns the rows that it has finished."""
        finished, self._new = self._new[self._skipped : -1], self._new[-1:].copy()
        self.add_rows(finished)
        return finished

    def add_rows(self, rows: Array) -> None:
        self.steady += sum_of(rows[rows[:, PHASE] == STEADY])
        self.rows = _merged(np.concatenate([self.rows, rows]), _MAX_ROWS)


def _by_steadiness(heads: Array) -> list[Array]:
    """Splits rows so that merging each part never mixes steady steps with other time."""
    return (
        np.split(heads, np.flatnonzero(np.diff(heads[:, PHASE] == STEADY)) + 1) if len(heads) > _MAX_ROWS else [heads]
    )


def _reasons(pieces: IdlePieces, places: Places, stalls: Stalls) -> Array:
    """Gives each piece one reason: that of a sample in it, or else the commonest in the pieces of the same stall."""
    reasons = np.array([_REASONS[activity.reason] for activity in Activity], np.int64).take(pieces.activity)
    if not (between := pieces.activity == Activity.BETWEEN_CALLS).any():
        return reasons
    hits, shape = pieces.hits, (len(stalls.all), len(REASONS))
    used, at = np.unique(hits.place, return_inverse=True)
    sampled = np.array([_REASONS.get(places.all[place].reason, _REASONS["host"]) for place in used.tolist()], np.int64)[
        at
    ]
    by_stall = np.bincount(pieces.stall[hits.piece] * shape[1] + sampled, hits.weight, np.prod(shape)).reshape(shape)
    unsampled = [_REASONS["python"], _REASONS["host"]]
    guesses = np.where(by_stall.any(axis=1, keepdims=True), by_stall.argmax(axis=1, keepdims=True), unsampled)
    guessed = guesses.take(pieces.stall * 2 + (pieces.place == NOWHERE))
    hit, rank = np.unique(hits.piece, return_inverse=True)
    weights = np.bincount(rank * shape[1] + sampled, hits.weight, len(hit) * shape[1]).reshape(-1, shape[1])
    guessed[hit] = weights.argmax(axis=1)
    if (loading := np.array([stall.loads_module for stall in stalls.all]).take(pieces.stall)).any():
        during = np.array([_REASONS[reason_during(Stall(loads_module=True), reason)] for reason in REASONS])
        guessed[loading] = during[guessed[loading]]
    rows = np.flatnonzero(between)
    reasons[rows] = guessed.take(rows)
    return reasons
