"""What `--budget 1%` costs over a minute of each workload, and how true its kernels' shares are.

    python tests/benchmarks/budget.py [--workloads storm,train] [--standin]

A shared host drifts by more than the effect, so the mean of all steps is compared with that of the steps between
windows, in the same minute. What detaching leaves behind is their median over the median before CUPTI was loaded.
"""

import asyncio
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from jobs import launched, parser_for

SECONDS = 60
# Detaching comes after a pause has begun, and attaching before it has ended.
MARGIN_NS = 500_000_000


class Turns:
    """The jobs start together, which is slow, and then have the GPU one at a time."""

    def __init__(self, jobs):
        self._started, self._lock = asyncio.Barrier(jobs), asyncio.Lock()

    async def run(self, name, seconds, **options):
        """The median untraced step, the times of each traced one, the report and the pauses."""
        with tempfile.NamedTemporaryFile(suffix=".npy") as log:
            async with AsyncExitStack() as turn, launched(paused=True, **options) as job:
                await job.call("build", name)
                await self._started.wait()
                await turn.enter_async_context(self._lock)
                await job.call("warm_up", name)
                untraced = await job.call("median", name, 1, 1)
                await job.profiler.resume()
                analyzer, pauses = job.profiler.analyze(), job.profiler.events("pause")
                await job.call("log", name, seconds, log.name)
            return untraced, np.load(log.name), await analyzer.report(), pauses.drain()


def shares(report):
    return {row.name: 100 * row.total_ns / report.total_ns["kernel"] for row in report.kernels}


async def measure(name, turns):
    whole, budgeted = await asyncio.gather(turns.run(name, 3), turns.run(name, SECONDS, budget=0.01))
    full, (untraced, times, report, pauses) = shares(whole[2]), budgeted
    steps, resting = np.diff(times).ravel(), np.zeros(len(times), bool)
    for pause in pauses:
        resting |= (times[:, 0] > pause.start_ns + MARGIN_NS) & (times[:, 1] < pause.end_ns - MARGIN_NS)
    cells = ["always traced"] * 2
    if resting.any():
        cells = [f"{steps.mean() / steps[resting].mean():.3f}", f"{np.median(steps[resting]) / untraced:.3f}"]
    error = max(abs(share - shares(report).get(kernel, 0)) for kernel, share in list(full.items())[:10])
    print(f"| {name} |", " | ".join([*cells, f"{report.coverage:.1%}", f"{error:.1f}"]), "|", flush=True)


async def main(names):
    print("| | Slowdown | Left by detaching | Coverage | Worst error in the top ten's shares, points |")
    turns = Turns(2 * len(names))
    await asyncio.gather(*(measure(name, turns) for name in names))


if __name__ == "__main__":
    asyncio.run(main(parser_for(__doc__).parse_args().workloads))
