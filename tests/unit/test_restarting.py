"""CUPTI is restarted to end the leak that a graph starts in 13.0 to 13.3."""

import json
from collections import Counter

import pytest
from support import cli, trace, until

from streamprof import Kernel, Overhead, Pause

PRELUDE = """
import json, threading
from standin.cuda import Cupti
cuda, bursts = Cuda(), []

def build():
    cuda.call("cuGraphInstantiateWithFlags")

def work(count=200):
    for _ in range(count):
        start = time.time_ns()
        cuda.launch("eager", 10, ns=10)
        cuda.launch_graph("node", 2, ns=10)
        bursts.append((threading.get_native_id(), start, time.time_ns()))
        time.sleep(0.002)

def beside(target):
    (thread := threading.Thread(target=target, daemon=True)).start()
    return thread
"""
VERDICT = "\nprint(Cupti().finalized, Cupti().races)"
BUILD = "cuda.call('cuGraphInstantiateWithFlags')"
UNTIL_FINALIZED = "any(cuda.launch_graph('node', 2) or cuda.launch() or time.sleep(0.001) or Cupti().finalized {})"


@pytest.mark.parametrize(("version", "late"), [(130000, 0), (130001, 0), (130301, 1)])
async def test_it_restarts_once_for_each_graph_and_misses_only_what_a_pause_marks(program, monkeypatch, version, late):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    monkeypatch.setenv("STANDIN_LATE", str(late))
    code = """
for _ in range(2):
    build()
    other = beside(work)
    work()
    other.join()
print(json.dumps([Cupti().finalized, Cupti().races, bursts]))"""
    run = await trace(*program(PRELUDE + code), restart_after=600)
    finalized, races, bursts = json.loads(run.output)
    pauses = run.of(Pause, "paused")
    assert (finalized, races, len(pauses), run.profiler.lost) == (2, 0, 2, 0)
    assert ["paused for a moment" in notice for notice in run.profiler.notices] == [True]
    assert len({kernel.correlation_id for kernel in run.of(Kernel, "eager")}) == len(run.of(Kernel, "eager"))
    seen = Counter((kernel.tid, kernel.name) for kernel in run.of(Kernel))
    for tid in {tid for tid, _, _ in bursts}:
        own = [(start, end) for other, start, end in bursts if other == tid]
        clear = sum(all(end < pause.start_ns or start > pause.end_ns for pause in pauses) for start, end in own)
        assert 10 * clear <= seen[tid, "eager"] <= 10 * len(own)
        assert 2 * clear <= seen[tid, "node"] <= 2 * len(own)


@pytest.mark.parametrize(
    ("version", "code"), [(130001, "work()"), (28, "build(), work()"), (130400, "build(), work()")]
)
async def test_with_no_leak_it_is_left_alone(program, monkeypatch, version, code):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    run = await trace(*program(PRELUDE + code + VERDICT), restart_after=600)
    run.assert_whole()
    assert (run.output, run.of(Overhead)) == ("0 0\n", [])


@pytest.mark.parametrize(
    ("version", "capture", "code", "reason"),
    [
        (130202, "default", "build(), work()", "13.2 crashes"),
        (130001, "none", "build(), work()", "threads that launch are unknown"),
        (130001, "default", "cuda.call('cuGraphConditionalHandleCreate'), build(), work()", "conditional"),
        (130001, "default", "build(), beside(lambda: (cuda.set(0, 8), time.sleep(99))), work()", "could not be held"),
        (130001, "default", "for _ in range(200): build(), work(1)", "keeps building graphs"),
        (130001, "default", "build()\nfor _ in range(200): beside(lambda: work(1)).join()", "new threads"),
    ],
)
async def test_where_it_is_not_safe_the_user_is_told_why(program, monkeypatch, version, capture, code, reason):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    run = await trace(*program(PRELUDE + code + "\ntime.sleep(0.2)" + VERDICT), capture=capture, restart_after=600)
    assert (run.output, run.counts(Kernel)) == ("0 0\n", {"eager": 2000, "node": 400})
    run.callers(run.of(Kernel))
    assert (run.of(Pause), bool(run.of(Overhead))) == ([], reason == "could not be held")
    (notice,) = run.profiler.notices
    assert reason in notice
    assert "13.4" in notice


@pytest.mark.parametrize(("after", "verdict"), [(600, "1 0\n"), (0, "0 0\n")])
def test_the_user_chooses_when_or_never(program, after, verdict):
    done = cli("run", "--no-serve", "--restart-after", after, *program(PRELUDE + "build(), work()" + VERDICT))
    assert (done.returncode, done.stdout) == (0, verdict)


@pytest.mark.parametrize("detach", [False, True])
async def test_a_pause_that_leaves_it_leaking_says_so_once(launched, detach):
    async with launched(detach=detach) as (profiler, job):
        await job.say(BUILD)
        for _ in range(2):
            await profiler.pause()
            await profiler.resume()
    assert ["while tracing is off" in notice for notice in profiler.notices] == [True] * (not detach)


async def test_a_graph_built_during_a_pause_counts(launched):
    async with launched(restart_after=600) as (profiler, job):
        await job.say("cuda.launch()")
        await profiler.pause()
        await job.say(BUILD)
        await profiler.resume()
        assert await job.say(UNTIL_FINALIZED.format("for _ in range(20_000)")) == "True"


async def test_if_cupti_fails_to_come_back_the_job_runs_on_paused(launched):
    async with launched(restart_after=600) as (profiler, job):
        await job.say(f"{BUILD}, os.putenv('STANDIN_ENABLE_ERROR', '1')")
        assert await job.say(UNTIL_FINALIZED.format("for _ in range(20_000)")) == "True"
        await until(lambda: any("cannot resume" in notice for notice in profiler.notices))
        assert profiler.processes[0].paused_since_ns
        await job.say("os.unsetenv('STANDIN_ENABLE_ERROR')")
        kernels = profiler.events(Kernel, name="after")
        await profiler.pause()
        await profiler.resume()
        await job.say("cuda.launch('after')")
    assert len(kernels.drain()) == 1
