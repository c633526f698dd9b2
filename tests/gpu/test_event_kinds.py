"""Each kind of event, against values known from the program."""

import os
import time
from collections import Counter

import anyio
import pytest
from support import trace

import streamprof
from streamprof import ApiCall, Kernel, Memory, Overhead, Pending, Range, Resource, Sync

MB = 1 << 20


@pytest.fixture(scope="module")
async def everything(cpp):
    run = await trace("env", "RANK=3", "WORLD_SIZE=8", cpp, "resources", capture="all")
    run.assert_whole()
    return run


def ours(run, kind):
    """What the program did itself, apart from what CUDA does as it starts and ends."""
    (span,) = run.of(Range, "ours")
    return [event for event in run.of(kind) if span.start_ns <= event.start_ns <= span.end_ns]


async def test_memory(everything):
    changes = [change for change in ours(everything, Memory) if change.memory == "device"]
    before = changes[0].live_bytes - MB
    assert [(c.name, c.bytes, c.live_bytes - before, c.pool != 0) for c in changes if c.bytes] == [
        ("allocate", MB, MB, False),
        ("allocate", 3 * MB, 4 * MB, False),
        ("free", MB, 3 * MB, False),
        ("allocate", 5 * MB, 8 * MB, True),
        ("free", 5 * MB, 3 * MB, True),
    ]
    assert "pool_create" in everything.counts(Memory)
    assert max(change.pool_bytes for change in changes) >= 5 * MB
    assert everything.of(Memory)[-1].live_bytes == 0


async def test_resources(everything):
    streams = [event for event in ours(everything, Resource) if event.name == "stream"]
    assert [event.action for event in streams] == ["created"] * 3 + ["destroyed"] * 2
    assert everything.of(Kernel)[0].stream == streams[1].stream == streams[4].stream
    assert [(event.action, event.device) for event in everything.of(Resource, "context")] == [
        ("created", 0),
        ("destroyed", 0),
    ]
    assert {event.action for event in everything.of(Resource, "module")} == {"created", "destroyed"}


async def test_synchronization(everything):
    waits = {event.name: event for event in ours(everything, Sync) if event.correlation_id >= 0}
    assert {name: call.name for name, call in zip(waits, everything.callers(waits.values()), strict=True)} == {
        "stream": "cudaStreamSynchronize",
        "stream_wait_event": "cudaStreamWaitEvent",
        "event": "cudaEventSynchronize",
        "context": "cudaDeviceSynchronize",
    }
    assert 15e6 < waits["event"].duration_ns < 30e6
    assert {"stream_synchronized", "context_synchronized"} <= everything.counts(Sync).keys()


async def test_overhead(everything):
    print(everything.counts(Overhead))
    assert any(event.duration_ns > 0 for event in everything.of(Overhead))


async def test_the_process(everything):
    (process,) = everything.profiler.processes
    assert (process.name, process.rank, process.world_size, process.host) == ("scenarios", 3, 8, os.uname().nodename)
    assert process.gpus[0].uuid == everything.of(Kernel)[0].gpu
    assert process.gpus[0].name.startswith("NVIDIA")


@pytest.mark.parametrize(("calls", "launch"), [("all", "cudaLaunchKernel"), ("driver", "cuLaunchKernel")])
async def test_whole_domains_with_tuned_buffers(cpp, calls, launch):
    tuning = {"per_thread_buffers": False, "device_buffer_bytes": MB, "device_buffer_limit": 16}
    run = await trace(cpp, "launches", calls=calls, **tuning)
    run.assert_whole()
    launches = run.callers(run.of(Kernel, "scale"))
    assert Counter((call.name, call.kernel) for call in launches) == {(launch, run.of(Kernel)[0].name): 100}
    assert {call.group for call in run.of(ApiCall)} >= {"", "launch"}
    assert {"cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY"} & {call.error for call in run.of(ApiCall)}


async def test_nvtx(cpp):
    run = await trace(cpp, "annotated", calls="none")
    ranges = {event.name: event for event in run.of(Range)}
    assert {name: (event.form, event.domain, event.kernels) for name, event in ranges.items()} == {
        "before CUDA": ("push", "", 8),
        "solve": ("push", "physics", 3),
        "halfway": ("mark", "", 0),
        "request": ("start", "", 5),
    }
    assert ranges["solve"].gpu_ns == pytest.approx(30e6, rel=0.01)
    assert ranges["before CUDA"].gpu_ns == sum(kernel.duration_ns for kernel in run.of(Kernel))


async def test_attribution_in_pytorch(python):
    run = await trace(*python("attributed"))
    run.assert_whole()
    requests = {event.range_id: event for event in run.of(Range, "request")}
    assert {event.tags["number"]: event.kernels for event in requests.values()} == {n: n % 7 + 1 for n in range(100)}
    assert Counter(kernel.range_id for kernel in run.of(Kernel, "sin_kernel")) == {
        id: event.kernels for id, event in requests.items()
    }
    assert [kernel.range for kernel in run.of(Kernel, "cos_kernel")] == [""] * 100
    assert [kernel.external_id for kernel in run.of(Kernel, "tan_kernel")] == [77]
    assert [kernel.range for kernel in run.of(Kernel, "sigmoid_backward")] == ["step"]
    assert [kernel.range.partition(",")[0] for kernel in run.of(Kernel, "exp_kernel")] == ["aten::exp_"]


async def test_a_job_blocked_behind_a_five_second_kernel_shows_both(cpp):
    seen = {}
    async with streamprof.launch([cpp, "blocked", "5000"]) as profiler:
        profiler.on(Pending, lambda event: seen.setdefault((event.what, event.name), time.time_ns() - event.start_ns))
    print({name: f"{ns / 1e6:.0f} ms" for name, ns in seen.items()})
    assert seen.keys() == {("call", "cudaDeviceSynchronize"), ("kernel", "spin(long long)")}
    assert max(seen.values()) < 1e9


async def test_after_an_assert_the_error_and_the_last_launches_are_in_the_stream(cpp):
    reader, writer = os.pipe()
    async with streamprof.launch([cpp, "asserts"], stdin=reader) as profiler:
        calls, kernels = profiler.events(ApiCall), profiler.events(Kernel)
        with anyio.fail_after(20):
            before = [await anext(calls) for _ in range(3)]
            await profiler.flush()
        assert [kernel.name for kernel in kernels.drain()] == ["tick()", "boom()"]
        os.write(writer, b"\n")
    os.close(reader), os.close(writer)
    assert [(call.kernel, call.error) for call in before] == [("tick()", ""), ("boom()", ""), ("", "cudaErrorAssert")]
