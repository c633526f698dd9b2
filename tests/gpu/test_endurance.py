"""Long runs leak nothing. They read the whole GPU's memory, so they need it to themselves."""

import asyncio
from itertools import pairwise
from statistics import median

import pynvml
import pytest
from full_rate import MemoryWatch, assert_nothing_is_lost, end_of_hold, poll_like_the_dashboard
from support import command, printed_url, usage

import streamprof

pytestmark = pytest.mark.timeout(400)


def gpu_megabytes():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 1e6


def assert_flat(server, job, gpu):
    """Each is ten readings in megabytes."""
    print("MB of streamprof, the job and the GPU:", *([*map(round, readings)] for readings in (server, job, gpu)))
    # By half-way the history is full.
    assert max(server[7:]) < 1.15 * max(server[5:7])
    # Most of these is PyTorch's, so a ratio would hide a leak.
    assert max(job[2:]) - max(job[:2]) < 16
    assert max(gpu[2:]) - max(gpu[:2]) < 16


async def served(job, recording):
    """Runs named_requests.py with a recording and the dashboard. Returns what `assert_flat` takes."""
    async with command("run", "--hold", "--port", 0, "--record", recording, "--", *job) as process:
        dashboard, readings = asyncio.create_task(poll_like_the_dashboard(await printed_url(process))), []
        process.stdin.write(b"1")
        for _ in range(10):
            pid = int(await process.stdout.readline())
            readings.append((usage(process.pid)[1], usage(pid)[1], gpu_megabytes()))
        process.stdin.write(b"1")
        status, _ = await dashboard
        await end_of_hold(process)
        await process.wait()
    assert (process.returncode, status["lost"]) == (0, 0)
    return list(zip(*readings, strict=True))


async def test_a_hundred_million_kernels_in_flat_memory_and_cpu_time(python, tmp_path):
    def watch(pid, kernels):
        host(pid, kernels)
        if len(on_gpu) < len(host.job):
            on_gpu.append(gpu_megabytes())

    host, on_gpu = MemoryWatch(every=10_000_000), []
    made = await assert_nothing_is_lost(python("graph_replays", "--replays", 100_000), tmp_path / "a.arrows", watch)
    assert made == 100_000_000
    assert_flat(host.server, host.job, on_gpu)
    for name, seconds in {"streamprof": host.server_seconds, "the job": host.job_seconds}.items():
        each = [later - earlier for earlier, later in pairwise(seconds)]
        print(f"CPU seconds of {name} for each ten million:", [round(one, 1) for one in each])
        assert median(each[-3:]) < 1.2 * median(each[1:4])
    assert max(host.server) <= 400


@pytest.mark.parametrize("ranges", ["streamprof", "nvtx"])
async def test_three_million_range_names_in_flat_memory(python, tmp_path, ranges):
    requests, recording, names = 3_000_000, tmp_path / "a.arrows", []
    assert_flat(*await served(python("named_requests", ranges, requests), recording))
    async with streamprof.open(recording) as profiler:
        async for batch in profiler.batches("range"):
            assert set(batch["kernels"].tolist()) == {1}
            names += batch["name"].tolist()
    assert sorted(names) == sorted(f"request {number:x}z" for number in range(requests))
