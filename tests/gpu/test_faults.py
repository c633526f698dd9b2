"""The faults that only a real CUPTI can show. docs/safety.md says what must hold."""

import subprocess
from collections import Counter

import pytest
from support import ENDINGS, Conversation, cli, printed, read_all, trace

import streamprof
from streamprof import Kernel

LIBRARIES = ["torch", pytest.param("driver", marks=pytest.mark.any_cupti)]


def test_eight_threads_with_tiny_buffers_while_one_holds_the_gil(python):
    assert printed(python("faults", "gil")) == 16_000


def test_profiling_creates_no_context(python):
    assert printed(python("faults", "no_context")) == 0


@pytest.mark.parametrize("others", ["busy", "sporadic"])
@pytest.mark.parametrize("detach", ["stay", "detach"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_two_hundred_captures_under_load_with_graphs_built_before_during_and_between(python, library, detach, others):
    counts = printed(python("faults", "cycles", library, detach, others))
    assert [(turn, four) for turn, four in enumerate(counts) if len(set(four)) > 1] == []


@pytest.mark.parametrize("detach", ["stay", "detach"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_pausing_and_resuming_spoil_no_graph_that_is_being_captured(python, library, detach):
    assert set(printed(python("faults", "capturing", library, detach))) == {True}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_budget_detaches_two_hundred_times_under_load(python, library):
    assert printed(python("faults", "budgeted", library)) == []


@pytest.mark.any_cupti
def test_a_budget_attaches_again_while_its_one_thread_builds_and_destroys_graphs(python):
    assert printed(python("faults", "rebuilding", 200)) == []


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_budget_does_not_detach_while_several_threads_launch_and_build_graphs(python, library):
    notices = printed(python("faults", "stress", library, "budget", 200))["notices"]
    assert {"several threads launch work and graphs are used" in notice for notice in notices} == {True}
    assert "the budget cannot be met" in notices[0]


@pytest.mark.parametrize("ending", ENDINGS)
async def test_every_ending_keeps_its_status_and_all_but_the_last_tenth_of_a_second(python, tmp_path, ending):
    job, paths = python("faults", "ending", ending), [tmp_path / "inside.arrows", tmp_path / "outside.arrows"]
    plain, inside = (subprocess.run(words, capture_output=True).returncode for words in (job, [*job, paths[0]]))
    outside = cli("run", "--no-serve", "--record", paths[1], *job).returncode
    assert (inside, outside) == (plain, plain if plain > 0 else 128 - plain)
    assert [len(await read_all(path, Kernel)) for path in paths] == [50, 50]


async def test_data_loaders_by_fork_and_by_spawn(python):
    run = await trace(*python("faults", "loaders"))
    run.assert_whole()
    assert Counter(kernel.pid for kernel in run.of(Kernel, "sin_kernel")) == {run.profiler.pid: 16}


@pytest.mark.parametrize("detach", [False, True])
async def test_a_dormant_job_is_resumed_and_paused(python, detach):
    with Conversation() as job:
        async with streamprof.launch(python("faults", "obedient"), **job.stdio, paused=True, detach=detach) as profiler:
            kernels = profiler.events(Kernel)
            assert await job.say(7) == "False"
            for _ in range(20):
                await profiler.resume()
                await job.say(100)
                await profiler.pause()
                await job.say(7)
            job.end()
    ids = {kernel.correlation_id for kernel in kernels.drain() if kernel.timed and kernel.launch_ns}
    assert (len(ids), profiler.notices) == (2000, ())


@pytest.mark.parametrize(
    ("order", "teardown", "detach", "theirs", "ours", "said"),
    [
        ("before", "0", False, 100, None, "TEARDOWN_CUPTI=1"),
        ("before", "1", False, 100, 200, "left this one attached"),
        ("during", "0", False, 0, 300, "sees no kernels"),
        ("paused", "1", True, 100, 200, "left this one attached"),
        ("paused", "1", False, 0, 200, "detach=True"),
        ("after", "0", True, 100, 200, ""),
        ("after", "0", False, 0, 200, "detach=True"),
    ],
)
def test_with_torch_profiler_nobody_is_silently_empty(python, monkeypatch, order, teardown, detach, theirs, ours, said):
    monkeypatch.setenv("TEARDOWN_CUPTI", teardown)
    *counts, message = printed(python("faults", "rival", order, detach))
    assert (counts, bool(message)) == ([theirs, ours], bool(said))
    assert said in message
