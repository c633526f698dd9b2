"""The job outlives streamprof, and the recording outlives the job."""

import asyncio
import signal
import subprocess
import threading
import time

import pytest
from support import ENDINGS, OBEDIENT, Conversation, ask, cli, command, read_all, report_on, view_url
from websockets.asyncio.client import connect

import streamprof
from streamprof import Kernel, Loss
from streamprof.collector.library import library
from streamprof.formats.export import Export
from streamprof.formats.recording_writer import RecordingWriter
from streamprof.subscribers.analyzer import Analyzer
from streamprof.subscribers.keeper import StoreKeeper
from streamprof.subscribers.recorder import Recorder

ONLY_KERNELS = ["--calls", "none", "--capture", "none"]
RESIDENT_MB = "int(open('/proc/self/statm').read().split()[1]) * os.sysconf('SC_PAGESIZE') >> 20"
# At the stand-in's full speed, its own buffers would take more memory than the collector's queue.
FLOOD = "len([(cuda.launch_graph('node', 5000, 1), time.sleep(0.002)) for _ in range(400)])"


async def say(process, line):
    process.stdin.write(f"{line}\n".encode())
    return int(await process.stdout.readline())


@pytest.mark.parametrize("ends", ["after streamprof goes on", "while it is stopped"])
async def test_with_streamprof_stopped_memory_is_capped_and_the_loss_is_exact(program, tmp_path, ends):
    options = ["--no-serve", "--record", tmp_path / "a.arrows", "--queue-bytes", 8 << 20, *ONLY_KERNELS]
    job = ["sh", "-c", '"$@"; echo $?; exit 7', "sh", *program(OBEDIENT)]
    async with command("run", *options, *job) as process:
        before = await say(process, RESIDENT_MB)
        process.send_signal(signal.SIGSTOP)
        await say(process, FLOOD)
        # Two million kernels take 220 MB.
        assert await say(process, RESIDENT_MB) - before < 100
        if ends == "while it is stopped":
            assert await say(process, "sys.exit(5)") == 5
        process.send_signal(signal.SIGCONT)
        messages = (await process.communicate(b""))[1].decode()
    report = await report_on(tmp_path / "a.arrows")
    assert (process.returncode, report.counts["kernel"] + report.lost) == (7, 2_000_000)
    assert f"{report.lost:,} events were lost" in messages
    assert "without warning" not in messages


async def test_a_blocked_loop_holds_no_thread_up_and_the_loss_is_exact(cuda):
    def work():
        for _ in range(100):
            cuda.launch_graph("node", 2000, 1)

    async with streamprof.profile(queue_bytes=1 << 20, calls="none", capture="none") as profiler:
        kernels = profiler.batches(Kernel)
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
    assert sum(map(len, kernels.drain())) + profiler.lost == 200_000 > profiler.lost > 0


async def test_what_a_killed_program_had_queued_is_counted(program):
    with Conversation() as job:
        async with streamprof.launch(program(OBEDIENT), **job.stdio, calls="none", capture="none") as profiler:
            events = profiler.batches(Kernel, Loss)
            await job.say("0")
            # With the loop blocked, the socket fills, and the rest waits in the program.
            job.tell("cuda.launch_graph('node', 200_000, 1), Cupti().flush(), os.kill(os.getpid(), 9)")
            while profiler.returncode is None:
                time.sleep(0.01)
    batches = events.drain()
    assert sum(batch.weight for batch in batches) == 200_000
    assert [loss.name for batch in batches if batch.type is Loss for loss in batch] == ["exit"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("inside", [False, True], ids=["run", "profile"])
async def test_every_ending_keeps_its_status_and_leaves_a_recording_that_opens(program, tmp_path, ending, inside):
    path = tmp_path / "a.arrows"
    job = program(f"""
        import asyncio, contextlib, streamprof

        async def main():
            async with streamprof.profile() if sys.argv[1:] else contextlib.nullcontext() as profiler:
                if profiler:
                    await profiler.record(sys.argv[1])
                Cuda().launch(count=50)
                await asyncio.sleep(0.5)
                {ending}
                await asyncio.sleep(9)

        asyncio.run(main())
        """)
    plain = subprocess.Popen(job, stderr=subprocess.DEVNULL)
    if inside:
        assert subprocess.run([*job, path], capture_output=True).returncode == plain.wait() != 0
    else:
        status = cli("run", "--no-serve", "--record", path, *job).returncode
        assert status == (plain.wait() if plain.wait() > 0 else 128 - plain.returncode)
    assert len(await read_all(path, Kernel)) == 50


async def test_eight_threads_with_tiny_buffers_while_one_holds_the_gil(program, monkeypatch):
    monkeypatch.setenv("STANDIN_BUFFER_RECORDS", "4")
    job = program("""
        import ctypes, threading, streamprof
        cuda, holding = Cuda(), Cuda()
        holding._driver = ctypes.PyDLL("libcuda.so.1")
        with streamprof.capture(flush_interval=0.001) as captured:
            threads = [
                threading.Thread(target=(cuda if number else holding).launch, args=["k", 2000, 10, number])
                for number in range(8)
            ]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
        print(captured.summary().counts["kernel"], captured.summary().counts["api"])
        """)
    assert subprocess.check_output(job, text=True) == "16000 16000\n"


def test_profiling_never_starts_cuda_itself(program):
    job = program("""
        import ctypes, streamprof
        with streamprof.capture(detach=True):
            pass
        print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
        """)
    not_initialised = 3
    assert int(subprocess.check_output(job)) == not_initialised


async def test_the_loop_goes_on_through_start_record_export_and_stop(cuda, tmp_path, monkeypatch):
    """Each slow step waits for a heartbeat, so one that ran on the loop would never end."""
    loop, waited = asyncio.get_running_loop(), set()

    def next_beat():
        beat = threading.Event()
        loop.call_soon_threadsafe(loop.call_later, 0.001, beat.set)
        return beat

    def make_slow(owner, name):
        def slow(*args, **kwargs):
            assert next_beat().wait(20)
            waited.add((owner, name))
            return original(*args, **kwargs)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, slow)
        return owner, name

    steps = {
        make_slow(library(), "streamprof_start"),
        *(make_slow(writer, name) for writer in (RecordingWriter, Export) for name in ("__init__", "write", "close")),
    }
    async with streamprof.profile() as profiler:
        await profiler.record(tmp_path / "a.arrows")
        exporting = asyncio.create_task(profiler.export(tmp_path / "a.json"))
        cuda.launch(ns=3e8)
        while_stopping = next_beat()
    assert while_stopping.is_set()
    await exporting
    assert waited == steps


@pytest.mark.parametrize("stage", ["recording", "analysis", "dashboard"])
async def test_each_subscriber_of_ours_counts_what_it_drops(cuda, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(
        {"recording": Recorder, "analysis": Analyzer, "dashboard": StoreKeeper}[stage], "_capacity", 1000
    )
    async with streamprof.profile(calls="none", capture="none") as profiler:
        await profiler.flush()
        await profiler.record(tmp_path / "a.arrows")
        async with connect(view_url(await profiler.serve())) as page:
            cuda.launch_graph("node", 50_000, 1)
            await profiler.flush()
            while (status := await ask(page, "status"))["events"] + status["lost"] < 50_000:
                await asyncio.sleep(0.01)
        analysed = await profiler.analyze().report()
    recorded = await report_on(tmp_path / "a.arrows")
    seen = {
        "recording": (recorded.counts["kernel"], recorded.lost),
        "analysis": (analysed.counts["kernel"], analysed.lost),
        "dashboard": (status["events"], status["lost"]),
    }
    kept, lost = seen.pop(stage)
    assert list(seen.values()) == [(50_000, 0)] * 2
    assert lost > 0
    # What is dropped may include one of the few events that describe the process.
    assert 50_000 <= kept + lost <= 50_001
