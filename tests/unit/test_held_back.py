"""Finished work that shares CUPTI's buffers with unfinished work."""

from collections import Counter

import pytest
from support import until

from streamprof import Filter, GpuWork, Kernel, Pending, Range

ENDLESS = 1e12


def watch(profiler, *kinds):
    seen = []
    profiler.on(Filter(*kinds), seen.append)
    return seen


def names(events):
    return Counter(event.name for event in events)


@pytest.fixture
def unverified(monkeypatch):
    monkeypatch.setenv("STANDIN_CUPTI", "130599")


async def test_a_long_kernel_holds_back_only_the_few_in_its_small_buffer(launched, unverified):
    async with launched() as (profiler, job):
        kernels = watch(profiler, Kernel)
        await job.say(f"cuda.launch('short', 100), cuda.launch('long', ns={ENDLESS})")
        await until(lambda: len(kernels) > 80)
    assert names(kernels) == {"short": 100, "long": 1}


@pytest.mark.parametrize("read_ahead", [True, False])
async def test_buffers_grow_with_the_rate(launched, read_ahead):
    async with launched(read_ahead=read_ahead) as (_, job):
        await job.say("cuda.launch_graph('node', 100_000, ns=1)")
        smallest_buffers = 100_000 * 200 / 4096
        assert int(await job.say("Cupti().buffers_requested")) < smallest_buffers / 5


async def test_buffers_stay_small_for_slow_launches_beside_a_long_kernel(launched):
    async with launched() as (profiler, job):
        kernels = watch(profiler, Kernel)
        slowly = "[(cuda.launch('short'), time.sleep(0.003)) for _ in range(100)]"
        await job.say(f"cuda.launch('first', ns={ENDLESS}, stream=8), {slowly}")
        await job.say(f"cuda.launch('second', ns={ENDLESS}, stream=9), {slowly}")
        await until(lambda: len(kernels) > 160)
    assert names(kernels) == {"short": 200, "first": 1, "second": 1}


async def test_nothing_is_read_ahead_once_that_is_switched_off(launched):
    async with launched(flush_interval=1, read_ahead=False) as (profiler, job):
        events = watch(profiler, Kernel, Pending)
        await job.say(f"cuda.launch_graph('node', 2, ns=1), cuda.launch('long', ns={ENDLESS})")
        await until(lambda: events)
        assert {event.kind for event in events} == {"pending"}


@pytest.mark.parametrize(
    ("version", "switches"), [(130599, {}), (130501, {"read_ahead": False, "pending_work": False})]
)
async def test_held_buffers_are_not_read_on_an_unlisted_version_or_with_both_switches_off(
    launched, monkeypatch, version, switches
):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    async with launched(flush_interval=1, **switches) as (profiler, job):
        events = watch(profiler, Kernel, Pending)
        await job.say(f"cuda.launch_graph('node', 2, ns=1), cuda.launch('long', ns={ENDLESS})")
        await job.say("__import__('threading').Thread(target=cuda.synchronize, daemon=True).start()")
        await until(lambda: len(events) >= 2)
        assert {(event.kind, event.what) for event in events} == {("pending", "call")}


async def test_work_that_is_read_ahead_comes_whole_and_once(launched):
    async with launched() as (profiler, job):
        work, ranges = watch(profiler, GpuWork), watch(profiler, Range)
        await job.say("(step := __import__('streamprof').range('step')).__enter__()")
        await job.say(
            "cuda.launch('short', 100), cuda.allocate(1, 1), cuda.copy(1, 1, 3, 8), cuda.copy_peer(0, 1, 8), "
            f"cuda.set(0, 8), cuda.launch('long', ns={ENDLESS}), step.__exit__(None, None, None)"
        )
        await until(lambda: len(work) == 103)
        assert {(event.timed, event.range, event.launch_ns > 0) for event in work} == {(True, "step", True)}
    assert Counter(event.kind for event in work) == {"kernel": 101, "memcpy": 2, "memset": 1}
    (step,) = ranges
    assert (step.kernels, step.gpu_ns, profiler.notices) == (101, 103_000, ())


async def test_without_reading_ahead_a_long_kernel_holds_back_no_other_thread(launched, unverified):
    async with launched() as (profiler, job):
        kernels = watch(profiler, Kernel)
        await job.say(f"cuda.launch('long', ns={ENDLESS}, stream=8)")
        await job.say("__import__('threading').Thread(target=cuda.launch, args=['short', 100]).start()")
        await until(lambda: len(kernels) == 100)
        assert names(kernels) == {"short": 100}


@pytest.mark.parametrize(("version", "shares"), [(28, True), (130401, False), (130501, True), (130599, False)])
async def test_threads_share_a_buffer_only_where_it_is_read_ahead(launched, monkeypatch, version, shares):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    async with launched() as (_, job):
        assert await job.say("Cupti().shares_one_buffer") == str(shares)


async def test_it_gets_past_a_long_kernel_on_another_stream(launched):
    async with launched() as (profiler, job):
        kernels = watch(profiler, Kernel)
        await job.say(f"cuda.launch('long', ns={ENDLESS}, stream=8), cuda.launch('short', 100)")
        await until(lambda: len(kernels) > 80)
    assert names(kernels) == {"short": 100, "long": 1}


async def test_a_record_that_changes_is_reported_and_ends_reading_ahead(launched, monkeypatch):
    monkeypatch.setenv("STANDIN_AMEND", "1")
    async with launched(flush_interval=0.2) as (profiler, job):
        kernels = watch(profiler, Kernel)
        while not profiler.notices:
            await job.say("cuda.launch('early', 3), cuda.launch('long', ns=5e8)")
            await profiler.flush()
        await job.say("cuda.launch('later', 3), cuda.launch('long', ns=5e8)")
    assert len({kernel.correlation_id for kernel in kernels}) == len(kernels) == names(kernels)["long"] * 4
    assert [kernel.duration_ns for kernel in kernels if kernel.name == "later"] == [1001] * 3
    (notice,) = profiler.notices
    assert "records after they had been read ahead" in notice
