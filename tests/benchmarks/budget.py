"""What `--budget 1%` costs over a minute of each workload, and how true its kernels' shares are.

    python tests/benchmarks/budget.py [--standin]

A shared host drifts by more than the effect, so the mean of all steps is compared with that of the steps between
windows, in the same minute. What detaching leaves behind is the best of those over the best before CUPTI was loaded.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from jobs import NAMES, dormant

SECONDS = 60
# Detaching comes after a pause has begun, and attaching before it has ended.
MARGIN_NS = 500_000_000


async def run(name, seconds, path, **options):
    """The best untraced step, the times of each traced one, the report and the pauses."""
    async with dormant(**options) as job:
        untraced = await job.call("best", name, 1)
        await job.profiler.resume()
        analyzer, pauses = job.profiler.analyze(), job.profiler.events("pause", name="paused")
        await job.call("log", name, seconds, path)
    return untraced, np.load(path), await analyzer.report(), pauses.drain()


def shares(report):
    return {row.name: 100 * row.total_ns / report.total_ns["kernel"] for row in report.kernels}


async def measure(name, path):
    full = shares((await run(name, 3, path))[2])
    untraced, times, report, pauses = await run(name, SECONDS, path, budget=0.01)
    steps, resting = np.diff(times).ravel(), np.zeros(len(times), bool)
    for pause in pauses:
        resting |= (times[:, 0] > pause.start_ns + MARGIN_NS) & (times[:, 1] < pause.end_ns - MARGIN_NS)
    cells = ["always traced"] * 2
    if resting.any():
        cells = [f"{steps.mean() / steps[resting].mean():.3f}", f"{steps[resting].min() / untraced:.3f}"]
    error = max(abs(share - shares(report).get(kernel, 0)) for kernel, share in list(full.items())[:10])
    print(f"| {name} |", " | ".join([*cells, f"{report.coverage:.1%}", f"{error:.1f}"]), "|", flush=True)


if __name__ == "__main__":
    print("| | Slowdown | Left by detaching | Coverage | Worst error in the top ten's shares, points |")
    with tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            asyncio.run(measure(name, f"{folder}/steps.npy"))
