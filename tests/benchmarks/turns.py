"""Jobs under different tools, which take turns at the workloads so that all meet the same noise."""

import asyncio
import math
import random
import shutil
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import numpy as np
from full_rate import poll_like_the_dashboard
from jobs import NAMES, CallFailed, launched, plain
from tracers import build_floor

# The steps in a turn, and the most turns. A shared host changes speed often, so turns are many and short. Every tool
# makes the same steps, so the sizes of their recordings can be compared.
TURNS = {
    "storm": (3, 30),
    "eager_llm": (3, 25),
    "resnet": (3, 15),
    "llm_graph": (10, 15),
    "queued": (2, 6),
    "tiny_graph": (8, 12),
    "train": (3, 3),
}
_MIN_TURNS = 2
_TURN_TIMEOUT = 12
# How much longer than the first job the others may take to start.
_START_TIMEOUT = 30
# The training step's activations take 10 GB, so only this many jobs warm it up at once.
_MAX_TRAINING = 3


class Tool:
    """An unprofiled job, and the base of the others. A failure is printed, and costs only that tool's figures."""

    starts_late = True

    def __init__(self):
        self.title = self.job = self.folder = None
        self.workloads = set()
        self.works = True

    def open(self):
        return plain()

    async def start(self):
        pass

    async def turn(self, name):
        return await self.job.call("median", name, TURNS[name][0])

    async def stop(self):
        await self.job.call("tracing.close")

    def give_up(self, error):
        print(f"{self.title} is left out: {type(error).__name__}: {error}", flush=True)
        self.works, self.workloads = False, set()

    async def attempt(self, call, workload=None, timeout=_TURN_TIMEOUT):
        """Returns the coroutine's result, or NaN if it fails."""
        try:
            if self.works:
                return await asyncio.wait_for(call, timeout)
            call.close()
        except Exception as error:
            if workload and isinstance(error, CallFailed):
                print(f"{self.title} cannot run {workload}: {error}", flush=True)
                self.workloads.discard(workload)
            else:
                self.give_up(error)
        return math.nan

    async def prepare(self, names, training):
        self.workloads = set(names)
        # The workloads with large activations go first, while the card is still empty.
        for name in sorted(names, key=lambda name: (name != "train", name != "resnet")):
            await self.attempt(self.job.call("build", name), name, timeout=None)
            if name in self.workloads:
                async with training if name == "train" else asyncio.Lock():
                    await self.attempt(self.job.call("warm_up", name), name, timeout=60)


class Floor(Tool):
    @asynccontextmanager
    async def open(self):
        async with plain() as job:
            self._library = await asyncio.to_thread(build_floor, self.folder)
            yield job

    async def start(self):
        await self.job.call("start", "floor", self._library, 10)


class TorchProfiler(Tool):
    def __init__(self, with_stack=False):
        super().__init__()
        self.with_stack = with_stack

    @asynccontextmanager
    async def open(self):
        # By default it stops tracing at 128 MB of buffers, and hides its warning.
        (config := self.folder / "kineto.conf").write_text("ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=1500\n")
        async with plain(KINETO_CONFIG=str(config), KINETO_LOG_LEVEL="2") as job:
            yield job
            if "Exceeded max GPU buffer" in job.output:
                print(f"{self.title} filled its buffers, so its later figures are too low.", flush=True)

    async def start(self):
        await self.job.call("start", "torch_profiler", self.with_stack)


class Nsight(Tool):
    """Nsight Systems traces whole graphs by default. Its sampling of the CPU is turned off."""

    starts_late = False

    def open(self):
        bundled = sorted(Path("/opt/nvidia/nsight-compute").glob("*/host/target-linux-x64/nsys"))
        if not (nsys := shutil.which("nsys") or (bundled and bundled[-1])):
            raise FileNotFoundError("nsys is not installed")
        options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", f"--output={self.folder}/report"]
        return plain(nsys, "profile", *options, TMPDIR=str(self.folder))

    async def start(self):
        if not await self.job.call("has_loaded", "libToolsInjection"):
            raise RuntimeError("nsys is not tracing the job")


class Streamprof(Tool):
    """It has a recording, and a client that asks what the dashboard asks."""

    def __init__(self, starts_late=True, **options):
        super().__init__()
        self.starts_late, self._options, self._page = starts_late, options, None

    @asynccontextmanager
    async def open(self):
        async with launched(paused=self.starts_late, **self._options) as job:
            await job.profiler.record(self.folder / "run.arrows")
            self._url = await job.profiler.serve()
            try:
                yield job
            finally:
                self.close_page()

    async def start(self):
        if self.starts_late:
            await self.job.profiler.resume()
        self._page = asyncio.create_task(poll_like_the_dashboard(self._url))

    def close_page(self):
        if self._page:
            self._page.cancel()

    async def recorded_bytes(self):
        await self.job.profiler.flush()
        await asyncio.sleep(0.3)
        return (self.folder / "run.arrows").stat().st_size

    async def delay_ms(self, name, percentile):
        async def watch():
            async for batch in batches:
                delays.append((time.time_ns() - batch["end_ns"][batch["end_ns"] > 0]) / 1e6)

        if name not in NAMES:
            await self.job.call("build", name)
        await self.job.profiler.flush()
        batches, delays = self.job.profiler.batches("kernel"), []
        watcher = asyncio.create_task(watch())
        try:
            await self.job.call("median", name, 1, 0.4)
            await asyncio.sleep(0.1)
            await self.job.profiler.flush()
            await asyncio.sleep(0.01)
        finally:
            watcher.cancel()
            batches.close()
        return np.percentile(np.hstack(delays), percentile)

    async def stop(self):
        self.close_page()
        await self.job.profiler.pause()


@asynccontextmanager
async def running(tools, names, folder):
    """Starts all the tools' jobs side by side, and waits until they are ready. The first must be unprofiled."""
    training, finished = asyncio.Semaphore(_MAX_TRAINING), asyncio.Event()
    ready = {tool: asyncio.Event() for tool in tools.values()}

    async def run(tool):
        try:
            async with tool.open() as tool.job:
                await tool.prepare(names, training)
                ready[tool].set()
                await finished.wait()
        except Exception as error:
            tool.give_up(error)
        ready[tool].set()

    for index, (title, tool) in enumerate(tools.items()):
        tool.title, tool.folder = title, Path(folder, str(index))
        tool.folder.mkdir()
    tasks = {tool: asyncio.create_task(run(tool)) for tool in ready}
    try:
        await ready[first := next(iter(ready))].wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(event.wait() for event in ready.values())), _START_TIMEOUT)
        for tool in (tool for tool in ready if not ready[tool].is_set()):
            tool.give_up(TimeoutError("it is still starting"))
            tasks[tool].cancel()
        if not first.works:
            raise RuntimeError("there is no unprofiled job to compare with")
        print(await first.job.call("workloads.describe"), flush=True)
        yield
    finally:
        finished.set()
        for task in (await asyncio.wait(tasks.values(), timeout=3))[1]:
            task.cancel()
        await asyncio.wait(tasks.values())


async def take_turns(tools, name, seconds=math.inf):
    """Each tool's median step in each of its turns, or NaN. The order is shuffled in each round."""
    medians, order, began = {title: [] for title in tools}, list(tools), time.monotonic()
    shuffle = random.Random(0).shuffle
    for done in range(TURNS[name][1]):
        if done >= _MIN_TURNS and (time.monotonic() - began) * (done + 0.5) / done > seconds:
            break
        shuffle(order)
        for title in order:
            tool = tools[title]
            medians[title].append(await tool.attempt(tool.turn(name), name) if name in tool.workloads else math.nan)
    return {title: np.array(turns) for title, turns in medians.items()}


def ratio(turns, others):
    """The median, over the rounds that both finished, of one job's step over another's."""
    ratios = turns / others
    return np.median(ratios[np.isfinite(ratios)]) if np.isfinite(ratios).any() else math.nan


def figure(value, form=".3f"):
    return format(value, form) if math.isfinite(value) else "-"


def heading(title, columns):
    print(f"\n| {title} |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|", flush=True)


def row(name, cells):
    print(f"| {name} |", " | ".join(cells), "|", flush=True)
