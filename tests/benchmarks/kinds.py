"""What each choice of capture costs the program, on a GPU.

    python tests/benchmarks/kinds.py

Prints each workload's median step over its median before tracing began, in the same process on one pinned core.
Each choice has a process of its own, because some kinds leave CUPTI slower after they are turned off.
"""

import asyncio
import multiprocessing
import os
import statistics
import timeit

import torch
from workloads import WORKLOADS

import streamprof

ROUNDS = 8
SECONDS_A_TURN = 0.04

CHOICES = {
    "kernels, copies and sets alone": {"calls": "none", "capture": "none"},
    "those and the default calls": {"capture": "none"},
    **{
        f"those and `{kind}`": {"capture": kind}
        for kind in ("ranges", "pending", "memory", "resources", "sync", "sync_points", "overhead")
    },
    "the defaults": {},
    "the defaults and `enter_exit`": {"enter_exit": True},
    "the defaults and all calls": {"calls": "all"},
    "the defaults and `metrics`": {"metrics": True},
}


def empty_range():
    with streamprof.range("empty"):
        pass


def median_times(steps):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    times = {name: [] for name in steps}
    for turn in range(1, ROUNDS + 1):
        for name, step in steps.items():
            while sum(times[name]) < SECONDS_A_TURN * turn:
                times[name].append(timeit.timeit(step, number=1))
    range_ns = statistics.median(timeit.repeat(empty_range, number=100, repeat=20)) * 1e7
    os.sched_setaffinity(0, cores)
    return {name: statistics.median(seconds) for name, seconds in times.items()}, range_ns


def measure(title):
    async def traced(**options):
        async with streamprof.profile(**options):
            return median_times(steps)

    steps = {name: make() for name, make in WORKLOADS.items()}
    for step in steps.values():
        step()
    (before, idle_range), (after, traced_range) = median_times(steps), asyncio.run(traced(**CHOICES[title]))
    print(f"| {title} |", " | ".join(f"{after[name] / before[name]:.2f}" for name in steps), "|", flush=True)
    if title == "the defaults":
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; untraced steps in seconds: {before}")
        print(
            f"An empty range takes {idle_range:.0f} ns with nobody profiling, {traced_range:.0f} ns traced.", flush=True
        )


if __name__ == "__main__":
    print("| Captured |", " | ".join(WORKLOADS), "|", flush=True)
    for title in CHOICES:
        process = multiprocessing.get_context("fork").Process(target=measure, args=[title])
        process.start()
        process.join()
