"""Samples of Python threads. Each program keeps doing one thing until the test has seen it."""

import itertools
import os
import sys
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from pythons import SUPPORTED, Script, require_python
from support import Conversation, captured, read_all, until

import streamprof
from streamprof import HostSample, Kernel, SettingsError
from streamprof.model import clock
from streamprof.model.notices import Code


@pytest.fixture(params=SUPPORTED)
def python(request, cuda):
    return require_python(request.param)


@pytest.fixture
def sandbox(cuda, standins, monkeypatch):
    def enter(lacking):
        monkeypatch.setenv("LD_PRELOAD", str(standins / "driver/libsandbox.so"))
        monkeypatch.setenv("STANDIN_SANDBOX", lacking)

    return enter


@asynccontextmanager
async def sampling(*command, **options):
    """Runs a program that ends with its input. Gives a list that grows with its samples, its profiler and its input."""
    with Conversation() as job:
        async with streamprof.launch(list(map(str, command)), **job.stdio, **options) as profiler:
            samples = []
            profiler.on(HostSample, samples.append)
            try:
                yield samples, profiler, job
            finally:
                job.end()
    assert profiler.returncode == 0


def count(samples, **fields):
    return sum(s.samples for s in samples if all(getattr(s, name) == value for name, value in fields.items()))


IN_THREADS = """
    def in_threads(*targets):
        for target in targets:
            threading.Thread(target=target, daemon=True).start()
        sys.stdin.read()  # main
        os._exit(0)
"""

BLOCKED = f"""{IN_THREADS}
    import select

    def sleep():
        time.sleep(1000)  # sleep

    def read():
        os.read(os.pipe()[0], 1)  # read

    def lock():
        threading.Event().wait()  # lock

    def poll():
        select.select([os.pipe()[0]], [], [])  # poll

    in_threads(sleep, read, lock, poll)
"""


async def test_blocked_threads_have_their_lines_and_reasons(python, tmp_path):
    script = Script(tmp_path, BLOCKED)
    reasons = {"sleep": "sleep", "read": "io", "lock": "wait", "poll": "wait", "main": "io"}
    async with sampling(python, script.path) as (samples, profiler, _):
        await until(lambda: all(count(samples, site=script.site(m), reason=r) >= 10 for m, r in reasons.items()))
    (pid,) = (process.pid for process in profiler.processes)
    assert {(s.pid, s.worker, s.gil_site) for s in samples if s.reason != "gil"} == {(pid, -1, "")}
    assert {s.tid for s in samples if s.site == script.site("main")} == {pid}
    assert {s.name for s in samples if s.site == script.site("sleep")} == {"sleep"}
    assert {s.name == s.stack[-1].function for s in samples} == {True}


@pytest.mark.parametrize("lacking", ["nothing", "details"])
async def test_a_thread_that_waits_for_the_gil_names_the_line_that_holds_it(python, tmp_path, sandbox, lacking):
    sandbox(lacking)
    code = """
    def hold():
        while True: ctypes.PyDLL(None).usleep(200_000)  # holder

    def want():
        while True: time.sleep(0.001)  # waiter

    in_threads(want, hold)
    """
    script = Script(tmp_path, IN_THREADS + code)
    async with sampling(python, script.path) as (samples, _, _):
        waiting = {"site": script.site("waiter"), "reason": "gil", "gil_site": script.site("holder")}
        await until(lambda: count(samples, **waiting) >= 10)
    assert count(samples, reason="gil", gil_site=script.site("waiter"), site=script.site("waiter")) == 0


async def test_only_the_thread_that_collects_garbage_has_that_reason(python, tmp_path):
    code = """
    import gc
    gc.disable()
    objects = [[] for _ in range(500_000)]

    def collect():
        while True: gc.collect()  # collect

    def sleep():
        time.sleep(1000)

    in_threads(sleep, collect)
    """
    script = Script(tmp_path, IN_THREADS + code)
    async with sampling(python, script.path) as (samples, _, _):
        await until(lambda: count(samples, reason="gc") >= 10)
    assert {s.site for s in samples if s.reason == "gc"} == {script.site("collect")}


SHORT_CALLS = {
    "functions": """
    def inner_left(): return sum(range(20))
    def inner_right(a=1, b=2, c=3): return sum(range(20))
    def left(): return inner_left()
    def right(): yield inner_right()

    def loop():
        while True:
            left()  # left
            list(right())  # right
    """,
    "generators": """
    def left():
        while True: yield sum(range(100))
    def right():
        while True: yield sum(range(100))

    def loop(one=left(), other=right()):
        while True:
            next(one)  # left
            next(other)  # right
    """,
}


@pytest.mark.parametrize(("calls", "odds"), [("functions", 20), ("generators", 10)])
async def test_a_stack_that_changes_all_the_time_has_its_calls_under_the_right_lines(python, tmp_path, calls, odds):
    script = Script(tmp_path, IN_THREADS + SHORT_CALLS[calls] + "\n    in_threads(loop)")
    async with sampling(python, script.path, host_sample_interval=0.001) as (samples, _, _):
        await until(lambda: count(samples, site=script.site("main")) >= 1000)
    possible = {script.site(side): [side, f"inner_{side}"] for side in ("left", "right")}
    is_possible = Counter()
    for sample in samples:
        inside = list(itertools.dropwhile(lambda frame: frame.function != "loop", sample.stack))
        if inside:
            called = [frame.function for frame in inside[1:]]
            is_possible[called == possible.get(f"{script.path}:{inside[0].line}", [])[: len(called)]] += sample.samples
    # The main thread is blocked, so it is in every sample that was taken.
    assert is_possible.total() > 0.8 * count(samples, site=script.site("main"))
    # Every copy of calls that take a few microseconds may now and then be torn in the same way. By chance alone,
    # two generators that each run half of the time give 2 * (1 / 4) ** 3 of such samples, which is 3%.
    assert is_possible[False] < is_possible[True] / odds


async def test_a_caller_is_sampled_whatever_its_instruction_has_cached(python, tmp_path):
    # During `data[index]`, Python 3.11 points at the version of `__getitem__`, whose low byte can be any opcode.
    code = """
    SOURCE = '''if True:
        class Data:
            def __getitem__(self, wait):
                if wait: time.sleep(0.004)
        def load(data=Data()):
            for wait in [False] * 100 + [True]: data[wait]
    '''
    modules = [{"time": time} for _ in range(256)]
    for number, names in enumerate(modules):
        exec(compile(SOURCE, f"module {number}", "exec"), names)

    def loop():
        while True:
            for names in modules: names["load"]()

    in_threads(loop)
    """
    script = Script(tmp_path, IN_THREADS + code)
    async with sampling(python, script.path, host_sample_interval=0.001) as (samples, _, _):
        await until(lambda: len({s.stack[-1].file for s in samples if s.name == "__getitem__"}) == 256)


async def test_unchanged_stacks_are_merged_into_even_runs_whose_step_varies(cuda, tmp_path):
    script = Script(tmp_path, "sys.stdin.read()  # read")
    async with sampling(sys.executable, script.path) as (samples, _, _):
        await until(lambda: len({s.duration_ns // s.samples for s in samples}) >= 3)
    assert count(samples) > 2 * len(samples)
    assert {s.duration_ns % s.samples for s in samples} == {0}
    assert [s for s in samples if s.duration_ns < 0.009e9 * s.samples or s.duration_ns > 1e9] == []
    assert [(a, b) for a, b in itertools.pairwise(samples) if b.start_ns < a.end_ns] == []


async def test_a_flush_sends_the_runs_that_are_still_open(cuda):
    async with streamprof.profile(host_sample_interval=0.05) as profiler:
        events, done = profiler.events(HostSample), threading.Event()
        thread = threading.Thread(target=done.wait)
        thread.start()
        try:
            async for sample in profiler.events(HostSample):
                if sample.tid == thread.native_id and sample.reason == "wait":
                    break
            # The next run has only just begun, and would stay open for most of a second.
            await until(lambda: clock.now_ns() > sample.end_ns + 0.2e9)
            flushed_ns = clock.now_ns()
            await profiler.flush()
            own = [other for other in events.drain() if other.tid == thread.native_id]
        finally:
            done.set()
            thread.join()
    assert sample.end_ns <= own[-1].start_ns
    assert own[-1].end_ns > flushed_ns - 0.2e9


async def test_streamprofs_own_threads_are_left_out(cuda, tmp_path):
    def work():
        with streamprof.capture(record=tmp_path / "run.arrows", host_sample_interval=0.001) as capture:
            while capture.summary().counts.get("host_sample", 0) < 20:
                cuda.launch()

    before = {thread.native_id for thread in threading.enumerate()}
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    samples = await read_all(tmp_path / "run.arrows", HostSample)
    # A thread that is starting or ending has only the standard library's frames, and so has no site.
    assert {sample.tid for sample in samples if sample.site} - before == {thread.native_id}


def sampler_threads():
    names = []
    for tid in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{tid}/comm") as file:
                names.append(file.read())
        except OSError:
            continue
    return names.count("streamprof-host\n")


@pytest.mark.parametrize(
    ("off", "on"), [({"paused": True}, {"paused": False}), ({"capture": "-host_samples"}, {"capture": "+host_samples"})]
)
async def test_sampling_stops_and_starts_again(cuda, off, on):
    async with streamprof.profile() as profiler:
        samples = []
        profiler.on(HostSample, samples.append)
        await until(lambda: samples)
        await profiler.configure(**off)
        stopped_ns = clock.now_ns()
        await until(lambda: sampler_threads() == 0 and clock.now_ns() > stopped_ns + 0.1e9)
        started_ns = clock.now_ns()
        await profiler.configure(**on)
        await until(lambda: samples[-1].start_ns > started_ns)
        assert sampler_threads() == 1
    last_instants = [(s.start_ns, s.end_ns - s.duration_ns // s.samples) for s in samples]
    assert [(first, last) for first, last in last_instants if last > stopped_ns and first < started_ns] == []


@pytest.mark.parametrize("interval", [0, 2, "often"])
async def test_the_interval_is_checked(interval):
    with pytest.raises(SettingsError, match="host_sample_interval"):
        await captured(print, host_sample_interval=interval)


async def test_where_copying_is_refused_there_is_one_notice_and_launches_keep_their_stacks(launched, sandbox):
    sandbox("copying")
    async with launched() as (profiler, job):
        events = profiler.events(Kernel, HostSample)
        await profiler.pause()
        await profiler.resume()
        await job.say("cuda.launch()")
    assert [notice.code for notice in profiler.coded_notices] == [Code.NO_HOST_SAMPLES]
    assert [(event.kind, event.stack[-1].function) for event in events.drain()] == [("kernel", "launch")]


async def test_without_exact_clocks_or_system_calls_lines_are_right_and_io_is_not_known(sandbox, tmp_path):
    code = """
    def first(): input()  # first
    def second(): sys.stdin.read()  # second
    thread = threading.Thread(target=lambda: (first(), second()))
    thread.start()
    """
    sandbox("details")
    script = Script(tmp_path, code)
    async with sampling(sys.executable, script.path) as (samples, _, job):
        await until(lambda: count(samples, site=script.site("first")) >= 5)
        job.tell("")
        await until(lambda: count(samples, site=script.site("second")) >= 5)
    assert {s.reason for s in samples} <= {"python", "import", "gil"}


WORKERS = """
import multiprocessing, os, sys, time

def load():
    while True: sum(range(1000))  # load

def rest():
    time.sleep(1000)  # rest

def traced():
    from standin.cuda import Cuda
    Cuda()
    time.sleep(1000)  # traced

if __name__ == "__main__":
    from standin.cuda import Cuda
    import warnings
    warnings.simplefilter("ignore")
    Cuda()
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=globals()[name], daemon=True) for name in sys.argv[2:]]
    for worker in workers:
        worker.start()
    print(*(worker.pid for worker in workers), flush=True)
    sys.stdin.read()
"""


def workers_script(folder):
    return Script(folder, WORKERS, prelude="")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
async def test_untraced_workers_are_sampled_for_their_parent(python, tmp_path, method):
    script = workers_script(tmp_path)
    async with sampling(python, script.path, method, "load", "rest") as (samples, profiler, job):
        busy, resting = map(int, (await job.say("")).split())
        await until(lambda: count(samples, site=script.site("load"), worker=busy, tid=busy, reason="python") >= 5)
        await until(lambda: count(samples, site=script.site("rest"), worker=resting, reason="sleep") >= 5)
    assert [process.pid for process in profiler.processes] == list({s.pid for s in samples})


async def test_a_traced_child_samples_itself(cuda, tmp_path):
    script = workers_script(tmp_path)
    async with sampling(sys.executable, script.path, "spawn", "traced") as (samples, _, job):
        child = int(await job.say(""))
        await until(lambda: count(samples, site=script.site("traced"), pid=child, worker=-1) >= 200)
    # Its parent notices at the end of a round.
    traced_since_ns = min(s.start_ns for s in samples if s.pid == child)
    assert [s for s in samples if s.worker == child and s.start_ns > traced_since_ns + 1.5e9] == []


async def test_of_many_children_a_few_are_sampled_at_a_time_and_busy_ones_first(cuda, tmp_path):
    script = workers_script(tmp_path)
    async with sampling(sys.executable, script.path, "fork", *["rest"] * 40, "load") as (samples, _, job):
        await job.say("")
        await until(lambda: count(samples, site=script.site("load")) >= 100)
    of_workers = [s for s in samples if s.worker > 0]
    assert max(len({o.worker for o in of_workers if o.start_ns <= s.start_ns < o.end_ns}) for s in of_workers) == 8
