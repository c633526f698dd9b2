"""Jobs under different tools, which take turns at the workloads so that all meet the same noise."""

import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
from full_rate import poll_like_the_dashboard
from jobs import NAMES, dormant, plain

# How many turns each tracer has, and their seconds. A shared host changes speed often, so they are many and short.
# Much more would fill torch.profiler's 128 MB of buffers, at which it stops tracing.
TURNS = {"storm": (30, 0.03), "decode": (30, 0.03), "graph": (30, 0.01), "train": (3, 0.15)}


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


class Streamprof(Peer):
    def __init__(self, **options):
        self._options = options

    async def open(self, stack, folder):
        self.job = await stack.enter_async_context(dormant(**self._options))
        await self.job.profiler.record(f"{folder}/{id(self)}.arrows")
        self._url = await self.job.profiler.serve()

    async def start(self):
        await self.job.profiler.resume()
        self._page = asyncio.create_task(poll_like_the_dashboard(self._url))

    async def delays_ms(self, name):
        async def watch():
            async for batch in batches:
                delays.append((time.time_ns() - batch["end_ns"]) / 1e6)

        await self.job.profiler.flush()
        batches, delays = self.job.profiler.batches("kernel"), []
        watcher = asyncio.create_task(watch())
        await self.turn(name, 1 if name in NAMES else 0)
        await asyncio.sleep(0.3)
        watcher.cancel()
        batches.close()
        return np.hstack(delays)

    async def stop(self):
        self._page.cancel()
        await self.job.profiler.pause()


@asynccontextmanager
async def running(tools, folder):
    """Starts each tool's job, and waits until all are ready."""
    async with AsyncExitStack() as stack:
        for tool in tools.values():
            await tool.open(stack, folder)
        print((await asyncio.gather(*(tool.job.call("workloads.describe") for tool in tools.values())))[0])
        yield


async def rounds(tools):
    """Each tool's best step in each of its turns, by workload."""
    bests = defaultdict(list)
    for name, (turns, seconds) in TURNS.items():
        for _ in range(turns):
            for title, tool in tools.items():
                bests[title, name].append(await tool.turn(name, seconds))
    return bests


def table(title, columns, rows):
    print(f"\n| {title} |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
