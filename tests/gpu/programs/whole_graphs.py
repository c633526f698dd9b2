"""Replays graphs. With "early" or "late", it profiles itself from before or after its first graph."""

import asyncio
import json
import sys

import torch

import streamprof


def build():
    x, graph = torch.zeros(256, device="cuda"), torch.cuda.CUDAGraph()
    y = x.sin().cos_()
    with torch.cuda.graph(graph):
        for _ in range(5):
            x.sin_()
        y.copy_(x)
        y.cos_()
    graph.tensors = x, y
    return graph


def traced_from_outside():
    graph, slow = build(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(slow):
        torch.cuda._sleep(2_000_000_000)
    with streamprof.range("replays"):
        for _ in range(1000):
            graph.replay()
    torch.cuda.synchronize()
    slow.replay()
    torch.cuda.synchronize()


async def profiling_itself(is_late):
    seen = []
    torch.cuda.is_available()
    graphs = [build()] if is_late else []
    for _ in range(2):
        async with streamprof.profile(graphs="whole") as profiler:
            work = profiler.events(streamprof.GpuWork)
            graphs.append(build())
            torch.cuda._sleep(200_000_000)
            for graph in graphs:
                graph.replay()
            await profiler.flush()
            replayed = [one for one in work.drain() if one.graph_id and one.timed and one.stack]
        whole, sines = sum(one.kind == "graph" for one in replayed), sum("sin_kernel" in one.name for one in replayed)
        seen.append({"graphs": whole, "kernels": sines, "notices": profiler.notices})
        graphs[0].replay()
        torch.cuda.synchronize()
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(profiling_itself(sys.argv[1] == "late")) if sys.argv[1:] else traced_from_outside()
