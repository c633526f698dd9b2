"""Turning CUPTI off, and finalizing it, with no launch in the way."""

import os

import pytest
from support import OBEDIENT, command, printed, until

from streamprof import ApiCall, Kernel, Pause

THREAD = "__import__('threading').Thread(target=lambda: {}, daemon=True).start()"
# Like PyTorch's autograd threads, by its name.
AS_HELPER = "__import__('ctypes').CDLL(None).prctl(15, b'pt_autograd_0')"
LAUNCHING = THREAD.format("any(cuda.launch('load', 20, ns=10) or time.sleep(0.001) for _ in iter(int, 1))")


@pytest.mark.parametrize(
    ("detach", "version", "finalized", "notice"),
    [(False, 130501, "0", ""), (True, 130501, "1", ""), (True, 22, "0", "before 12.6"), (True, 130202, "0", "13.2")],
)
async def test_cupti_is_finalized_when_asked_and_safe(launched, monkeypatch, detach, version, finalized, notice):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    async with launched(detach=detach) as (profiler, job):
        kernels = profiler.events(Kernel)
        await job.say("cuda.launch()")
        await profiler.pause()
        assert await job.say("Cupti().finalized") == finalized
        await profiler.resume()
        await job.say("cuda.launch()")
    assert len({kernel.correlation_id for kernel in kernels.drain()}) == 2
    about_detaching = [text for text in profiler.notices if "known faults" not in text]
    assert [notice in text for text in about_detaching] == [True] * bool(notice)


@pytest.mark.parametrize(("detach", "version"), [(False, 28), (True, 130501)])
async def test_threads_that_keep_launching_are_held_meanwhile(launched, monkeypatch, detach, version):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    async with launched(detach=detach) as (profiler, job):
        await job.say(f"{LAUNCHING}, {LAUNCHING}")
        for _ in range(10):
            await anext(profiler.events(Kernel))
            await profiler.pause()
            await profiler.resume()
        assert await job.say("Cupti().races, Cupti().finalized > 0") == f"(0, {detach})"


def test_it_is_not_attached_again_until_the_held_threads_have_left(program):
    code = """
        import ctypes, threading, streamprof
        from standin.cuda import Cupti
        cuda, libc, last = Cuda(), ctypes.CDLL(None), time.monotonic()
        libc.signal(1, libc.sleep)  # Signal 1 keeps its thread from running for 1 s, as a busy host might.

        def launch():
            global last
            while not Cupti().finalized:
                cuda.launch()
                last = time.monotonic()

        def delay_once_held():
            while time.monotonic() - last < 0.02:
                time.sleep(0.001)
            signal.pthread_kill(launcher.ident, 1)

        with streamprof.capture(detach=True):
            (launcher := threading.Thread(target=launch)).start()
            time.sleep(0.01)
            threading.Thread(target=delay_once_held).start()
        with streamprof.capture():
            launcher.join()
        print([Cupti().finalized, Cupti().races])
    """
    assert printed(program(code)) == [1, 0]


async def test_an_older_cupti_is_forced_to_flush_only_for_work_that_does_not_finish(launched, monkeypatch):
    monkeypatch.setenv("STANDIN_CUPTI", "28")
    async with launched() as (profiler, job):
        await job.say(LAUNCHING)
        for _ in range(10):
            await anext(profiler.events(Kernel))
            await profiler.pause()
            await profiler.resume()
        assert await job.say("Cupti().forced_flushes") == "0"
        kernels = profiler.events(Kernel, name="last")
        await job.say("cuda.launch('last', ns=1e12, stream=8)")
    assert ([kernel.timed for kernel in kernels.drain()], profiler.notices) == ([False], ())


async def test_a_launch_in_progress_as_tracing_ends_keeps_its_work(launched):
    async with launched(enter_exit=True) as (profiler, job):
        kernels, calls = profiler.events(Kernel), profiler.events(ApiCall)
        job.tell("cuda.launch_slowly(0.08, ns=1e8)")
        await anext(calls)
        await profiler.pause()
        assert [(kernel.duration_ns, kernel.launch_ns > 0) for kernel in kernels.drain()] == [(1e8, True)]
    assert profiler.notices == ()


@pytest.mark.parametrize(("name", "detaches"), [("0", False), (AS_HELPER, True)], ids=["any thread", "a helper"])
async def test_a_budget_detaches_only_with_every_launching_thread_held(launched, short_slots, name, detaches):
    async with launched(budget=0.05) as (profiler, job):
        kernels, rests = profiler.events(Kernel, name="once"), []
        profiler.on(Pause, lambda pause: pause.name == "paused" and rests.append(pause))
        await job.say(THREAD.format(f"({name}, cuda.launch('once'), time.sleep(1000))"))
        await anext(kernels)
        await job.say(LAUNCHING)
        await until(lambda: len(rests) >= 5)
        assert await job.say("Cupti().races, Cupti().finalized > 0") == f"(0, {detaches})"
        assert ["could not be held" in notice for notice in profiler.notices] == [True] * (not detaches)


@pytest.mark.parametrize(("threads", "graphs"), [(1, True), (2, False), (2, True)])
async def test_a_budget_never_detaches_amid_graphs_and_several_threads(launched, short_slots, threads, graphs):
    async with launched(budget=0.05, paused=True) as (profiler, job):
        rests = []
        profiler.on(Pause, lambda pause: pause.name == "paused" and rests.append(pause))
        work = "cuda.launch_graph('node', 20, ns=10)" if graphs else "cuda.launch('load', 20, ns=10)"
        await job.say(", ".join([THREAD.format(f"any({work} or time.sleep(0.001) for _ in iter(int, 1))")] * threads))
        await profiler.resume()
        await until(lambda: len(rests) >= 5)
        risky = threads > 1 and graphs
        assert await job.say("Cupti().finalized > 0") == str(not risky)
        assert any("budget cannot be met" in notice and "graphs" in notice for notice in profiler.notices) == risky


async def test_a_budget_does_not_detach_before_it_has_seen_a_thread_that_was_blocked(launched):
    async with launched(budget=0.5, paused=True) as (profiler, job):
        await job.say(
            THREAD.format("any(cuda.launch_graph('node', 2, ns=10) or time.sleep(0.001) for _ in iter(int, 1))")
        )
        await job.say(THREAD.format("any(time.sleep(0.3) or cuda.launch() for _ in iter(int, 1))"))
        await profiler.resume()
        await profiler._source.rest(True)
        assert await job.say("Cupti().finalized") == "0"
        assert ["several threads" in notice for notice in profiler.notices] == [True]


async def test_with_streamprof_killed_it_detaches_at_the_next_call(program):
    async with command("run", "--no-serve", "--detach", *program(OBEDIENT)) as process:
        process.stdin.write(b"cuda.launch(ns=5e8) or Cupti().finalized\n")
        assert await process.stdout.readline() == b"0\n"
        # asyncio would close the job's input along with the process that it started.
        with open(os.dup(process.stdin.get_extra_info("pipe").fileno()), "w") as lines:
            process.kill()
            lines.write("any(cuda.launch() or time.sleep(0.01) or Cupti().finalized for _ in range(3000))\n")
        assert await process.stdout.readline() == b"True\n"
