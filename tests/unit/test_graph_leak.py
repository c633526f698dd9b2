"""The user is told of the leak that a graph starts in CUPTI 13.0 to 13.3."""

import pytest

BUILD = "cuda.call('cudaGraphInstantiateWithFlags_v11040')"


def told(profiler):
    return sum("leaks 32 bytes" in notice for notice in profiler.notices)


async def test_it_is_told_after_a_million_eager_launches_whatever_is_captured(launched):
    async with launched(calls="none", capture="none") as (profiler, job):
        await job.say(f"{BUILD}, cuda.launch_graph('node', 10, ns=1), cuda.launch(count=999_999, ns=1)")
        await profiler.flush()
        assert told(profiler) == 0
        await job.say("cuda.launch(), time.sleep(0.01)")
        await profiler.flush()
        assert told(profiler) == 1


@pytest.mark.parametrize(
    ("version", "code", "detach", "leaks"),
    [
        (130000, BUILD, False, True),
        (130301, BUILD, False, True),
        (130001, BUILD, True, False),
        (130001, "cuda.launch_graph('built earlier', 2)", False, False),
        (28, BUILD, False, False),
        (130400, BUILD, False, False),
    ],
)
async def test_it_is_told_at_a_pause_that_leaves_it_leaking(launched, monkeypatch, version, code, detach, leaks):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    async with launched(detach=detach) as (profiler, job):
        await job.say(code)
        for _ in range(2):
            await profiler.pause()
            await profiler.resume()
    assert told(profiler) == leaks


async def test_a_short_job_that_ends_is_told_nothing(launched):
    async with launched() as (profiler, job):
        await job.say(f"{BUILD}, cuda.launch(count=100)")
    assert profiler.notices == ()
