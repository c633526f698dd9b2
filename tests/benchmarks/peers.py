"""What streamprof costs beside a bare CUPTI client, torch.profiler and Proton, and how soon its events arrive.

    python tests/benchmarks/peers.py [--standin]

Each tracer has a process, and they take turns. A slowdown is the best traced step over the best before tracing began,
in the same process; the spread is from that to the median and the worst of the rounds' bests. streamprof has its
defaults, a recording and a client that asks what the dashboard asks.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from full_rate import poll_like_the_dashboard
from jobs import NAMES, ON_STANDIN, dormant, plain
from tracers import build_floor

ROUNDS = 8
SECONDS_A_TURN = 0.12
# With the percentile of its delays that is reported.
QUEUES = {"queued": 99, "beside": 95}


class Peer:
    def __init__(self, *tracer):
        self._tracer = tracer

    async def open(self, stack, folder):
        self.job = await stack.enter_async_context(plain())

    async def start(self):
        if self._tracer:
            await self.job.call("start", *self._tracer)

    async def turn(self, name, seconds):
        return await self.job.call("best", name, seconds)

    async def stop(self):
        await self.job.call("tracing.close")


class Streamprof:
    def __init__(self, *, read_ahead=False, **options):
        self._trial, self._options = str(int(read_ahead)), options
        self._running = None
        self.delays_ms = defaultdict(list)

    async def open(self, stack, folder):
        with patch.dict(os.environ, STREAMPROF_READ_AHEAD_TRIAL=self._trial):
            self.job = await stack.enter_async_context(dormant(**self._options))
        await self.job.profiler.record(f"{folder}/{id(self)}.arrows")
        self._url = await self.job.profiler.serve()
        self._watcher = asyncio.create_task(self._watch(self.job.profiler.batches("kernel")))

    async def _watch(self, batches):
        async for batch in batches:
            self.delays_ms[self._running].append((time.time_ns() - batch["end_ns"]) / 1e6)

    async def start(self):
        await self.job.profiler.resume()

    async def turn(self, name, seconds):
        self._running, page = name, asyncio.create_task(poll_like_the_dashboard(self._url))
        best = await self.job.call("best", name, seconds)
        await self.job.profiler.flush()
        page.cancel()
        # Its analysis ends before another tracer's turn.
        await self.job.profiler.analyze().report()
        return best

    async def stop(self):
        await self.job.profiler.pause()


async def rounds(tools):
    """Each tool's best step in each round, by workload."""
    bests = defaultdict(list)
    for _ in range(ROUNDS):
        for name in NAMES:
            for title, tool in tools.items():
                bests[title, name].append(await tool.turn(name, SECONDS_A_TURN))
    return bests


def table(title, columns, rows):
    print(f"\n| {title} |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def spread(before, after):
    return "{:.3f} ({:.2f}, {:.2f})".format(*np.percentile(after, [0, 50, 100]) / min(before))


async def main(folder):
    floor = build_floor(folder)
    ours = {
        "streamprof": Streamprof(detach=True),
        "streamprof, reading ahead": Streamprof(read_ahead=True),
        "streamprof, reading ahead, one buffer": Streamprof(read_ahead=True, per_thread_buffers=False),
    }
    tools = {"unprofiled": Peer(), "the floor": Peer("floor", floor, 10), "never flushing": Peer("floor", floor, 0)}
    tools |= ours | ({} if ON_STANDIN else {"torch.profiler": Peer("torch_profiler"), "Proton": Peer("proton")})
    async with AsyncExitStack() as stack:
        for tool in tools.values():
            await tool.open(stack, folder)
        print((await asyncio.gather(*(tool.job.call("workloads.describe") for tool in tools.values())))[0])

        before = await rounds(tools)
        print("untraced, ms:", {name: round(min(before["unprofiled", name]) / 1e6, 2) for name in NAMES}, flush=True)
        rows = {title: [spread(before["unprofiled", name], before[title, name]) for name in NAMES] for title in tools}
        table("Before tracing, against the unprofiled process", NAMES, rows)
        megabytes = {title: await tool.job.call("megabytes") for title, tool in tools.items()}
        for tool in tools.values():
            await tool.start()
        after = await rounds(tools)
        rows = {title: [spread(before[title, name], after[title, name]) for name in NAMES] for title in tools}
        table("Slowdown (median, worst)", NAMES, rows)

        percentiles = dict.fromkeys(NAMES, 99) | QUEUES
        for title, tool in ours.items():
            for name in QUEUES:
                await asyncio.sleep(0.5)
                await tool.turn(name, 0)
            rows[title] = [f"{np.percentile(np.hstack(tool.delays_ms[n]), p):.0f}" for n, p in percentiles.items()]
        columns = [f"{name}, p{percentile}" for name, percentile in percentiles.items()]
        table("ms from a kernel's end to a subscriber", columns, {title: rows[title] for title in ours})

        for title, tool in tools.items():
            added, began = await tool.job.call("megabytes") - megabytes[title], time.perf_counter()
            await tool.stop()
            rows[title] = [f"{added:.0f}", f"{(time.perf_counter() - began) * 1000:.0f}"]
        table("", ["MB added to the job", "ms to stop"], rows)

        stopped = {title: tools[title] for title in ("unprofiled", "the floor", "streamprof")}
        after = await rounds(stopped)
        rows = {title: [spread(before[title, name], after[title, name]) for name in NAMES] for title in stopped}
        table("After stopping", NAMES, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
