"""Long runs leak nothing. They read the whole GPU's memory, so they need it to themselves."""

import pynvml
import pytest
from full_rate import MemoryWatch, assert_nothing_is_lost

import streamprof

pytestmark = pytest.mark.timeout(400)


class WatchWithGpu(MemoryWatch):
    """Ten readings, from a run of so many graph kernels."""

    def __init__(self, kernels):
        super().__init__(every=kernels / 10)
        pynvml.nvmlInit()
        self.gpu = []

    def __call__(self, pid, kernels):
        super().__call__(pid, kernels)
        if len(self.gpu) < len(self.job):
            self.gpu.append(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 1e6)

    def assert_flat(self):
        print(f"{self}; of the GPU: {[*map(round, self.gpu)]}")
        # By half-way the history is full.
        assert max(self.server[7:]) < 1.15 * max(self.server[5:7])
        # Most of these is PyTorch's, so a ratio would hide a leak.
        for megabytes in (self.job, self.gpu):
            assert max(megabytes[2:]) - max(megabytes[:2]) < 16


async def test_a_hundred_million_kernels_in_flat_memory(python, tmp_path):
    job, watch = python("graph_replays", "--replays", 100_000), WatchWithGpu(100_000_000)
    assert await assert_nothing_is_lost(job, tmp_path / "a.arrows", watch) == 100_000_000
    watch.assert_flat()


@pytest.mark.parametrize("ranges", ["streamprof", "nvtx"])
async def test_two_million_range_names_in_flat_memory(python, tmp_path, ranges):
    requests, recording = 2_000_000, tmp_path / "a.arrows"
    watch, names = WatchWithGpu(4 * requests), []
    assert await assert_nothing_is_lost(python("named_requests", ranges, requests), recording, watch) == 4 * requests
    watch.assert_flat()
    async with streamprof.open(recording) as profiler:
        async for batch in profiler.batches("range"):
            assert set(batch["kernels"].tolist()) == {5}
            names += batch["name"].tolist()
    assert sorted(names) == sorted(f"request {number:x}z" for number in range(requests))
