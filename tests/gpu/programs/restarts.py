"""Builds a graph after each restart of CUPTI, so that there is another, while threads launch, replay and poll."""

import asyncio
import ctypes
import json
import sys
import time
from collections import Counter

import numpy as np
from faults import TorchWork
from meanwhile import meanwhile
from ticker import Ticker, check, made

import streamprof
from streamprof import Kernel, Pause

library, wanted = sys.argv[1], int(sys.argv[2])
work, driver = TorchWork() if library == "torch" else Ticker(), ctypes.CDLL("libcuda.so.1")
context, event = made(driver.cuCtxGetCurrent), made(driver.cuEventCreate, 0)
spans, replays, pauses = {"eager": [], "graph": []}, [], []


def noted(sort, launch_twenty):
    start = time.time_ns()
    launch_twenty()
    spans[sort].append((start, time.time_ns()))


def build_and_replay():
    if len(replays) <= len(pauses):
        replays.append(work.graph(20))
    for replay in (replays[0], replays[-1]):
        noted("graph", replay)


def poll():
    """As NCCL's watchdog does, from a thread that never launches."""
    check(driver.cuCtxSetCurrent(context))
    driver.cuEventQuery(event)


def is_clear(start, end):
    return np.all([(end < pause.start_ns) | (start > pause.end_ns) for pause in pauses], axis=0)


async def main():
    async with streamprof.profile(restart_after=1000) as profiler:
        events, marks = profiler.events(Kernel, buffer=10_000_000), profiler.events(Pause, name="paused")
        with (
            meanwhile(lambda: noted("eager", lambda: work.tick(20)), threads=2),
            meanwhile(build_and_replay, threads=1),
            meanwhile(poll, threads=1, every=0.1),
        ):
            async with asyncio.timeout(wanted / 2):
                while len(pauses) < wanted:
                    pauses.append(await anext(marks))
    pauses.extend(marks.drain())
    kernels = [k for k in events.drain() if k.graph_id or "tick" in k.name or "sin_kernel" in k.name]
    seen = Counter("graph" if kernel.graph_id else "eager" for kernel in kernels)
    return {
        "ms": [pause.duration_ns / 1e6 for pause in pauses],
        # Those launched outside any pause, those seen, and all.
        "counts": [
            (20 * int(is_clear(*np.array(own).T).sum()), seen[sort], 20 * len(own)) for sort, own in spans.items()
        ],
        "untimed": sum(not kernel.timed for kernel in kernels),
        "unlinked": sum(not kernel.launch_ns for kernel in kernels),
        "lost": profiler.lost + events.lost,
        "notices": profiler.notices,
    }


print(json.dumps(asyncio.run(main())))
