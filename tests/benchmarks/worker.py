"""A job that a benchmark steers: it evaluates each line from a socket, and answers in JSON.

It does not use its standard streams for that, because libraries and Nsight Systems print to them.
"""

import importlib
import json
import os
import socket
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tracers

import streamprof

workloads = importlib.import_module(sys.argv[1])
steps = {}
tracing = ExitStack()


def build(name):
    steps[name] = (workloads.WORKLOADS | workloads.QUEUES)[name]()


def warm_up(name):
    try:
        for _ in range(2):
            steps[name]()
    finally:
        workloads.make_room()


def repeat(name, count=1, seconds=0):
    """The start and the end of each step, on a pinned core. The tracers' own threads are left free."""
    cores, times = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, {max(cores)})
    try:
        if name in workloads.WORKLOADS:
            steps[name]()  # It takes back the caches and the memory that the last turn gave up.
        while len(times) < count or times[-1][1] - times[0][0] < seconds * 1e9:
            start = time.time_ns()
            steps[name]()
            times.append((start, time.time_ns()))
    finally:
        os.sched_setaffinity(0, cores)
        workloads.make_room()
    return np.array(times)


def median(name, count, seconds=0):
    return float(np.median(np.diff(repeat(name, count, seconds))))


def median_while_dormant(name, count):
    with streamprof.capture(paused=True):
        return median(name, count)


def log(name, seconds, path):
    np.save(path, repeat(name, seconds=seconds))


def start(tracer, *arguments):
    tracing.enter_context(getattr(tracers, tracer)(*arguments))


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def has_loaded(library):
    return library in Path("/proc/self/maps").read_text()


def answer(line):
    try:
        return {"result": eval(line)}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"[:300]}


with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[2])
    for line in connection.makefile():
        connection.sendall(json.dumps(answer(line)).encode() + b"\n")
