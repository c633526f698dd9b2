"""Windows agree with the report on why a GPU was idle, and their figures are safe to read."""

from collections import Counter

import pytest
from support import DECODE, FRAME_LOOP, TRAIN, cli, report_on, write_recording

import streamprof
from streamprof import ApiCall, Gpu, HostSample, Kernel, Loss, Pause, Process, Range
from streamprof.analysis.windows import Windows

EPOCH, MS = 10**18, 10**6


def at(kind, name, start, end, **fields):
    return kind(name, EPOCH + start * MS, EPOCH + end * MS, pid=1, **fields)


def kernel(start, end, launch, gpu="x"):
    return at(Kernel, "k", start, end, gpu=gpu, tid=1, launch_ns=EPOCH + launch * MS)


async def windows_of(path, seconds):
    async with streamprof.open(path) as profiler:
        return [window async for window in profiler.windows(seconds)]


def causes(*reports):
    totals = Counter()
    for device in (device for report in reports for device in report.devices):
        totals.update({(cause.cause, cause.name): cause.total_ns for cause in device.idle_causes})
    return totals


@pytest.mark.parametrize("seconds", [0.3, 1, 7])
async def test_long_gaps_have_the_causes_that_the_report_gives(tmp_path, seconds):
    path = write_recording(
        tmp_path / "a.arrows",
        [kernel(0, 10, 0)],
        [at(ApiCall, "cudaMalloc", 2000, 5000, tid=1)],
        [kernel(25_000, 25_010, 24_000)],
        [at(Loss, "queue", 26_000, 26_100, count=3), kernel(29_000, 29_010, 28_000)],
        [at(Pause, "paused", 31_000, 32_000), kernel(35_000, 35_010, 34_000)],
        [kernel(59_990, 60_000, 59_000)],
        [at(Range, "epoch", 1000, 59_500, tid=1)],
    )
    windows, whole = await windows_of(path, seconds), await report_on(path)
    assert causes(*windows) == causes(whole)
    assert causes(whole)["call", "cudaMalloc"] == 3000 * MS
    (lossy,) = [window for window in windows if window.lost]
    assert (lossy.lost, lossy.start_ns <= EPOCH + 26_100 * MS < lossy.end_ns) == (3, True)


@pytest.mark.parametrize("path", [FRAME_LOOP, TRAIN, DECODE])
@pytest.mark.parametrize("seconds", [0.05, 1])
async def test_on_real_runs_no_more_is_unknown_than_in_the_report(path, seconds):
    windows, whole = await windows_of(path, seconds), await report_on(path)
    assert causes(*windows)["unknown", ""] <= causes(whole)["unknown", ""]
    assert sum(window.devices[0].busy_ns for window in windows) == whole.devices[0].busy_ns
    for window in windows:
        (device,) = window.devices
        assert 0 < device.span_ns == device.busy_ns + device.idle_ns
        assert window.busy_share == device.busy_share == device.busy_ns / device.span_ns


@pytest.mark.parametrize("seconds", [0.3, 1])
async def test_quiet_windows_are_not_analysed_and_have_the_same_figures(tmp_path, monkeypatch, seconds):
    path = write_recording(
        tmp_path / "a.arrows",
        [kernel(0, 10, 0), at(ApiCall, "cudaMalloc", 5000, 12_000, tid=1), kernel(25_000, 31_000, 18_500)],
        [at(HostSample, "f", 33_000, 38_000, tid=1, samples=3, site="a.py:1", reason="sleep")],
        [at(Loss, "queue", 43_000, 43_100, count=3), kernel(49_000, 49_010, 49_000, gpu="y")],
        [at(Pause, "paused", 53_000, 60_000), kernel(75_000, 75_010, 74_000), at(Range, "all", 1000, 89_500, tid=1)],
    )
    analysed, analyse = [], Windows._analysed
    monkeypatch.setattr(Windows, "_analysed", lambda *arguments: analysed.append(1) or analyse(*arguments))
    quick = await windows_of(path, seconds)
    assert len(analysed) < 0.6 * len(quick)
    monkeypatch.setattr(Windows, "_quiet_from", lambda *_: None)
    assert quick == await windows_of(path, seconds)


async def test_a_file_that_is_longer_than_the_lookahead(tmp_path, monkeypatch):
    monkeypatch.setattr("streamprof.subscribers.windows._FILE_LOOKAHEAD", 5)
    monkeypatch.setattr(streamprof.hub.file_hub, "_BULK_CAPACITY", 4)
    steps = [[kernel(ms, ms + 10, max(ms - 5, 0))] for ms in range(0, 300_000, 15_000)]
    path = write_recording(tmp_path / "a.arrows", *steps)
    assert causes(*await windows_of(path, 2)) == causes(await report_on(path))


async def test_a_gpu_is_in_every_window_before_and_after_its_work(tmp_path):
    path = write_recording(
        tmp_path / "a.arrows",
        [Process(pid=1, gpus=(Gpu(0, "x", "H100"), Gpu(1, "unused", "H100")))],
        [at(ApiCall, "cuInit", 500, 900, tid=1), kernel(2250, 2750, 2250), at(ApiCall, "cudaFree", 3000, 4500, tid=1)],
    )
    windows = await windows_of(path, 1)
    assert [[(one.gpu, one.name) for one in window.devices] for window in windows] == [[("x", "H100")]] * 5
    assert [window.devices[0].span_ns // MS for window in windows] == [500, 1000, 1000, 1000, 500]
    assert [window.busy_share for window in windows] == [0, 0, 0.5, 0, 0]
    assert causes(*windows) == {("call", "cuInit"): 400 * MS, ("call", "cudaFree"): 1500 * MS, ("host", ""): 1600 * MS}


async def test_work_that_ends_on_an_edge_makes_no_empty_last_window(tmp_path):
    path = write_recording(tmp_path / "a.arrows", [kernel(0, 2000, 0)])
    assert [window.busy_share for window in await windows_of(path, 1)] == [1, 1]


async def test_the_busy_share_is_0_where_nothing_was_traced(tmp_path):
    path = write_recording(tmp_path / "a.arrows", [kernel(0, 1000, 0), at(Pause, "paused", 1000, 2000)])
    assert (await report_on(path)).busy_share == 1
    path = write_recording(
        tmp_path / "b.arrows", [kernel(0, 1000, 0), at(Pause, "", 1000, 2000), kernel(2000, 2500, 0)]
    )
    figures = [(window.busy_share, window.devices[0].traced_ns // MS) for window in await windows_of(path, 1)]
    assert figures == [(1, 1000), (0, 0), (1, 500)]
    path = write_recording(tmp_path / "c.arrows", [at(ApiCall, "cuInit", 0, 1)])
    assert [window.busy_share for window in await windows_of(path, 1)] == [0]


async def test_a_live_window_has_its_gpus_before_any_work(cuda):
    async with streamprof.profile() as profiler:
        await profiler.flush()
        window = await anext(profiler.windows(0.05))
    assert {device.gpu for device in window.devices} == {gpu.uuid for gpu in profiler.processes[0].gpus} != set()
    assert (window.busy_share, window.devices[0].idle_ns > 0) == (0, True)


def test_top_gives_the_cause_of_a_long_gap(tmp_path):
    events = [kernel(0, 10, 0), at(Range, "load", 10, 3500, tid=1), kernel(3500, 3510, 3500)]
    shown = cli("top", write_recording(tmp_path / "a.arrows", events)).stdout
    assert (shown.count("the host was in range load"), "not seen" in shown) == (4, False)
