"""Whether the analysis keeps up with two ranks' graphs when the GIL is slow to come back.

    python tests/benchmarks/contention.py [KERNELS_A_SECOND [SECONDS [MILLISECONDS]]]

Each rank replays a graph of four branches. There is a recording and a dashboard, and another thread keeps the GIL for
so many milliseconds at a time, asleep, so that it takes no core.
"""

import asyncio
import ctypes
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from full_rate import poll_like_the_dashboard
from intake import Replay
from support import usage

from streamprof import ApiCall, Batch, Frame, Kernel, Process, Profiler
from streamprof.api.entry_points import _session
from streamprof.cli.allocator import keep_freed_memory
from streamprof.model import stacks

PIDS, NODES, BRANCHES, REPLAYS_AT_ONCE = (10, 11), 1000, 4, 8
ORIGIN = {"stack": (Frame("/job/serve.py", 26, "<module>"),), "site": "/job/serve.py:26"}
STACK = stacks.encode(ORIGIN["stack"])


def replays(pid, launches, jitter):
    """The kernels and the calls of the replays that are launched at some times."""
    node, count = np.tile(np.arange(NODES), len(launches)), NODES * len(launches)
    launched = np.repeat(launches, NODES)
    starts = launched + 900_000 + node // BRANCHES * 2600 + node % BRANCHES * 600 + jitter.integers(900, size=count)
    times = {"start_ns": starts, "end_ns": starts + jitter.integers(900, 1400, count), "launch_ns": launched}
    fixed = {"name": "add", "pid": pid, "tid": pid, "gpu": "gpu", "graph_id": 1, "stack": STACK, "site": ORIGIN["site"]}
    yield Batch(Kernel, count, fixed | times | {"stream": node % BRANCHES, "graph_node_id": node})
    yield Batch.of([ApiCall("cudaGraphLaunch", at, at + 10**6, pid, tid=pid, **ORIGIN) for at in launches.tolist()])


class Ranks(Replay):
    def __init__(self, rate, seconds):
        self.period_ns, self.seconds, self.kernels = round(len(PIDS) * NODES / rate * 1e9), seconds, 0

    async def run(self, hub):
        began, jitter = time.time_ns(), np.random.default_rng(0)
        ranks = [Process("python", began, began, pid, rank=rank, world_size=2) for rank, pid in enumerate(PIDS)]
        await hub.publish(Batch.of(ranks))
        done = 0
        while (elapsed := time.time_ns() - began) < self.seconds * 1e9:
            launches = began + np.arange(done, done := elapsed // self.period_ns + 1) * self.period_ns
            for rank, pid in enumerate(PIDS):
                for batch in replays(pid, launches + rank * self.period_ns // 2, jitter):
                    await hub.publish(batch)
            self.kernels = done * NODES * len(PIDS)
            await asyncio.sleep(REPLAYS_AT_ONCE * self.period_ns / 1e9)


def hold_the_gil(milliseconds):
    sleep_with_the_gil = ctypes.PyDLL(None).usleep
    while True:
        sleep_with_the_gil(round(milliseconds * 1000))
        time.sleep(0)


async def main(rate=840_000, seconds=20, milliseconds=1):
    if milliseconds:
        threading.Thread(target=hold_the_gil, args=[milliseconds], daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        async with _session(Profiler(source := Ranks(rate, seconds)), start=False) as profiler:
            await profiler.record(f"{folder}/a.arrows")
            page = asyncio.create_task(poll_like_the_dashboard(await profiler.serve()))
            await profiler._start()
            status, figures = await page
    print(f"Of {source.kernels:,} kernels, the analysis lost {figures['lost']:,} and the rest {status['lost']:,}.")
    print(f"streamprof ended with {usage('self')[1]:.0f} MB.")


if __name__ == "__main__":
    keep_freed_memory()
    asyncio.run(main(*map(float, sys.argv[1:])))
