"""Many ranks, through real publishers and a real nats-server on loopback, into one view.

    python tests/benchmarks/ranks.py TRACE [RANKS]

The trace is one rank's of a job with NCCL kernels. Every rank replays it, round and round at its own pace, and each
node of eight has a publisher. One rank is planted as a straggler: it comes to each collective half-way through.
"""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

import anyio
from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).parent.parent))
import nats
from servers import nats_server
from support import ask, command, printed_url, usage, view_url

from streamprof import Batch, Gpu, GpuWork, Kernel, Process, Profiler
from streamprof.analysis.collectives.libraries import is_communication
from streamprof.api.entry_points import _session
from streamprof.formats.files import Files
from streamprof.model.batch import merge_by_kind
from streamprof.model.source import Source

SECONDS = 30
RANKS_A_NODE = 8


class Node(Source):
    mode, title = "replay", "node"

    def __init__(self, batches, ranks, planted):
        self.ranks, self.sink, self.running = ranks, None, anyio.CancelScope()
        spans = [batch.span() for batch in batches]
        self.first, self.length = min(spans)[0], max(end for _, end in spans) - min(spans)[0] + 1
        self.batches = merge_by_kind(as_rank(batch, rank, planted) for batch in batches for rank in ranks)

    async def run(self, sink):
        self.sink = sink
        now = self.sent_until = time.time_ns()
        described = [
            Process("python", now, now, 1000 + rank, state="running", rank=rank, gpus=(Gpu(0, f"GPU-{rank}", "GPU"),))
            for rank in self.ranks
        ]
        await sink.publish(Batch.of(described))
        with self.running:
            await anyio.sleep_forever()

    async def flush(self):
        """The publisher asks for this as each second ends."""
        since, self.sent_until = self.sent_until, time.time_ns()
        for turn in range(since // self.length, self.sent_until // self.length + 1):
            shift = turn * self.length - self.first
            for batch in self.batches:
                if (due := (batch["start_ns"] >= since - shift) & (batch["start_ns"] < self.sent_until - shift)).any():
                    await self.sink.publish(batch.select(due).shifted(shift))

    async def stop(self, *, hurry):
        self.running.cancel()

    async def start(self): ...
    def close(self): ...


def as_rank(batch, rank, planted):
    if batch.type is Kernel and rank == planted:
        late = batch.duration_ns // 2 * batch.texts("name").test(is_communication)
        batch = batch.replace(start_ns=batch["start_ns"] + late)
    return batch.replace(pid=1000 + rank, gpu=f"GPU-{rank}")


async def main(trace, ranks):
    with closing(Files([trace])) as files:
        batches = merge_by_kind(b for b in files if b and (issubclass(b.type, GpuWork) or b.kind == "api"))
    # The nodes share this interpreter, where their threads would only fight over the GIL.
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    planted, nodes, behind, sizes = ranks * 2 // 3, [], [], []

    async def weigh(message):
        sizes.append(len(message.data))

    with nats_server() as broker:
        async with AsyncExitStack() as stack:
            viewer = await stack.enter_async_context(command("view", f"{broker.url}/big", "--port", 0))
            page = await stack.enter_async_context(connect(view_url(await printed_url(viewer)), max_size=None))
            listener = await stack.enter_async_context(await nats.connect(broker.url))
            for first in range(0, ranks, RANKS_A_NODE):
                nodes.append(Node(batches, range(first, first + RANKS_A_NODE), planted))
            for number, node in enumerate(nodes):
                profiler = await stack.enter_async_context(_session(Profiler(node)))
                profiler.publish(broker.url, "big", host=f"node{number}")
            await asyncio.sleep(3)
            await listener.subscribe("streamprof.big.*.*.summary", cb=weigh)
            began, (cpu, _) = time.monotonic(), usage(viewer.pid)
            while (seconds := time.monotonic() - began) < SECONDS:
                await asyncio.sleep(1)
                status, figures, _ = [await ask(page, question) for question in ("status", "figures", "ranks")]
                reached = min(device["start_ns"] + device["span_ns"] for device in figures["devices"])
                behind.append((time.time_ns() - int(status["origin"]) - reached) / 1e9)
            (used, megabytes), rate = usage(viewer.pid), sum(sizes) / seconds / ranks
            for node in nodes:
                await node.stop(hurry=False)
    print(f"{len(figures['devices'])} GPUs, {status['lost']} events lost, {rate:.0f} bytes a second for each rank")
    print("seconds by which the last GPU's figures trail:", " ".join(f"{lag:.1f}" for lag in behind[::3]))
    print(f"the viewer, with a page polling: {(used - cpu) / seconds:.0%} of a core, {megabytes:.0f} MB")
    print(f"planted rank {planted}; found", [f["title"] for f in figures["findings"] if f["id"] == "straggler"])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int([*sys.argv, 256][2])))
