"""Programs that other profilers have hung, crashed or miscounted. The first argument chooses one."""

import asyncio
import contextlib
import ctypes
import json
import logging
import sys
import threading
import time

from meanwhile import meanwhile
from ticker import Ticker

import streamprof


def gil():
    ticker = Ticker()
    with streamprof.capture(flush_interval=0.001, device_buffer_bytes=1 << 16) as captured:
        threads = [
            threading.Thread(target=ticker.tick, args=[2000], kwargs={"keep_gil": not number}) for number in range(8)
        ]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    return captured.summary().counts["kernel"]


def no_context():
    driver, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(-1)
    driver.cuInit(0)
    with streamprof.capture(detach=True):
        time.sleep(0.1)
    driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(ctypes.c_uint()), ctypes.byref(active))
    return active.value


class TorchWork:
    """Does what a Ticker does."""

    def __init__(self):
        import torch

        self._cuda, self._x = torch.cuda, torch.zeros(256, device="cuda").sin_().cos_()

    def tick(self, count):
        with self._cuda.stream(self._cuda.Stream()):
            for _ in range(count):
                self._x.sin_()

    def graph(self, nodes, *, fragile=False):
        # Capturing begins by synchronizing the device, which is the program's own doing.
        graph, mode = self._cuda.CUDAGraph(), "global" if fragile else "thread_local"
        with self._cuda.graph(graph, stream=self._cuda.Stream(priority=-1), capture_error_mode=mode):
            for _ in range(nodes):
                time.sleep(0.002 * fragile)
                self._x.cos_()
        return graph.replay


def cycles(library, detach, others):
    """For each of 200 captures, while other threads launch: the graph kernels expected, seen, timed and linked."""

    async def capture(turn):
        async with streamprof.profile(detach=detach == "detach") as profiler:
            kernels = profiler.events(streamprof.Kernel)
            if turn == 50:
                replays.append(work.graph(10))
            for replay in replays:
                replay()
        assert profiler.notices == (), profiler.notices
        nodes = [kernel for kernel in kernels.drain() if kernel.graph_id]
        return 10 * len(replays), len(nodes), sum(k.timed for k in nodes), sum(k.launch_ns > 0 for k in nodes)

    work = TorchWork() if library == "torch" else Ticker()
    replays, counts = [work.graph(10)], []
    with meanwhile(lambda: work.tick(20), threads=3, every={"busy": 0.001, "sporadic": 0.023}[others]):
        for turn in range(200):
            if turn == 100:
                replays.append(work.graph(10))
            counts.append(asyncio.run(capture(turn)))
    return counts


def capturing(library, detach):
    """Pauses and resumes while another thread builds and replays graphs. Gives whether each kernel seen was timed."""

    def build_and_replay():
        replays.append(work.graph(10, fragile=True))
        for replay in replays[-5:] * 10:
            replay()

    async def toggle():
        async with streamprof.profile(detach=detach == "detach") as profiler:
            kernels = profiler.events(streamprof.Kernel)
            for turn in range(100):
                await asyncio.sleep(turn % 7 * 0.004)
                await profiler.configure(paused=turn % 2 == 0)
        assert profiler.notices == (), profiler.notices
        return [kernel.timed for kernel in kernels.drain()]

    work, replays = TorchWork() if library == "torch" else Ticker(), []
    with meanwhile(build_and_replay, threads=1):
        return asyncio.run(toggle())


def budgeted(library):
    """Gives the notices after 200 windows of a budget, in a job whose one thread launches and replays in bursts."""

    def burst():
        replays[:] = replays or [work.graph(10)]
        work.tick(20)
        for replay in replays * 20:
            replay()

    async def watch():
        # What the pacer does, without its long rests.
        async with streamprof.profile(detach=True) as profiler:
            for turn in range(400):
                await asyncio.sleep(turn % 7 * 0.001)
                await profiler._source.rest(turn % 2 == 0)
        return profiler.notices

    work, replays = TorchWork() if library == "torch" else Ticker(), []
    with meanwhile(burst, threads=1, every=0.002):
        return asyncio.run(watch())


def rebuilding(cycles):
    """Gives the notices after some windows of a budget, in a job whose one thread keeps building graphs."""

    async def watch():
        async with streamprof.profile(detach=True) as profiler:
            with meanwhile(lambda: (work.rebuild(300, 20), work.tick(1)), threads=1, every=0):
                await asyncio.sleep(0.5)
                for turn in range(2 * int(cycles)):
                    await asyncio.sleep(0.005 + turn % 7 * 0.003)
                    await profiler._source.rest(turn % 2 == 0)
        return profiler.notices

    work = Ticker()
    return asyncio.run(watch())


def stress(library, mode, cycles, seconds="inf"):
    """Rests and resumes, as a budget does, while three threads launch and build graphs.

    With the mode "budget", streamprof must not detach. With "detach" it does, which shows whether CUPTI survives that,
    and "stay" is the control.
    """

    def burst():
        with one_at_a_time:
            replay = work.graph(10)
        for _ in range(5):
            work.tick(20)
            with one_at_a_time:
                replay()
        with one_at_a_time:
            del replay
        launched.add(threading.get_ident())
        if len(launched) == 3:
            all_launched.set()

    async def watch():
        options = {"budget": 0.5} if mode == "budget" else {"detach": mode == "detach"}
        async with streamprof.profile(**options) as profiler:
            # CUPTI's first attach is not safe while graphs are built: see "Attaching" in docs/safety.md.
            threads.enter_context(meanwhile(burst, threads=3))
            await asyncio.to_thread(all_launched.wait, 60)
            for cycle in range(1, int(cycles) + 1):
                for resting in (True, False):
                    await profiler._source.rest(resting)
                    await asyncio.sleep(cycle % 7 * 0.001)
                print(cycle, file=sys.stderr)
                if time.monotonic() > deadline:
                    break
            await profiler._source.rest(True)
        return {"cycles": cycle, "notices": profiler.notices}

    work = TorchWork() if library == "torch" else Ticker()
    # PyTorch's graphs share the state of its random generator, and crash if two threads use them at once.
    one_at_a_time = threading.Lock() if library == "torch" else contextlib.nullcontext()
    launched, all_launched = set(), threading.Event()
    deadline = time.monotonic() + float(seconds)
    with contextlib.ExitStack() as threads:
        return asyncio.run(watch())


def afterwards():
    """By how many bytes the heap grows for each launch, in a job that builds a graph after its capture has ended."""
    import torch

    class Heap(ctypes.Structure):
        _fields_ = (("others", ctypes.c_size_t * 7), ("used", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2))

    def used_after(steps):
        for step in range(steps):
            (x @ x).clone().sin_()
            if step % 10 == 0:
                replay()
        torch.cuda.synchronize()
        return heap().used

    work, x, heap = TorchWork(), torch.zeros(64, 64, device="cuda"), ctypes.CDLL(None).mallinfo2
    heap.restype = Heap
    with streamprof.capture():
        work.tick(1)
    replay = work.graph(2)
    warm = used_after(10_000)
    return (used_after(1_000_000) - warm) / 3_000_000


def loaders():
    import torch

    data = torch.utils.data.TensorDataset(torch.zeros(8, 4))
    torch.zeros(1, device="cuda")
    for method in ("fork", "spawn"):
        for (rows,) in torch.utils.data.DataLoader(data, num_workers=2, multiprocessing_context=method):
            rows.cuda().sin_()
    torch.cuda.synchronize()


def rival(order, detach):
    """How many kernels torch.profiler and streamprof each saw, and what streamprof said."""
    import torch

    def theirs():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            work()
        # Under TEARDOWN_CUPTI=1 it lets go on a thread of its own, at some later CUDA call.
        for _ in range(10):
            time.sleep(0.02)
            torch.cuda.synchronize()
        return sum("sin_kernel" in event.name for event in profiler.events())

    def work():
        for _ in range(100):
            x.sin_()
        torch.cuda.synchronize()

    async def ours(seen=None):
        async with streamprof.profile(detach=detach == "True") as profiler:
            kernels = profiler.events(streamprof.Kernel, name="sin_kernel")
            work()
            if order == "paused":
                await profiler.pause()
            if order in ("paused", "during"):
                seen = theirs()
                await profiler.resume()
            work()
        return seen, len(kernels.drain())

    x, said = torch.zeros(256, device="cuda"), []
    logging.getLogger("streamprof").addFilter(lambda record: said.append(record.getMessage()))
    seen = theirs() if order == "before" else None
    try:
        seen, own = asyncio.run(ours(seen))
    except streamprof.CaptureError as error:
        return seen, None, str(error)
    if order == "after":
        seen = theirs()
        time.sleep(1)
    return seen, own, " ".join(said)


def ending(code, record=None):
    async def main():
        async with streamprof.profile() if record else contextlib.nullcontext() as profiler:
            if profiler:
                await profiler.record(record)
            Ticker().tick(50)
            await asyncio.sleep(0.1)
            exec(f"import os, signal; {code}")
            await asyncio.sleep(9)

    asyncio.run(main())


def obedient():
    ticker = Ticker()
    for line in sys.stdin:
        ticker.tick(int(line))
        print("libcupti" in open("/proc/self/maps").read(), flush=True)  # noqa: SIM115


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
