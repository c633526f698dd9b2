"""All times are on one steady line, whatever happens to the system's clock or to CUPTI's."""

import time

import pytest
from support import trace

from streamprof import ApiCall, Kernel, Memory, Sample, Sync
from streamprof.model import clock

SECOND = 10**9
VERSIONS = {"given our clock": "130501", "followed": "28"}


def assert_on_one_line(run, began, ended):
    run.assert_whole()
    assert [event for event in run.events if not began <= event.start_ns <= event.end_ns <= ended] == []
    for kernel in run.of(Kernel):
        assert -50_000 < kernel.start_ns - kernel.launch_ns < SECOND / 2


@pytest.mark.parametrize("step", [-3, 3, -3600])
@pytest.mark.parametrize("version", VERSIONS.values(), ids=VERSIONS)
async def test_the_time_is_set_in_the_middle_of_a_run(program, standins, monkeypatch, version, step):
    monkeypatch.setenv("STANDIN_CUPTI", version)
    job = program(f"""
        import ctypes, streamprof
        cuda = Cuda()
        with streamprof.range("all"):
            for number in range(20):
                cuda.launch(ns=1e6, stream=number), cuda.allocate(number + 1, 8)
                time.sleep(0.003)
                if number == 10:
                    ctypes.CDLL(None).step_clock({step})
        """)
    began = clock.now_ns()
    run = await trace("env", f"LD_PRELOAD={standins}/driver/libstepped_clock.so", *job)
    assert_on_one_line(run, began, clock.now_ns())
    assert [kernel.duration_ns for kernel in run.of(Kernel)] == [1e6] * 20
    assert [memory.live_bytes for memory in run.of(Memory)] == list(range(8, 168, 8))


@pytest.mark.parametrize("step", [-3, 3])
async def test_gpu_work_may_stay_on_the_old_clock_after_a_jump(program, standins, monkeypatch, step):
    monkeypatch.setenv("STANDIN_CUPTI", "28")
    job = program(f"""
        import ctypes
        cuda, step_clock = Cuda(), ctypes.CDLL(None).step_clock
        for number in range(20):
            cuda.launch(ns=1000, stream=number)
            step_clock({step}), time.sleep(0.03), step_clock({-step})
        """)
    began = clock.now_ns()
    run = await trace("env", f"LD_PRELOAD={standins}/driver/libstepped_clock.so", *job)
    assert_on_one_line(run, began, clock.now_ns())
    assert [kernel.duration_ns for kernel in run.of(Kernel)] == [1000] * 20


async def test_times_that_fit_neither_side_of_a_jump_are_left_out_with_a_notice(program, standins, monkeypatch):
    monkeypatch.setenv("STANDIN_CUPTI", "28")
    job = program("""
        import ctypes
        cuda, clock = Cuda(), ctypes.CDLL(None)
        clock.step_clock(-400)
        clock.step_clock_in_thread(200), cuda.launch("between", stream=1), time.sleep(0.2)
        clock.step_clock_in_thread(-200), cuda.launch("after", stream=2)
        """)
    run = await trace("env", f"LD_PRELOAD={standins}/driver/libstepped_clock.so", *job, flush_interval=0.05)
    assert [(kernel.name, kernel.timed) for kernel in run.of(Kernel)] == [("between", False), ("after", True)]
    assert ["clock was set" in notice for notice in run.profiler.notices] == [True]


@pytest.mark.parametrize("version", VERSIONS.values(), ids=VERSIONS)
async def test_cuptis_clock_counts_from_boot_as_under_wsl(program, monkeypatch, version):
    monkeypatch.setenv("STANDIN_CUPTI", version)
    monkeypatch.setenv("STANDIN_CLOCK", str(time.CLOCK_MONOTONIC_RAW))
    job = program("cuda = Cuda(); cuda.launch(ns=2e8); cuda.allocate(1, 8); cuda.synchronize()")
    began = clock.now_ns()
    run = await trace(*job, capture="+sync", metrics="sm_active")
    assert_on_one_line(run, began, clock.now_ns())
    assert all(map(run.of, (Kernel, ApiCall, Memory, Sync, Sample)))


def test_our_clock_is_set_between_captures_and_never_during_one(monkeypatch):
    class Holder:
        pass

    first, second, real = Holder(), Holder(), time.time_ns
    monkeypatch.setattr(clock, "_holders", set())
    monkeypatch.setattr(clock, "_offset_ns", clock.offset_ns())
    clock.hold(first)
    monkeypatch.setattr(time, "time_ns", lambda: real() - 3600 * SECOND)
    clock.hold(second)
    assert abs(clock.now_ns() - real()) < SECOND
    clock.release(first), clock.release(second), clock.hold(first)
    assert abs(clock.now_ns() - time.time_ns()) < SECOND
