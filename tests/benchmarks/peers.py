"""What streamprof costs beside a bare CUPTI client, torch.profiler and Proton, and how soon its events arrive.

    python tests/benchmarks/peers.py [--standin]

Each tracer has a process, and they take turns. A slowdown is the best traced step over the best before tracing began,
in the same process; the spread is from that to the median and the worst of the rounds' bests. streamprof has its
defaults, a recording and a client that asks what the dashboard asks.
"""

import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from full_rate import poll_like_the_dashboard
from jobs import NAMES, ON_STANDIN, dormant, plain
from tracers import build_floor

# How many turns each tracer has, and their seconds. A shared host changes speed often, so they are many and short.
# Much more would fill torch.profiler's 128 MB of buffers, at which it stops tracing.
TURNS = {"storm": (30, 0.03), "decode": (30, 0.03), "graph": (30, 0.01), "train": (3, 0.15)}
PERCENTILES_OF_DELAY = dict.fromkeys([*NAMES, "queued"], 99) | {"beside": 95}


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


class Dormant:
    """Takes its turns in a peer's process, since processes differ by more than it costs."""

    def __init__(self, peer):
        self._job = peer.job

    async def turn(self, name, seconds):
        return await self._job.call("best_while_dormant", name, seconds)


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


def spread(before, after):
    return "{:.3f} ({:.2f}, {:.2f})".format(*np.percentile(after, [0, 50, 100]) / min(before))


def slowdowns(title, tools, before, after):
    table(title, NAMES, {tool: [spread(before[tool, name], after[tool, name]) for name in NAMES] for tool in tools})


async def main(folder):
    floor = build_floor(folder)
    ours = {"streamprof": Streamprof(), "streamprof, detaching": Streamprof(detach=True)}
    tools = {"unprofiled": Peer(), "the floor": Peer("floor", floor, 10), "never flushing": Peer("floor", floor, 0)}
    tools |= ours | ({} if ON_STANDIN else {"torch.profiler": Peer("torch_profiler"), "Proton": Peer("proton")})
    async with AsyncExitStack() as stack:
        for tool in tools.values():
            await tool.open(stack, folder)
        print((await asyncio.gather(*(tool.job.call("workloads.describe") for tool in tools.values())))[0])

        untraced = tools | {"dormant, in the unprofiled process": Dormant(tools["unprofiled"])}
        before = await rounds(untraced)
        print("untraced, ms:", {name: round(min(before["unprofiled", name]) / 1e6, 2) for name in NAMES}, flush=True)
        unprofiled = {(title, name): before["unprofiled", name] for title, name in before}
        slowdowns("Before tracing, against unprofiled", untraced, unprofiled, before)

        megabytes = {title: await tool.job.call("megabytes") for title, tool in tools.items()}
        for tool in tools.values():
            await tool.start()
        slowdowns("Slowdown (median, worst)", tools, before, await rounds(tools))

        delays = [np.percentile(await tools["streamprof"].delays_ms(n), p) for n, p in PERCENTILES_OF_DELAY.items()]
        columns = [f"{name}, p{percentile}" for name, percentile in PERCENTILES_OF_DELAY.items()]
        table("ms from a kernel's end to a subscriber", columns, {"streamprof": [f"{ms:.0f}" for ms in delays]})

        rows = {}
        for title, tool in tools.items():
            added, began = await tool.job.call("megabytes") - megabytes[title], time.perf_counter()
            await tool.stop()
            rows[title] = [f"{added:.0f}", f"{(time.perf_counter() - began) * 1000:.0f}"]
        table("", ["MB added to the job", "ms to stop"], rows)

        stopped = {title: tools[title] for title in ("unprofiled", *ours)}
        slowdowns("After stopping", stopped, before, await rounds(stopped))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
