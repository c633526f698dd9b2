"""The one analysis behind every figure that streamprof shows."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from streamprof.analysis import step_figures
from streamprof.analysis.call_tree import CallTree, Flame
from streamprof.analysis.collectives.analysis import CollectiveAnalysis
from streamprof.analysis.counters import Counters
from streamprof.analysis.devices import Devices
from streamprof.analysis.findings import find
from streamprof.analysis.findings.evidence import Evidence
from streamprof.analysis.hardware import hardware_of
from streamprof.analysis.idle_lines import IdleAt
from streamprof.analysis.origins import Origins
from streamprof.analysis.overlong import OverlongKernels
from streamprof.analysis.places import Places
from streamprof.analysis.report import Report
from streamprof.analysis.slices import Slices
from streamprof.analysis.stats import Cut, cut_to_span
from streamprof.analysis.time_use import TimeAnalysis, TimeUse
from streamprof.analysis.totals import EventTotals
from streamprof.analysis.units import describe_coverage
from streamprof.analysis.verdict import verdict
from streamprof.analysis.work_keys import WorkKeys
from streamprof.model.batch import Batch, events_of, without_entries
from streamprof.model.columns import Array
from streamprof.model.events import (
    Event,
    HostSample,
    Kernel,
    Loss,
    Memory,
    Pause,
    Process,
    Sample,
    Step,
    Summary,
    Trait,
)


def _processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count:,} processes"


class Analysis:
    """Takes batches in any order, and reports at any time.

    Given a span, it cuts GPU work at the span's edges and counts it where it starts. Everything else counts whole,
    where it ends. So adjacent spans add up to the whole. Means, percentiles and maxima are always of whole events.
    """

    def __init__(
        self,
        span: tuple[int, int] | None = None,
        *,
        brief: bool = False,
        overlapping: bool = False,
        flame_graphs: bool = True,
        steps: bool = True,
        kernels_per_step: float = 0,
        sliced: bool = False,
        keys: WorkKeys | None = None,
    ) -> None:
        """With `brief` and a span, it skips the costliest parts: GPU work's tables and the causes of idle time.

        With `overlapping`, every range and call that overlaps the span is counted, and cut at its edges. Their counts
        then do not add up over adjacent spans. Without `flame_graphs`, it keeps sites and not whole stacks.
        Without `steps`, it looks for none, and its findings are of all its time. `kernels_per_step` is the size of the
        run's steps around the span, if that is known. A far shorter loop is then not taken for the steps.

        With `sliced` and no span, `add_together` also keeps `slices`. `keys` continues another analysis's numbering.
        """
        self._overlapping = overlapping
        self.span = span
        self._brief = brief
        self._totals = EventTotals()
        self.tables = self._totals.tables
        self.devices = Devices(whole_run=span is None)
        self._origins = Origins(self._totals, keys or WorkKeys(Places(CallTree() if flame_graphs else None)))
        self._steps, self._kernels_per_step = steps and not brief, kernels_per_step
        self._time = TimeAnalysis(self._origins.keys, span, steps=self._steps)
        self._use: TimeUse | None = None
        """What `_time` makes of the events so far, if that has been asked for."""
        self._counters = Counters()
        self.collectives = CollectiveAnalysis(span, brief=brief)
        self.slices = Slices(self._time, self._origins.places, self.collectives.members) if sliced else None
        self._overlong = OverlongKernels()
        self._lost = self._untimed = self._late = 0
        self._incomplete: dict[str, set[int]] = {"vanished": set(), "cut_off": set()}
        self.now_ns = 0
        """For a live source, the present time. Pauses that have not ended are taken to last until then."""

    def add(self, batch: Batch[Event]) -> None:
        if batch.type is Step:  # An export has them, but they are found again, and are no event of the job's.
            return None
        self._use = None
        self.collectives.add(batch)
        if batch.type is Process:
            return self._add_processes(batch)
        batch = without_entries(batch)
        timed = batch.timed
        if batch.type is Loss:
            self._lost += batch.weight
        else:
            self._untimed += len(batch) - int(timed.sum())
        if len(batch := batch.where(timed)) and not batch.has(Trait.STATE):
            # Events outside the span still explain the gaps at its edges.
            keys = None
            if not self._brief:
                keys = self._origins.keys.of(batch) if batch.has(Trait.GPU_WORK) else None
                self._time.add(batch, keys)
            if self.slices:
                self.slices.add(batch, keys)
            self._count(batch, keys)
        return None

    def add_together(self, batches: Sequence[Batch[Event]]) -> None:
        """Adds batches that cover the same stretch of time, however large they are and whatever their order."""
        if self.slices:
            self.slices.plan(batches)
        with self._time.holding_back():
            for batch in batches:
                self.add(batch)
        if self.slices and self.slices.must_stop:
            self.slices.stop()
            self.slices = None
        elif self.slices:
            self.slices.finish_due()

    def add_late(self, batch: Batch[Event]) -> None:
        """Counts timed events here although they belong to an earlier span, which has already been reported.

        Only their time before this span is added: `add` takes the rest.
        """
        batch = without_entries(batch)
        self._late += len(batch)
        ends = np.minimum(batch["end_ns"], self.span[0]) if self.span else batch["end_ns"]
        cut = Cut(np.minimum(batch["start_ns"], ends), ends, np.ones(len(batch), bool))
        self._totals.add(batch, cut, self._origins.keys.of(batch) if batch.has(Trait.GPU_WORK) else None)

    def report(self, spans: dict[str, tuple[int, int]] | None = None) -> Report:
        """`spans` gives each GPU a span other than that of its own work."""
        use = self._time_use()
        gap_statistics = {gpu: use.gaps[code] for gpu, code in self._time.backlog.gpus.items()}
        late = self._late + self._time.late
        devices = self.devices.rows(self.devices.spans() if spans is None else spans, gap_statistics)
        span = self._reported_span()
        # For a GPU that sends only summaries, the paused time comes from those.
        coverage = min(
            [
                self.devices.pauses.coverage(*span)
                if self.span
                else self.devices.pauses.whole_coverage(*span, self.now_ns),
                *(device.traced_ns / device.span_ns for device in devices if device.paused_ns),
            ]
        )
        collectives = self.collectives.results()
        models = {hardware_of(device.name) for device in devices}
        idle = list(self._idle_lines(use))
        report = Report(
            *span,
            counts=dict(self._totals.counts),
            total_ns=dict(self._totals.total_ns),
            lost=self._lost,
            untimed=self._untimed,
            late=late,
            coverage=coverage,
            devices=devices,
            findings=[],
            kernels=self.tables.kernels(models.pop() if len(models) == 1 else None),
            api=self.tables.api(),
            copies=self.tables.copies(),
            ranges=self.tables.ranges(),
            errors=self.tables.errors(),
            notes=self._notes(late, coverage),
            sites=self._origins.sites(idle),
            library_sites=self._origins.library_sites(idle),
            operators=self._origins.operators(),
            stages=self._origins.stages(),
            ranks=collectives.ranks,
            collectives=collectives.collectives,
            hangs=collectives.hangs,
            classes=self._origins.classes(),
            counters=self._counters.rows(),
            steps=step_figures.steps(use.run, self._time),
        )
        if report.steps:
            report.steady = step_figures.steady(use.run, self._time, self._origins, span)
        if not self._brief:
            evidence = Evidence(report, collectives, use.run, self._time, self._origins)
            report.findings, report.tracing_share = find(evidence), evidence.tracing_share
            report.verdict = verdict(report, looked_for_steps=self._steps, is_part=self.span is not None)
        return report

    def flames(self, of: Literal["gpu", "idle"]) -> list[Flame]:
        """Returns the bars of a flame graph of GPU time or of idle time. Time with no stack is left out."""
        if of == "gpu":
            return self._origins.gpu_flames()
        return self._origins.idle_flames(self._idle_lines(self._time_use()))

    def step_bars(self) -> list[step_figures.StepBar]:
        """Returns the steps that `report().steps` describes, in order. Past about 2,000, neighbours share a bar."""
        return step_figures.bars(self._time_use().run)

    def step_edges(self) -> dict[int, Array]:
        """Returns for each process the start of its latest few hundred steps, and the end of each."""
        return self._time_use().run.edges

    def kernels_per_step(self, span: tuple[int, int]) -> float:
        """Returns how many kernels the steps in a span have, or 0 if it is mostly outside the steps."""
        return self._time_use().run.kernels_per_step(span)

    def _reported_span(self) -> tuple[int, int]:
        return self.span or self._totals.extent or (0, 0)

    def _time_use(self) -> TimeUse:
        if self._use is None:
            self._use = use = self._time.results()
            if self.span and use.run.span and use.run.is_inside_steps_of(self._kernels_per_step_around(use.run.pid)):
                use.run = use.run.without_steps()
        return self._use

    def _kernels_per_step_around(self, pid: int) -> float:
        return self._kernels_per_step

    def _idle_lines(self, use: TimeUse) -> Iterator[IdleAt]:
        parts = (use.run.start_up, use.run.steady, use.run.rest)
        accounts = (account for accounts in parts for account in accounts.values())
        return (idle for one in accounts for idle in one.lines.totals(self._origins.places, self._time.stalls))

    def _add_processes(self, batch: Batch[Event]) -> None:
        self._time.add_processes(batch)
        for process in events_of(Process, [batch]):
            self.devices.add_process(process)
            if (pids := self._incomplete.get(process.state)) is not None and len(pids) < 1000:
                pids.add(process.pid)

    def _count(self, batch: Batch[Event], keys: Array | None) -> None:
        """Adds timed events to all the figures that do not come from the analysis of time."""
        if batch.type is HostSample and not self._brief:
            self._totals.add_fetching(batch, self._origins.places, self.span)
        if batch.has(Trait.GPU_WORK):
            self._add_work(batch, keys)
        elif batch.type is Pause:
            for pause in batch:
                self.devices.pauses.add(pause)
        elif self.span and self._overlapping and batch.has(Trait.THREAD_LANE):
            self._add_overlapping(batch, self.span)
        elif not batch.has(Trait.CONTROL):
            self._add_whole(batch)

    def _add_work(self, batch: Batch[Event], keys: Array | None) -> None:
        """A brief analysis has no `keys`."""
        whole, cut = batch, None
        if self.span:
            batch, cut = cut_to_span(batch, *self.span)
            if not len(batch):
                return
        elif batch.type is Kernel:
            self._overlong.add(batch)
        if keys is None:
            self._totals.count(batch, cut)
        else:
            self._totals.add(batch, cut, keys if batch is whole else self._origins.keys.of(batch))
        self.devices.add_work(batch, *(cut[:2] if cut else (batch["start_ns"], batch["end_ns"])))

    def _add_overlapping(self, batch: Batch[Event], span: tuple[int, int]) -> None:
        batch, cut = cut_to_span(batch, *span)
        if len(batch):
            self._totals.add(batch, cut._replace(counted=np.ones(len(batch), bool)))

    def _add_whole(self, batch: Batch[Event]) -> None:
        if self.span:
            batch = batch.where((batch["end_ns"] >= self.span[0]) & (batch["end_ns"] < self.span[1]))
        if len(batch):
            self._totals.add(batch)
            if batch.type is Sample:
                self._counters.add(batch)
            elif batch.type is Memory:
                self.devices.add_memory(batch)
            elif batch.type is Summary:
                for event in events_of(Summary, [batch]):
                    self.devices.add_summary(event)

    def _notes(self, late: int, coverage: float) -> list[str]:
        summarised, graphs = self.devices.summarised, self._totals.counts["graph"]
        vanished, cut_off = len(self._incomplete["vanished"]), len(self._incomplete["cut_off"])
        notes = {
            describe_coverage(coverage): coverage < 1,
            f"{summarised:,} GPUs sent only summaries, so their work is in no count or table.": summarised,
            f"{self._lost:,} events were lost, so counts and busy time are too low and idle time too high.": self._lost,
            f"{self._untimed:,} events have no usable times, and are in no count or total.": self._untimed,
            f"{late:,} events came very late. They are counted, but idle time and its causes are approximate.": late,
            f"{graphs:,} graph replays were traced whole, so their kernels are not timed or in any table.": graphs,
            f"{_processes(vanished)} died suddenly, so last events may be missing.": vanished,
            f"{_processes(cut_off)} went on running after tracing ended, so later work is missing.": cut_off,
        }
        return [note for note, applies in notes.items() if applies] + self._overlong.notes()
