"""A job that a benchmark steers: it evaluates each line of its input, and answers in JSON."""

import importlib
import json
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tracers

import streamprof

workloads = importlib.import_module(sys.argv[1])
steps = {name: make() for name, make in (workloads.WORKLOADS | workloads.QUEUES).items()}
tracing = ExitStack()


def repeat(name, seconds):
    """The start and the end of each step, on a pinned core. The tracers' own threads are left free."""
    cores, times = os.sched_getaffinity(0), []
    if seconds:
        steps[name]()  # It takes back the memory that the last turn gave up.
    os.sched_setaffinity(0, {max(cores)})
    while not times or times[-1][1] - times[0][0] < seconds * 1e9:
        start = time.time_ns()
        steps[name]()
        times.append((start, time.time_ns()))
    os.sched_setaffinity(0, cores)
    workloads.make_room()
    return np.array(times)


def best(name, seconds):
    return int(np.diff(repeat(name, seconds)).min())


def best_while_dormant(name, seconds):
    with streamprof.capture(paused=True):
        return best(name, seconds)


def log(name, seconds, path):
    np.save(path, repeat(name, seconds))


def start(tracer, *arguments):
    tracing.enter_context(getattr(tracers, tracer)(*arguments))


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


# Libraries may print, so the answers get a descriptor of their own.
with open(os.dup(1), "w") as answers:
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps(eval(line)), file=answers, flush=True)
