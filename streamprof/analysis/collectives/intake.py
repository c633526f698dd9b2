"""Gathers what batches say of each rank. The analysis works on this, and so does a node that sends summaries."""

from collections.abc import Iterator

import numpy as np

from streamprof.analysis.collectives.calls import (
    REST,
    Calls,
    Operation,
    Operations,
    Origin,
    collective_calls,
    groups_of,
    kernel_calls,
    without_repeats,
)
from streamprof.analysis.collectives.libraries import is_communication
from streamprof.analysis.collectives.lines import GPU, Line, Lines
from streamprof.analysis.collectives.members import MAX_COMPUTE_INTERVALS, Member, Members
from streamprof.model.batch import Batch, events_of
from streamprof.model.columns import Array, distinct_rows, sums
from streamprof.model.events import Collective, Event, HostSample, Kernel, Pause, Process, RankSummary, Trait

_MAX_PARTS = 4096
# Twice this and one more batch must fit among a member's intervals.
_STORE_OVERLAPS_EVERY = MAX_COMPUTE_INTERVALS // 4


def _is_usable(row: tuple[int, ...], operations: int) -> bool:
    """A summary comes from another machine, and a damaged row must not end the analysis."""
    return 0 <= row[0] < operations and min(row[3:]) >= 0 < row[-1] and min(row) >= REST and max(row) < 2**56


class Intake:
    def __init__(self, span: tuple[int, int] | None = None) -> None:
        """Given a span, it cuts work at its edges, and keeps the collectives that end inside it."""
        self.members, self.operations, self.lines = Members(), Operations(), Lines()
        self.rows = 0
        """How many rows of calls it holds."""
        self._since, self._until = span or (0, 2**63 - 1)
        self._has_span = span is not None
        self._parts: list[Calls] = []

    def add(self, batch: Batch[Event]) -> bool:
        """Takes any batch, and returns whether it was of use."""
        if batch.type is Process:
            for process in events_of(Process, [batch]):
                self.members.add_process(process)
        elif batch.type is Collective:
            self._add_collectives(batch)
        elif batch.type is RankSummary:
            for summary in events_of(RankSummary, [batch]):
                self._add_summary(summary)
        elif batch.has(Trait.GPU_WORK):
            communicates = batch.type is Kernel and any(map(is_communication, batch.texts("name").values))
            if not (communicates or self.members.threads):
                return False
            self._add_work(batch, communicates)
        elif batch.type is Pause:
            for pause in batch.where(batch.timed):
                if not self.members.is_summarised(pause.pid):
                    self.members.add_pause(pause.pid, pause.start_ns, pause.end_ns)
        elif batch.type is HostSample and self.members.threads:
            self._add_samples(batch)
        else:
            return False
        return True

    def calls(self) -> Calls:
        """Returns the calls that it holds, each once, in the order in which they came."""
        summarised = np.array([member.summaries is not None for member in self.members.all], bool)
        self.keep(without_repeats(Calls.concat(self._parts), summarised))
        return self._parts[0]

    def reduce_after(self, earlier: Members, whole: Members) -> None:
        """Drops its single kernels. `whole` must have those, and also the kernels that started earlier and later."""
        calls, lines = self.calls(), self.lines
        for index, rows in groups_of(calls.member):
            calls.overlap[rows] = whole.same_as(self.members.all[index]).computing(calls.start[rows], calls.end[rows])
        self.members.reduce_after(earlier)
        self.lines = Lines()
        self.lines.update(lines)

    def update(self, later: "Intake") -> None:
        """Adds what has been reduced after this."""
        self.members.update(later.members)
        self.lines.update(later.lines)
        if (calls := Calls.concat(later._parts)).rows:
            members = np.array([self.members.same_as(member).index for member in later.members.all])
            operations = np.array([self.operations.number(operation) for operation in later.operations.all])
            calls = calls._replace(member=members[calls.member], operation=operations[calls.operation])
            self._add_calls(calls.take(calls.member >= 0))

    def keep(self, calls: Calls) -> None:
        """Replaces the calls that it holds."""
        self._parts, self.rows = [calls], calls.rows

    def _add_calls(self, calls: Calls) -> None:
        if self._has_span:
            calls = calls.take((calls.end >= self._since) & (calls.end < self._until))
        self._parts.append(calls)
        self.rows += calls.rows
        if len(self._parts) > _MAX_PARTS:
            self.keep(Calls.concat(self._parts))

    def _near(self, batch: Batch[Event]) -> Batch[Event]:
        if not self._has_span:
            return batch.where(batch.timed)
        return batch.where(batch.timed & (batch["end_ns"] >= self._since) & (batch["start_ns"] < self._until))

    def _follow(self, pids: Array) -> None:
        for pid in np.unique(pids).tolist():
            self.members.follow(pid)

    def _by_member(self, batch: Batch[Event]) -> Iterator[tuple[Member, Array | slice]]:
        if not len(batch):
            return
        gpu, gpus = batch.texts("gpu")
        codes, keys = distinct_rows([batch["pid"], gpu])
        for code, rows in [(0, slice(None))] if len(keys) == 1 else groups_of(codes):
            if member := self.members.get(keys[code][0], gpus[keys[code][1]]):
                self.members.add_threads(member.pid, batch["tid"][rows])
                yield member, rows

    def _add_work(self, batch: Batch[Event], may_communicate: bool) -> None:
        batch = self._near(batch)
        starts, ends = batch["start_ns"], batch["end_ns"]
        if self._has_span:
            starts, ends = starts.clip(self._since), ends.clip(max=self._until)
        communicates = batch.texts("name").test(is_communication) if may_communicate else np.zeros(len(batch), bool)
        self._follow(batch["pid"][communicates])
        owners = np.full(len(batch) * may_communicate, -1)
        for member, rows in self._by_member(batch):
            member.busy.add(starts[rows], ends[rows])
            if (own := communicates[rows]).any():
                owners[rows] = member.index
                member.comm.add(starts[rows][own], ends[rows][own])
                rows = np.arange(len(batch))[rows][~own]
            if batch.type is Kernel and len(starts[rows]):
                if member.new_kernels >= _STORE_OVERLAPS_EVERY:
                    self._store_overlaps(member)
                member.new_kernels += len(starts[rows])
                member.compute.add(starts[rows], ends[rows])
                self._add_kernel_lines(member, batch, rows)
        if may_communicate and len(found := np.flatnonzero(communicates & (owners >= 0))):
            self._add_calls(kernel_calls(batch, found, owners[found], self.operations))

    def _store_overlaps(self, member: Member) -> None:
        """A call may wait to be matched for longer than its member's kernels are remembered."""
        self.keep(calls := Calls.concat(self._parts))
        rows = (calls.member == member.index) & (calls.overlap < 0) & (calls.end <= member.overlaps_due_ns)
        calls.overlap[rows] = member.computing(calls.start[rows], calls.end[rows])
        member.new_kernels, member.overlaps_due_ns = 0, member.compute.merged().last or 0

    def _add_kernel_lines(self, member: Member, kernels: Batch[Event], rows: Array | slice) -> None:
        codes, sites = kernels.texts("site")
        if any(sites) and not member.summaries:
            codes, starts, ends = codes[rows], kernels["start_ns"][rows], kernels["end_ns"][rows]
            totals, firsts, lasts = sums(codes, ends - starts, len(sites)), *np.full((2, len(sites)), [[2**62], [0]])
            np.minimum.at(firsts, codes, starts)
            np.maximum.at(lasts, codes, ends)
            for code in np.flatnonzero(totals).tolist():
                self.lines.add(member.pid, Line(sites[code], GPU), firsts[code], lasts[code], totals[code])

    def _add_collectives(self, batch: Batch[Event]) -> None:
        batch = self._near(batch)
        self._follow(batch["pid"])
        owners = np.full(len(batch), -1)
        for member, rows in self._by_member(batch):
            owners[rows] = member.index
            # Its kernels say the same, unless they were filtered out or ran in a graph that was traced whole.
            for own in (member.busy, member.comm):
                own.add(batch["start_ns"][rows].clip(self._since), batch["end_ns"][rows].clip(max=self._until))
            largest = batch["size"][rows].argmax()
            if (size := int(batch["size"][rows][largest])) > member.place[0]:
                member.place = size, int(batch["rank"][rows][largest])
        if (known := owners >= 0).any():
            self._add_calls(collective_calls(batch.where(known), owners[known], self.operations))

    def _add_samples(self, batch: Batch[Event]) -> None:
        """Threads that launch nothing are left out, since one rank often has an idle one that the others lack."""
        batch = self._near(batch)
        columns = (batch[name].tolist() for name in ("pid", "tid", "worker", "site", "reason", "start_ns", "end_ns"))
        for pid, tid, worker, site, reason, start, end in zip(*columns, strict=True):
            if worker < 0 and tid in self.members.threads.get(pid, ()) and not self.members.is_summarised(pid):
                self.lines.add(pid, Line(site, reason), start, end, end - start)

    def _add_summary(self, summary: RankSummary) -> None:
        if not (summary.timed and summary.end_ns > self._since and summary.start_ns < self._until):
            return
        self.members.follow(summary.pid)
        if not (member := self.members.get(summary.pid, summary.gpu)):
            return
        if not member.summaries and member.span()[0]:
            # Its own events came first, and its summaries repeat them.
            self.lines.take([member.pid], 2**62)
        member.add_summary(summary)
        if summary.paused_ns > 0:
            self.members.add_pause(member.pid, summary.start_ns, summary.start_ns + summary.paused_ns)
        for site, reason, total_ns in summary.lines:
            self.lines.add(member.pid, Line(site, reason), summary.start_ns, summary.end_ns, total_ns)
        if rows := [row for row in summary.calls if _is_usable(row, len(summary.operations))]:
            table = np.array([(member.index, Origin.SUMMARY, *row) for row in rows], np.int64)
            calls = Calls(*table.T)
            numbers = np.array([self.operations.number(Operation(*fields)) for fields in summary.operations])
            self._add_calls(calls._replace(operation=numbers[calls.operation], end=summary.end_ns - calls.end))
