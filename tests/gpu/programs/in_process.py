"""Profiles itself, first before PyTorch is even imported and then again and again. Prints what it saw."""

import asyncio
import json
import threading

import streamprof
from streamprof import Kernel


async def main():
    seen = {}
    async with streamprof.profile() as profiler:
        kernels = profiler.events(Kernel, name="sin_kernel")
        import torch

        x = torch.zeros(256, device="cuda")
        for _ in range(100):
            x.sin_()
    seen["before_cuda"] = [kernel.timed async for kernel in kernels]

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(10):
            x.cos_()

    seen["again"] = []
    for count in range(1, 21):
        x.sin_()
        async with streamprof.profile() as profiler:
            kernels = profiler.events(Kernel)
            for _ in range(count):
                graph.replay()
        seen["again"].append(len([kernel async for kernel in kernels if kernel.timed]))

    async with streamprof.profile() as profiler:
        kernels = profiler.events(Kernel)
        await profiler.flush()
        # No synchronize anywhere: waiting for the GPU is up to flush() and to the end of the block.
        torch.cuda._sleep(600_000_000)
        graph.replay()
        worker = threading.Thread(target=x.sin_)
        worker.start()
        worker.join()
        await profiler.flush()
        seen["flushed"] = [kernel.duration_ns for kernel in kernels.drain()]
        torch.cuda._sleep(600_000_000)
    seen["left_running"] = [kernel.duration_ns for kernel in kernels.drain()]

    async with streamprof.profile(calls="none") as profiler:
        calls, resources = profiler.events("api"), profiler.events("resource")
        x.sin_()
        await profiler.configure(calls="launches")
        x.sin_()
        await profiler.configure(calls="cudaDeviceSynchronize", enter_exit=True)
        x.sin_()
        torch.cuda.synchronize()
    seen["chosen"] = [[call.name, call.phase] for call in calls.drain()]
    seen["found"] = [resource.name for resource in resources.drain() if resource.action == "found"]
    print(json.dumps(seen))


asyncio.run(main())
