"""What streamprof costs while it is off: dormant, after a pause, and after a pause that detaches.

    python tests/benchmarks/off.py [--workloads storm,train] [--standin]

A slowdown is a process's median step over its own before tracing, since processes differ by more than is being
measured. The host drifts meanwhile, so both are relative to the unprofiled processes in the same round. Each row has
several processes, and gives their median, least and most. A card cannot hold that many copies of the language models,
so those are left out by default.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from jobs import ON_STANDIN, parser_for
from turns import TURNS, Streamprof, Tool, heading, ratio, row, running, take_turns

COPIES = range(2 if ON_STANDIN else 5)
TRACED = {"after a pause": {}, "after detaching": {"detach": True}}


class Dormant(Tool):
    """Takes its turns in an unprofiled job's process."""

    def __init__(self, unprofiled):
        super().__init__()
        self.title, self.job, self.workloads = "dormant", unprofiled.job, unprofiled.workloads

    async def turn(self, name):
        return await self.job.call("median_while_dormant", name, TURNS[name][0])


def over_unprofiled(turns, title):
    unprofiled = np.median([turns["unprofiled", copy] for copy in COPIES], axis=0)
    return np.array([ratio(turns[title, copy], unprofiled) for copy in COPIES])


def spread(ratios):
    return "{:.3f} ({:.2f}, {:.2f})".format(*np.percentile(ratios, [50, 0, 100]))


async def trace_and_stop(tool):
    await tool.start()
    for name in tool.workloads:
        await tool.turn(name)
    await tool.stop()


async def main(names, folder):
    tools = {("unprofiled", copy): Tool() for copy in COPIES}
    traced = {(title, copy): Streamprof(**options) for title, options in TRACED.items() for copy in COPIES}
    async with running(tools | traced, names, folder):
        dormant = {("dormant", copy): Dormant(tools["unprofiled", copy]) for copy in COPIES}
        before = [await take_turns(tools | traced | dormant, name) for name in names]
        for tool in traced.values():
            await trace_and_stop(tool)
        after = [await take_turns(tools | traced, name) for name in names]

    heading("Slowdown (least, most)", names)
    row("dormant", [spread([ratio(t["dormant", copy], t["unprofiled", copy]) for copy in COPIES]) for t in before])
    row("started paused, over other processes", [spread([over_unprofiled(t, k) for k in TRACED]) for t in before])
    for title in ("unprofiled", *TRACED):
        pairs = zip(after, before, strict=True)
        row(title, [spread(over_unprofiled(late, title) / over_unprofiled(early, title)) for late, early in pairs])


if __name__ == "__main__":
    options = parser_for(__doc__, ["storm", "resnet", "tiny_graph", "train"]).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(options.workloads, folder))
