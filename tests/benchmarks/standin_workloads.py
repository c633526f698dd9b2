"""workloads.py, acted out on the stand-in. It shows what streamprof's own code costs, and nothing of CUPTI's."""

import asyncio
import time
import timeit

from standin.cuda import Cuda
from support import DECODE, TRAIN, read_all

cuda = Cuda()
_NS_A_NUMBER = min(timeit.repeat(lambda: sum(range(1000)), number=1, repeat=200)) * 1e6


def _launching(kernels, host_ns):
    """A step in which the host computes for about so long before each launch."""
    numbers = range(round(host_ns / _NS_A_NUMBER))

    def step():
        for name, ns in kernels:
            sum(numbers)
            cuda.launch(name, ns=ns)
        cuda.synchronize()

    return step


def _recorded_step(path):
    kernels = asyncio.run(read_all(path, "kernel"))
    return [(k.raw_name.encode(), k.duration_ns) for k in kernels if k.range_id == kernels[-1].range_id]


def _replaying(kernels, ns, count=1):
    graph = cuda.instantiate(cuda.capture(lambda: cuda.launch("node", count=kernels, ns=ns)))
    return lambda: ([cuda.replay(graph) for _ in range(count)], cuda.synchronize())


def long_queue():
    return lambda: (cuda.launch("spin", count=150, ns=1e7), cuda.synchronize())


def beside():
    def step():
        cuda.launch("spin", ns=1.5e9, stream=8)
        for _ in range(1000):
            cuda.launch("add")
            time.sleep(0.001)
        cuda.synchronize()

    return step


WORKLOADS = {
    "storm": lambda: _launching([(b"add", 1000)] * 1000, host_ns=5000),
    "eager_llm": lambda: _launching(_recorded_step(DECODE) * 3, host_ns=18_000),
    "resnet": lambda: _launching([(b"convolve", 20_000)] * 1200, host_ns=25_000),
    "llm_graph": lambda: _replaying(225, ns=5800),
    "queued": lambda: _replaying(225, ns=5800, count=16),
    "tiny_graph": lambda: _replaying(1000, ns=1000),
    "train": lambda: _launching(_recorded_step(TRAIN), host_ns=18_000),
}
QUEUES = {"long_queue": long_queue, "beside": beside}


def make_room():
    pass


def describe():
    return "the stand-in"
