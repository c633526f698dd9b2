"""The leak that a graph starts in CUPTI 13.0 to 13.3 is plugged, and the user is told wherever it is not."""

import os
from pathlib import Path

import pytest
from standin.build import BUILD_ID, HAS_KNOWN_LEAK

BUILD = "cuda.build_graph()"
RING = 2**16
ROUND_THE_RING = f"cuda.launch(count={RING + 1000}, ns=1)"
BLOCKS = "Cupti().launch_blocks, Cupti().spoilt_blocks"

plugged = pytest.mark.skipif(not HAS_KNOWN_LEAK, reason="the leak has been traced on x86-64 alone")


def told(profiler):
    return sum("leaks 32 bytes" in notice for notice in profiler.notices)


@pytest.fixture
def _unlisted_build(cuda, monkeypatch, tmp_path):
    library = Path(os.environ["STREAMPROF_CUPTI"])
    (tmp_path / library.name).write_bytes(library.read_bytes().replace(bytes.fromhex(BUILD_ID), bytes(20)))
    monkeypatch.setenv("STREAMPROF_CUPTI", str(tmp_path / library.name))


@plugged
@pytest.mark.parametrize("options", [{}, {"calls": "all"}, {"calls": "none", "capture": "none"}])
async def test_launches_share_a_ring_and_graphs_keep_their_own_blocks(launched, options):
    async with launched(**options) as (profiler, job):
        assert await job.say(f"({BUILD}, cuda.launch(), {BUILD}, {ROUND_THE_RING}) and ({BLOCKS})") == f"({RING}, 0)"
    assert profiler.notices == ()


@plugged
async def test_a_launch_that_is_held_up_keeps_its_block(launched):
    async with launched() as (_, job):
        await job.say(
            f"{BUILD}, (slow := __import__('threading').Thread(target=lambda: ({BUILD}, cuda.launch_slowly(2, 1))))"
        )
        assert (
            await job.say(f"(slow.start(), time.sleep(0.1), {ROUND_THE_RING}, slow.join()) and ({BLOCKS})")
            == f"({RING}, 0)"
        )


@plugged
async def test_a_thread_that_ends_gives_its_block_back(launched):
    async with launched() as (_, job):
        await job.say(f"(short := __import__('threading').Thread(target=lambda: ({BUILD}, cuda.launch()))).start()")
        assert await job.say(f"short.join() or time.sleep(0.1) or ({BLOCKS})") == "(1, 0)"
        assert await job.say(f"({BUILD}, {ROUND_THE_RING}) and ({BLOCKS})") == f"({RING}, 0)"


@plugged
async def test_cupti_may_free_a_block_of_the_ring(launched, monkeypatch):
    monkeypatch.setenv("STANDIN_FREES", "1")
    async with launched() as (_, job):
        assert await job.say(f"({BUILD}, cuda.launch(count=100)) and ({BLOCKS})") == "(100, 0)"


@plugged
@pytest.mark.parametrize("built", ["before", "after"])
async def test_it_stays_plugged_after_a_pause(launched, built):
    async with launched() as (profiler, job):
        await job.say(BUILD if built == "before" else "0")
        await profiler.pause()
        await job.say(BUILD if built == "after" else "0")
        assert await job.say(f"(cuda.launch(), {BUILD}, {ROUND_THE_RING}) and ({BLOCKS})") == f"({RING}, 0)"
        await profiler.resume()
    assert profiler.notices == ()


@plugged
async def test_copies_share_the_ring(launched):
    async with launched() as (_, job):
        copies = f"[cuda.copy_by_driver() for _ in range({RING + 1000})]"
        assert await job.say(f"({BUILD}, {copies}) and ({BLOCKS})") == f"({RING}, 0)"


@plugged
@pytest.mark.parametrize(("code", "leaks"), [("cuda.call('cuLaunchKernel')", True), (BUILD, False)])
async def test_blocks_made_in_a_call_that_is_not_on_the_stack_are_told_of_and_those_of_nodes_are_not(
    launched, code, leaks
):
    async with launched() as (profiler, job):
        await job.say(f"{BUILD}, len([{code} for _ in range(1001)])")
        await profiler.pause()
        assert await job.say(f"{ROUND_THE_RING} or ({BLOCKS})") == f"({RING + 1001 * leaks}, 0)"
    assert told(profiler) == leaks


@pytest.mark.usefixtures("_unlisted_build")
async def test_another_build_is_left_alone_and_told_of_after_a_million_eager_launches(launched):
    async with launched(calls="none", capture="none") as (profiler, job):
        await job.say(f"{BUILD}, cuda.launch_graph('node', 10, ns=1), cuda.launch(count=999_999, ns=1)")
        await profiler.flush()
        assert told(profiler) == 0
        await job.say("cuda.launch(), time.sleep(0.01)")
        await profiler.flush()
        assert (told(profiler), await job.say(BLOCKS)) == (1, "(1000000, 0)")


@pytest.mark.usefixtures("_unlisted_build")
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


@pytest.mark.usefixtures("_unlisted_build")
async def test_a_short_job_that_ends_is_told_nothing(launched):
    async with launched() as (profiler, job):
        await job.say(f"{BUILD}, cuda.launch(count=100)")
    assert profiler.notices == ()
