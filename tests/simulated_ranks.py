"""The events of a made-up job of many ranks, whose waiting is known exactly."""

import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import anyio

from streamprof import Batch, Collective, Communicator, Gpu, HostSample, Kernel, Process, Profiler
from streamprof.analysis.analysis import Analysis
from streamprof.api.entry_points import _session
from streamprof.model.source import Source

EPOCH, US, MS, SECOND = 1_700_000_000 * 10**9, 10**3, 10**6, 10**9
MB = 10**6


def pid_of(rank):
    return 1000 + rank


def process(rank, size, at=EPOCH, **fields):
    fields = {"state": "running", "host": "host", "rank": rank, "gpus": (Gpu(0, f"GPU-{rank}", "GPU"),)} | fields
    return Process("python", at, at, pid_of(rank), world_size=size, **fields)


def sample(rank, start, end, site, reason="sleep", **fields):
    return HostSample("main", start, end, pid_of(rank), site=site, reason=reason, **{"tid": pid_of(rank)} | fields)


def inside(rank, size, since, now, name="all_reduce", **fields):
    """The state of a rank that is in collective number 1,042."""
    known = {"communicator": "world", "rank": rank, "sequence": 1042, "entered": 1043, "bytes": 25 * MB}
    return Communicator(name, since, now, pid_of(rank), size=size, **known | {"site": "/job/train.py:30"} | fields)


def outside(rank, size, now, **fields):
    """The state of a rank that has yet to call it."""
    return inside(rank, size, now, now, "", **{"entered": 1042, "bytes": 0, "site": ""} | fields)


def batches(events):
    kinds = defaultdict(list)
    for event in events:
        kinds[event.kind].append(event)
    return [Batch.of(own) for own in kinds.values()]


def analysed(*groups):
    analysis = Analysis()
    for events in groups:
        for batch in batches(events):
            analysis.add(batch)
    return analysis.report()


class Ranks:
    """Each rank has one stream. `waiting` is each one's true waiting time."""

    def __init__(self, size, *, described=True, clocks=None, gpu=None, at=EPOCH):
        """Unless it is `described`, collectives have only their kernels. `clocks` are how far ahead some ranks' are."""
        self.size, self._described, self._clocks, self._gpu = size, described, clocks or {}, gpu
        self.now, self.waiting, self._sequences = [at] * size, Counter(), Counter()
        self.events = [process(rank, size, at, host=f"host{self._clocks.get(rank, '')}") for rank in range(size)]

    def _spend(self, rank, length):
        self.now[rank] += length
        end = self.now[rank] + self._clocks.get(rank, 0)
        return end - length, end

    def _own(self, rank):
        return {"pid": pid_of(rank), "tid": pid_of(rank), "gpu": self._gpu or f"GPU-{rank}"}

    def compute(self, length, ranks=None, site="/job/train.py:20"):
        for rank in range(self.size) if ranks is None else ranks:
            span = self._spend(rank, length)
            self.events += [Kernel("gemm", *span, site=site, **self._own(rank))]
            self.events += [sample(rank, *span, "/job/train.py:40", "wait")]

    def sleep(self, length, ranks, site="/job/train.py:16"):
        self.events += [sample(rank, *self._spend(rank, length), site) for rank in ranks]

    def collective(self, transfer, ranks=None, name="all_reduce", bytes=25 * MB, communicator="world"):
        ranks = list(range(self.size) if ranks is None else ranks)
        last = max(self.now[rank] for rank in ranks)
        for place, rank in enumerate(ranks):
            self.waiting[rank] += last - self.now[rank]
            span = self._spend(rank, last - self.now[rank] + transfer)
            self.events += [Kernel(f"ncclDevKernel_{name}", *span, **self._own(rank))]
            self.events += [sample(rank, *span, "/job/train.py:40", "wait")]
            if self._described:
                fields = {"communicator": communicator, "rank": place, "size": len(ranks), "bytes": bytes}
                self.events += [
                    Collective(name, *span, sequence=self._sequences[communicator], **fields | self._own(rank))
                ]
        self._sequences[communicator] += 1

    def train(self, steps, late=(), by=50 * MS, compute=100 * MS, transfer=5 * MS):
        """The late ranks sleep as each step begins, which is long before its collective."""
        for _ in range(steps):
            self.sleep(by, late)
            self.compute(compute)
            self.collective(transfer)
        return self

    def take(self):
        events, self.events = self.events, []
        return events


class Fed(Source):
    """A live source of whatever it is given."""

    mode, title = "live", "a made-up job"

    def __init__(self):
        self._sink, self._stopped = None, anyio.Event()

    async def send(self, events):
        while not self._sink:
            await anyio.sleep(0.001)
        for batch in batches(events):
            await self._sink.publish(batch)

    async def hang(self, ranks, size, absent, since):
        """Reports as a collector does, until it is cancelled."""
        while True:
            now = time.time_ns()
            states = [outside(rank, size, now) if rank == absent else inside(rank, size, since, now) for rank in ranks]
            await self.send(states)
            await self.send([sample(absent, since, now, "/job/train.py:16")] * (absent in ranks))
            await anyio.sleep(0.5)

    async def run(self, sink):
        self._sink = sink
        await self._stopped.wait()

    async def stop(self, *, hurry):
        self._stopped.set()

    async def start(self): ...
    async def flush(self): ...
    def close(self): ...


@asynccontextmanager
async def fed():
    async with _session(Profiler(source := Fed())) as profiler:
        yield profiler, source
