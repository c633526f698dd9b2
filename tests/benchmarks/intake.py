"""How many events a second one core takes in.

    python tests/benchmarks/intake.py [MILLIONS]

A real recording is repeated from memory, in the batches that a collector sends at 0.8 million events a second, as fast
as the subscribers take them. malloc is set as the commands set it. Each case gives the least CPU time of three runs.
"""

import asyncio
import os
import sys
import tempfile
import time

from synthetic import model_stacks, repeated, with_stacks

from streamprof import Kernel, Profiler
from streamprof.api.entry_points import _session
from streamprof.cli.allocator import keep_freed_memory
from streamprof.hub.chunks import Packer
from streamprof.model.batch import merge_by_kind
from streamprof.model.source import Source

BATCH_ROWS = 8000
STACKS = 300


class Replay(Source):
    mode, title = "live", "replay"

    def __init__(self, batches):
        self.batches = batches

    async def run(self, hub):
        for batch in self.batches:
            await hub.publish(batch)
            await asyncio.sleep(0)
            while any(box._size * 3 > box._capacity for box in hub._mailboxes):
                await asyncio.sleep(0.002)

    async def start(self): ...
    async def flush(self): ...
    async def stop(self, *, hurry): ...
    def close(self): ...


async def everything(profiler, folder):
    await profiler.serve()
    await profiler.record(f"{folder}/a.arrows", overwrite=True)


async def typed(profiler, folder):
    async def count():
        return sum([1 async for _ in events])

    events = profiler.events()
    return asyncio.create_task(count())


async def analysis(profiler, folder):
    profiler.analyze()


async def recording(profiler, folder):
    await profiler.record(f"{folder}/a.arrows", overwrite=True)


CASES = {
    "history, analysis and recording": everything,
    "analysis": analysis,
    "recording": recording,
    "typed iteration": typed,
}


async def seconds(case, batches):
    with tempfile.TemporaryDirectory() as folder:
        async with _session(Profiler(Replay(batches)), start=False) as profiler:
            task = await case(profiler, folder)
            began = time.process_time()
            await profiler._start()
            await profiler.wait()
            await (task or asyncio.sleep(0))
        assert profiler.lost == 0
        return time.process_time() - began


def graph_of(batches):
    """Only the kernels, as the nodes of graphs."""
    kernels = (batch for batch in batches if batch.type is Kernel)
    return [batch.replace(graph_id=1, launch_ns=int(batch["launch_ns"][0])) for batch in kernels]


def stored_bytes(batches):
    """The bytes that each event takes in the store's packed chunks."""
    chunks = [sealed.chunk for sealed in Packer().add(batches, 0).sealed]
    return sum(chunk.nbytes for chunk in chunks) / sum(chunk.events for chunk in chunks)


if __name__ == "__main__":
    keep_freed_memory()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    events = float([*sys.argv, 8][1]) * 1e6
    eager = merge_by_kind((batch for group in repeated(events) for batch in group), up_to=BATCH_ROWS)
    inputs = eager, graph_of(eager), list(with_stacks(eager, model_stacks(STACKS)))
    print(f"| Millions of events a second | eager launches | graph kernels | eager, {STACKS} stacks of 40 frames |")
    for title, case in CASES.items():
        rates = (
            sum(map(len, batches)) / min(asyncio.run(seconds(case, batches)) for _ in range(3)) / 1e6
            for batches in inputs
        )
        print(f"| {title} |", " | ".join(f"{rate:.1f}" for rate in rates), "|", flush=True)
    print("| bytes an event in the store |", " | ".join(f"{stored_bytes(batches):.1f}" for batches in inputs), "|")
