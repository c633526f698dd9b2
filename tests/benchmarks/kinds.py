"""What each choice of capture costs the program, on a GPU.

    python tests/benchmarks/kinds.py

Prints each workload's best step as a ratio to its best before tracing began, in the same process on one pinned core.
The choices take turns, so that drift falls on all alike.
"""

import asyncio
import os
import timeit
from collections import defaultdict

import torch
from workloads import WORKLOADS

import streamprof

ROUNDS = 5
SECONDS_A_TURN = 0.08

CHOICES = {
    "kernels, copies and sets alone": {"calls": "none", "capture": "none"},
    "+ default calls": {"capture": "none"},
    **{
        f"+ default calls + {kind}": {"capture": kind}
        for kind in ("ranges", "pending", "memory", "resources", "sync", "sync_points", "overhead")
    },
    "the defaults": {},
    "the defaults + enter_exit": {"enter_exit": True},
    "the defaults + all calls": {"calls": "all"},
}
DEFAULTS = {"calls": "default", "capture": "default", "enter_exit": False}


def best_step(step):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    times = [timeit.timeit(step, number=1)]
    while sum(times) < SECONDS_A_TURN:
        times.append(timeit.timeit(step, number=1))
    os.sched_setaffinity(0, cores)
    return min(times)


def range_cost():
    def empty():
        with streamprof.range("empty"):
            pass

    return min(timeit.repeat(empty, number=1000, repeat=20)) * 1e6


async def main():
    steps = {name: make() for name, make in WORKLOADS.items()}
    untraced = {name: min(best_step(step) for _ in range(ROUNDS * 2)) for name, step in steps.items()}
    idle_range = range_cost()
    best = defaultdict(lambda: float("inf"))

    async def turn(profiler, title):
        for name, step in steps.items():
            best[title, name] = min(best[title, name], best_step(step))
            await profiler.flush()

    async with streamprof.profile() as profiler:
        for _ in range(ROUNDS):
            for title, choice in CHOICES.items():
                await profiler.configure(**DEFAULTS | choice)
                await turn(profiler, title)
        await profiler.configure(**DEFAULTS)
        traced_range = range_cost()
    async with streamprof.profile(metrics=True) as profiler:
        for _ in range(ROUNDS):
            await turn(profiler, "the defaults + metrics")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| Captured |", " | ".join(steps), "|")
    print("| nothing (one step) |", " | ".join(f"{seconds * 1e3:.2f} ms" for seconds in untraced.values()), "|")
    for title in dict.fromkeys(title for title, _ in best):
        print(f"| {title} |", " | ".join(f"{best[title, name] / untraced[name]:.2f}" for name in steps), "|")
    print(f"An empty range takes {idle_range:.0f} ns with nobody profiling, and {traced_range:.0f} ns traced.")


if __name__ == "__main__":
    asyncio.run(main())
