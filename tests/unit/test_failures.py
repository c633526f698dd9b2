"""A subscriber's failure reaches whoever reads its result, and never the profiled job."""

import asyncio
import errno
import subprocess
import sys
import threading

import pytest
from support import DECODE, FRAME_LOOP, read_all, until

import streamprof
from streamprof import Kernel, SubscriberError
from streamprof.analysis.analysis import Analysis
from streamprof.analysis.windows import Windows
from streamprof.formats.recording_writer import RecordingWriter
from streamprof.net.nats.publisher import Publisher
from streamprof.subscribers.budget import Allowance
from streamprof.subscribers.trigger import Trigger
from streamprof.timeline.history import History


@pytest.fixture
def fail_once(monkeypatch):
    """Makes a method raise the next time that it is called, and work again afterwards."""

    def plant(owner, name):
        def fail(*_, **__):
            monkeypatch.setattr(owner, name, original)
            raise MemoryError("planted")

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, fail)

    return plant


async def test_an_analyzer_that_has_failed_gives_no_report(cuda, fail_once):
    fail_once(Analysis, "add")
    async with streamprof.profile() as profiler:
        analyzer, kernels = profiler.analyze(), profiler.events(Kernel)
        cuda.launch(count=5)
        await until(lambda: profiler.failures)
        cuda.launch(count=5)
        with pytest.raises(SubscriberError, match=r"the analysis stopped early.*planted"):
            await analyzer.report()
    with pytest.raises(SubscriberError) as raised:
        await analyzer.report()
    assert isinstance(raised.value.__cause__, MemoryError)
    assert (len(kernels.drain()), profiler.notices) == (10, (str(raised.value),))


def test_capture_raises_it_from_the_summary_and_not_into_the_job(cuda, fail_once):
    fail_once(Analysis, "add")
    with streamprof.capture() as captured:
        cuda.launch()
    with pytest.raises(SubscriberError, match="planted"):
        captured.summary()


async def test_a_failed_analysis_of_a_file_holds_nobody_back(fail_once):
    fail_once(Analysis, "add")
    async with streamprof.open(DECODE) as profiler:
        with pytest.raises(SubscriberError, match="planted"):
            await profiler.analyze().report()
        await profiler.wait()
    assert profiler.progress == 1


async def test_a_question_that_fails_does_not_end_the_analysis():
    async with streamprof.open(FRAME_LOOP) as profiler:
        with pytest.raises(ZeroDivisionError):
            await profiler.analyze().inspect(lambda _: 1 / 0)
        assert (await profiler.analyze().report()).counts["kernel"] > 0


async def test_a_report_that_is_cancelled_loses_no_events(cuda):
    entered, release = threading.Event(), threading.Event()
    async with streamprof.profile() as profiler:
        analyzer = profiler.analyze()
        for turns in range(1, 8):
            cuda.launch(count=10)
            await profiler.flush()
            asking = asyncio.create_task(analyzer.report(flush=False))
            for _ in range(turns):
                await asyncio.sleep(0)
            asking.cancel()
        asking = asyncio.create_task(analyzer.inspect(lambda _: (entered.set(), release.wait())))
        await until(entered.is_set)
        asking.cancel()
        release.set()
        assert (await analyzer.report()).counts["kernel"] == 70


@pytest.mark.parametrize("step", ["add", "_close"])
async def test_windows_that_have_failed_stay_failed(fail_once, step):
    fail_once(Windows, step)
    async with streamprof.open(FRAME_LOOP) as profiler:
        windows = profiler.windows(1)
        for _ in range(2):
            with pytest.raises(SubscriberError, match=r"windows.*planted"):
                await anext(windows)


async def record(profiler, folder):
    await profiler.record(folder / "a.arrows")


async def trigger(profiler, folder):
    profiler.trigger("error", to=folder)


async def publish(profiler, folder):
    """It fails before it connects."""
    profiler.publish("nats://127.0.0.1:1", "job")


async def serve(profiler, folder):
    await profiler.serve()


BACKGROUND = pytest.mark.parametrize(
    ("start", "owner", "method", "name"),
    [
        (record, RecordingWriter, "write", "the recording"),
        (trigger, Trigger, "_track_time", "the trigger"),
        (publish, Publisher, "_send_until_done", "publishing"),
        (serve, History, "add", "the dashboard"),
    ],
)


@BACKGROUND
async def test_with_a_file_a_failure_in_the_background_is_raised(fail_once, tmp_path, start, owner, method, name):
    async def use():
        async with streamprof.open(DECODE) as profiler:
            await start(profiler, tmp_path)
            await until(lambda: profiler.failures)

    fail_once(owner, method)
    with pytest.raises(SubscriberError, match=f"{name}.*planted"):
        await use()


@BACKGROUND
async def test_with_a_job_it_is_a_notice_in_every_report(cuda, fail_once, tmp_path, start, owner, method, name):
    fail_once(owner, method)
    async with streamprof.profile() as profiler:
        analyzer = profiler.analyze()
        await start(profiler, tmp_path)
        cuda.launch(count=100)
        await until(lambda: profiler.failures)
        cuda.launch(count=100)
    report, (failure,) = await analyzer.report(), profiler.failures
    assert (report.counts["kernel"], report.notes) == (200, [str(failure)])
    assert str(failure).startswith(name)
    assert profiler.lost >= 400 if start is record else profiler.lost == 0


async def test_when_the_budget_cannot_be_kept_tracing_stops(cuda, fail_once):
    async with streamprof.profile(budget=0.5) as profiler:
        fail_once(Allowance, "charge")
        cuda.launch()
        await until(lambda: profiler.failures)
        await until(lambda: profiler.processes[0].paused_since_ns)
    assert "tracing is off" in profiler.notices[0]


@pytest.mark.parametrize("method", ["analysis.analysis.Analysis.add", "formats.recording_writer.RecordingWriter.write"])
def test_run_says_so_and_passes_on_the_programs_status(program, tmp_path, method):
    module = method.rsplit(".", 2)[0]
    broken = f"import streamprof.cli, streamprof.{module}; streamprof.{method} = None; streamprof.cli.main()"
    job = program("Cuda().launch(count=100); sys.exit(7)")
    arguments = ["run", "--no-serve", "--record", tmp_path / "a.arrows", *job]
    done = subprocess.run([sys.executable, "-P", "-c", broken, *arguments], capture_output=True, text=True)
    assert (done.returncode, "stopped early" in done.stderr, "none lost" in done.stderr) == (7, True, False)


async def test_a_full_disk_is_a_failure_of_the_recording(monkeypatch, tmp_path):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RecordingWriter, "write", write)
    async with streamprof.open(FRAME_LOOP) as profiler:
        await profiler.record(tmp_path / "a.arrows")
        with pytest.raises(SubscriberError, match=r"a\.arrows.*No space left on device"):
            await profiler.wait()
    assert (len(profiler.failures), profiler.lost) == (1, len(await read_all(FRAME_LOOP)))


async def test_a_predicate_that_raises_is_a_failure_of_its_trigger_and_the_others_go_on(tmp_path):
    async with streamprof.open(FRAME_LOOP) as profiler:
        trigger = profiler.trigger([lambda _: 1 / 0, streamprof.Filter(Kernel)], to=tmp_path)
        with pytest.raises(SubscriberError, match=r"predicate.*ZeroDivisionError"):
            await profiler.wait()
    assert (len(profiler.failures), len(trigger.snapshots)) == (1, 1)


def test_a_cancelled_subscriber_has_failed_but_logs_no_traceback(caplog):
    async def cancel_all():
        async with streamprof.open(FRAME_LOOP, replay=True) as profiler:
            analyzer = profiler.analyze()
            await asyncio.sleep(0)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await until(lambda: profiler.failures)
            await analyzer.report()

    with pytest.raises(SubscriberError, match=r"the analysis stopped early.*it was cancelled"):
        asyncio.run(cancel_all())
    assert caplog.records == []
