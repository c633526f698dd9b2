"""What streamprof costs while it is off: dormant, after a pause, and after a pause that detaches.

    python tests/benchmarks/off.py [--standin]

A slowdown is a process's best step over its own best before tracing, since processes differ by more than is being
measured. The host drifts meanwhile, so unprofiled processes take turns beside them. Each row has several processes,
and gives their median, least and most.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from jobs import NAMES, ON_STANDIN
from turns import Peer, Streamprof, rounds, running, table

COPIES = range(2 if ON_STANDIN else 5)
TRACED = {"after a pause": {}, "after detaching": {"detach": True}}


class Dormant:
    """Takes its turns in a peer's process."""

    def __init__(self, peer):
        self._peer = peer

    async def turn(self, name, seconds):
        return await self._peer.job.call("best_while_dormant", name, seconds)


def bests(turns, title, name):
    return np.array([min(turns[(title, copy), name]) for copy in COPIES])


def spread(ratios):
    return "{:.3f} ({:.2f}, {:.2f})".format(*np.percentile(ratios, [50, 0, 100]))


async def trace_and_stop(tool):
    await tool.start()
    for name in NAMES:
        await tool.turn(name, 0.2)
    await tool.stop()


async def main(folder):
    tools, with_dormant = {}, {}
    for copy in COPIES:
        tools["unprofiled", copy] = Peer()
        tools |= {(title, copy): Streamprof(**options) for title, options in TRACED.items()}
        # Next to the turn that it is compared with, since a GPU may slow down in the course of a round.
        with_dormant |= {("dormant", copy): Dormant(tools["unprofiled", copy])} | tools
    async with running(tools, folder):
        before = await rounds(with_dormant)
        for title in TRACED:
            for copy in COPIES:
                await trace_and_stop(tools[title, copy])
        after = await rounds(tools)

    ratios = {"dormant": [bests(before, "dormant", name) / bests(before, "unprofiled", name) for name in NAMES]}
    ratios["started paused, over other processes"] = [
        np.hstack([bests(before, title, name) for title in TRACED]) / np.median(bests(before, "unprofiled", name))
        for name in NAMES
    ]
    for title in ("unprofiled", *TRACED):
        ratios[title] = [bests(after, title, name) / bests(before, title, name) for name in NAMES]
    drifts = np.median(ratios["unprofiled"], axis=1, keepdims=True)
    ratios |= {f"{title}, over unprofiled": ratios[title] / drifts for title in TRACED}
    table("Slowdown (least, most)", NAMES, {title: map(spread, row) for title, row in ratios.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
