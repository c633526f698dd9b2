"""Each GPU's busy time, launch delays and memory."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from streamprof.analysis.collectives.libraries import is_communication
from streamprof.analysis.idle import GapStatistics
from streamprof.analysis.intervals import IntervalSet, union
from streamprof.analysis.pauses import Pauses
from streamprof.analysis.results import Cause, Device, Timing
from streamprof.analysis.stats import Stats
from streamprof.analysis.summaries import Summaries
from streamprof.analysis.tables import timing
from streamprof.model.batch import Batch
from streamprof.model.columns import Array
from streamprof.model.events import Event, Kernel, Memory, Process, Summary

_MAX_CAUSES = 20
OTHERS = "(others)"
_MAX_PROCESSES = 16_384


class _Gpu:
    def __init__(self) -> None:
        self.busy, self.comm, self.compute = IntervalSet(), IntervalSet(), IntervalSet()
        self.kernels: IntervalSet | None = None
        """The union of all kernels. It is the same as `compute` until there is communication."""
        self.summaries = Summaries()
        """These stand in for the unions while the GPU's own events have not been seen."""
        self.pids: set[int] = set()
        self.live_by_pid: dict[int, int] = {}
        self.peak_bytes = 0

    @property
    def summarised(self) -> bool:
        return self.busy.first is None

    def totals(self) -> Sequence[int]:
        """Returns the busy, compute, communication and overlap times."""
        if self.summarised:
            return self.summaries.totals
        compute, comm = self.compute.total, self.comm.total
        return self.busy.total, compute, comm, comm + compute - self.kernels.total if self.kernels else 0

    def unions(self) -> Sequence[IntervalSet]:
        self.kernels = self.kernels or self.compute.copy()
        return self.busy, self.comm, self.compute, self.kernels

    def add_kernels(self, starts: Array, ends: Array, communicates: Array) -> None:
        every = computing = union(starts, ends)
        if communicates.any():
            self.kernels = self.kernels or self.compute.copy()
            self.comm.add(starts[communicates], ends[communicates])
            computing = starts[~communicates], ends[~communicates]
        self.busy.add(*every)
        self.compute.add(*computing)
        if self.kernels is not None:
            self.kernels.add(*every)


class Devices:
    def __init__(self, *, whole_run: bool) -> None:
        """In a whole run, a process that has ended has no live memory, even if its allocations arrive after that."""
        self._whole_run = whole_run
        self._ended: set[int] = set()
        self.pauses = Pauses()
        self._gpus: defaultdict[str, _Gpu] = defaultdict(_Gpu)
        self._delays = Stats(10_000, "")
        self._names: dict[str, str] = {}
        self._ranks: dict[tuple[str, int], int] = {}

    def add_process(self, process: Process) -> None:
        self.pauses.add_process(process)
        self._ended.discard(process.pid)
        if self._whole_run and process.state != "running" and len(self._ended) < _MAX_PROCESSES:
            self._ended.add(process.pid)
        for gpu in process.gpus:
            self._names[gpu.uuid] = gpu.name
            if process.rank >= 0 and len(self._ranks) < _MAX_PROCESSES * 8:
                self._ranks[gpu.uuid, process.pid] = process.rank
            if process.state != "running" and gpu.uuid in self._gpus:
                self._gpus[gpu.uuid].live_by_pid.pop(process.pid, None)

    def add_work(self, batch: Batch[Event], starts: Array, ends: Array) -> None:
        """Adds GPU work. `starts` and `ends` are the batch's times, cut to the span that is analysed."""
        codes, uuids = batch.texts("gpu")
        communicates = batch.texts("name").test(is_communication)
        for code, uuid in enumerate(uuids):
            gpu, rows = self._gpus[uuid], slice(None) if len(uuids) == 1 else codes == code
            if batch.type is Kernel:
                gpu.add_kernels(starts[rows], ends[rows], communicates[rows])
            else:
                gpu.busy.add(starts[rows], ends[rows])
            if len(gpu.pids) < _MAX_PROCESSES:
                pids = batch["pid"][rows]
                gpu.pids.update(pids[np.diff(pids, prepend=-2) != 0].tolist())
        # A graph's later nodes wait for its earlier ones, which is not a delay.
        launched = (batch["launch_ns"] > 0) & (batch["graph_id"] == 0)
        if batch.type is Kernel and launched.any():
            delays = np.maximum(batch["start_ns"] - batch["launch_ns"], 0)
            self._delays.add(codes[launched], uuids, batch["launch_ns"][launched], delays[launched])

    def reduce_after(self, earlier: "Devices") -> None:
        """Keeps only the time that its work adds to that of work which started earlier."""
        for uuid, gpu in self._gpus.items():
            for own, other in zip(gpu.unions(), earlier._gpus[uuid].unions(), strict=True):
                own.reduce_after(other)

    def update(self, later: "Devices") -> None:
        """Adds work that has been reduced after this."""
        self._delays.update(later._delays)
        for uuid, gpu in later._gpus.items():
            self._gpus[uuid].pids |= gpu.pids
            for own, other in zip(self._gpus[uuid].unions(), gpu.unions(), strict=True):
                own.update(other)

    def add_summary(self, summary: Summary) -> None:
        self._gpus[summary.gpu].summaries.add(summary)
        self._gpus[summary.gpu].pids.add(summary.pid)

    @property
    def summarised(self) -> int:
        """How many GPUs are known only from summaries."""
        return sum(gpu.summarised and gpu.summaries.first is not None for gpu in self._gpus.values())

    def add_running(self, uuid: str, name: str, start: int, end: int) -> None:
        """Counts a kernel that has not finished as busy time."""
        self._gpus[uuid].add_kernels(np.array([start]), np.array([end]), np.array([is_communication(name)]))

    def pids(self, uuid: str) -> set[int]:
        """The processes that have worked on a GPU. A window adds those of earlier windows to it."""
        return self._gpus[uuid].pids

    def add_memory(self, batch: Batch[Event]) -> None:
        assert batch.type is Memory
        for uuid, pid, live in zip(batch["gpu"], batch["pid"].tolist(), batch["live_bytes"].tolist(), strict=True):
            gpu = self._gpus[uuid]
            gpu.live_by_pid[pid] = live
            gpu.peak_bytes = max(gpu.peak_bytes, sum(gpu.live_by_pid.values()))

    def spans(self) -> dict[str, tuple[int, int]]:
        """Returns the first start and the last end of each GPU that has work."""
        unions = ((uuid, gpu.summaries if gpu.summarised else gpu.busy) for uuid, gpu in self._gpus.items())
        return {uuid: (busy.first, busy.last) for uuid, busy in unions if busy.first and busy.last}

    def classes(self, uuid: str, edges: Array) -> dict[str, Array]:
        """Splits the busy time between adjacent edges into compute, communication alone, and other work alone."""
        gpu = self._gpus[uuid]
        if gpu.summarised:
            busy, compute, comm, overlap = gpu.summaries.covered(edges)
            kernels = compute + comm - overlap
        else:
            compute, busy = gpu.compute.covered(edges), gpu.busy.covered(edges)
            kernels = gpu.kernels.covered(edges) if gpu.kernels else compute
        return {"compute": compute, "comm": np.maximum(kernels - compute, 0), "copy": np.maximum(busy - kernels, 0)}

    def ranks(self) -> dict[int, tuple[str, int]]:
        """Returns each rank's busiest GPU, and its pid."""
        working = [(uuid, pid) for uuid, pid in self._ranks if uuid in self._gpus and pid in self._gpus[uuid].pids]
        working.sort(key=lambda key: self._gpus[key[0]].totals()[0])
        return dict(sorted({self._ranks[key]: key for key in working}.items()))

    def rows(self, spans: dict[str, tuple[int, int]], gap_statistics: dict[str, GapStatistics]) -> list[Device]:
        delays = self._delays.durations()
        rows = []
        for uuid, (start, end) in spans.items():
            gpu, idle = self._gpus[uuid], gap_statistics.get(uuid, GapStatistics())
            if gpu.summarised and gpu.summaries.first and gpu.summaries.last:
                # A summary is never cut, so it keeps its own span.
                start, end = gpu.summaries.first, gpu.summaries.last
            busy, compute, comm, overlap = gpu.totals()
            summed = gpu.summarised and gpu.summaries.first
            paused = (
                gpu.summaries.paused_ns if summed else self.pauses.untraced_ns(uuid, gpu.pids, gpu.busy, start, end)
            )
            idle_ns = end - start - busy - paused
            rows.append(
                Device(
                    gpu=uuid,
                    name=self._names.get(uuid, "GPU"),
                    ranks=sorted({self._ranks[uuid, pid] for pid in gpu.pids if (uuid, pid) in self._ranks}),
                    start_ns=start,
                    span_ns=end - start,
                    busy_ns=busy,
                    idle_ns=idle_ns,
                    comm_ns=comm,
                    compute_ns=compute,
                    overlap_ns=overlap,
                    idle_causes=_causes(idle, idle_ns),
                    longest_gaps=idle.longest,
                    launch_delay=Timing(**timing(delays[uuid])) if uuid in delays else None,
                    live_bytes=sum(live for pid, live in gpu.live_by_pid.items() if pid not in self._ended),
                    peak_bytes=gpu.peak_bytes,
                    paused_ns=paused,
                )
            )
        return sorted(rows, key=lambda row: (row.ranks, row.gpu))


def _causes(idle: GapStatistics, idle_ns: int) -> list[Cause]:
    """Returns the causes, greatest first, with the smallest merged into one row. They add up to `idle_ns` exactly."""
    totals = idle.causes.copy()
    if (explained := totals.total()) > idle_ns:  # Work came too late, and filled gaps that had been explained.
        for cause, total in idle.causes.items():
            totals[cause] = total * idle_ns // explained
    for cause, total in totals.most_common()[_MAX_CAUSES:]:
        if cause.name:
            del totals[cause]
            totals[Cause(cause.cause, OTHERS)] += total
    totals[Cause("unknown")] += idle_ns - totals.total()
    rows = (Cause(cause.cause, cause.name, total) for cause, total in totals.items() if total)
    return sorted(rows, key=lambda row: (row.name == OTHERS, -row.total_ns, row.cause, row.name))
