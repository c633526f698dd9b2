"""The collector under ASan, UBSan and TSan, against a CUPTI that misbehaves as the real one may."""

import subprocess

import hazards
import pytest
from pythons import Script, require_python, stack_in_name
from standin.build import build, build_collector, environment
from support import ROOT, Conversation, require_program, trace

import streamprof
from streamprof import Collective, HostSample, Kernel, Loss, Pending

EVERYTHING = {"capture": "all,unified_memory", "calls": "all", "flush_interval": 0.001}
# These programs make up kernels' names as they go, and TSan cannot see that reading ahead comes after that.
SAMPLED = {"host_sample_interval": 0.001, "read_ahead": False, "pending_work": False}

ALLOWED_RACES = """
# Looking into a buffer that CUPTI may be writing is a race by design: each one's file says what makes it safe.
race:describe_pending
race:copy_finished_work
# glibc frees an ended thread's storage from another thread, under a lock of its own that TSan cannot see.
race:_dl_deallocate_tls
# The loader lists its libraries' names under such a lock too.
race:PyTorchLibrary::find
"""
ALLOWED_LEAKS = """
# The stand-in forgets overhead records that nobody asked for.
leak:standin_overhead
"""


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def sanitizers(request, tmp_path_factory):
    """The start of a command that uses a sanitized collector, the stand-ins' folder, and the sanitizer's library."""
    compiler, flags = require_program("c++", "g++"), [f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    folder = build(compiler, ROOT / "build/standin", *flags)
    collector = build_collector(compiler, ROOT / "build/collector", *flags)
    allowed = tmp_path_factory.mktemp("sanitizers")
    (allowed / "races").write_text(ALLOWED_RACES)
    (allowed / "leaks").write_text(ALLOWED_LEAKS)
    variables = environment(folder) | {
        "CUDA_INJECTION64_PATH": collector,
        "NVTX_INJECTION64_PATH": collector,
        # Before GCC 14, both mistake thread-local storage that malloc placed 16 bytes into a page for that of glibc
        # 2.19, and then crash on a wild range. Without the interception, they treat it as any other allocation.
        "TSAN_OPTIONS": f"halt_on_error=1:intercept_tls_get_addr=0:suppressions={allowed / 'races'}",
        "ASAN_OPTIONS": "intercept_tls_get_addr=0",
        "LSAN_OPTIONS": f"print_suppressions=0:suppressions={allowed / 'leaks'}",
    }
    # The sanitizers of older compilers cannot map their memory under a newer kernel's address randomisation.
    command = [require_program("setarch"), "-R", "env", *(f"{name}={value}" for name, value in variables.items())]
    runtime = "libtsan.so" if request.param == "thread" else "libasan.so"
    return command, folder, subprocess.check_output([compiler, f"-print-file-name={runtime}"], text=True).strip()


@pytest.fixture
def sanitized(sanitizers):
    """The command that runs the stress program, under a collector that is built with the same sanitizers."""
    command, folder, _ = sanitizers
    return [*command, folder / "stress"]


@pytest.fixture(params=["3.10", "3.11", "3.12", "3.14"])
def sanitized_python(request, cuda, sanitizers):
    """A Python of each layout of frames, which allocates every object where the sanitizer can watch it."""
    command, _, runtime = sanitizers
    # ASan needs the C++ library from the start in order to follow exceptions. Python frees little at exit.
    variables = [f"LD_PRELOAD={runtime} libstdc++.so.6", "PYTHONMALLOC=malloc", "LSAN_OPTIONS=detect_leaks=0"]
    return [*command, *variables, require_python(request.param)]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("version", "late", "records"), [(22, 0, 1 << 20), (130599, 1, 1 << 20), (130501, 2, 3)])
async def test_every_event_arrives(cuda, sanitized, monkeypatch, version, late, records):
    for name, value in {"CUPTI": version, "LATE": late, "BUFFER_RECORDS": records}.items():
        monkeypatch.setenv(f"STANDIN_{name}", str(value))
    run = await trace(*sanitized, 100, **EVERYTHING)
    assert (run.output, run.profiler.returncode) == ("started\n", 0)
    counts = {name: count for name, count in run.counts(Kernel).items() if "nccl" not in name}
    assert counts == {"eager": 2400, "untimed": 800, "node": 4000, "long": 1, "endless": 1}
    assert sorted((one.sequence, one.size, one.timed) for one in run.of(Collective)) == [
        (sequence, 2, True) for sequence in (0, 1) for _ in range(16)
    ]
    assert {kernel.name for kernel in run.of(Kernel) if not kernel.timed} == {"untimed", "endless"}
    assert {(kernel.grid, kernel.registers, kernel.range) for kernel in run.of(Kernel, "eager")} == {
        ((2, 3, 4), 40, "request")
    }
    assert ("long" in run.counts(Pending)) == (version != 130599), "pending work is found only on listed versions"
    assert (run.of(Loss), run.profiler.notices) == ([], ())


@pytest.mark.timeout(600)
@pytest.mark.parametrize("detach", [False, True])
async def test_pausing_and_a_reader_that_goes_away_while_threads_launch(cuda, sanitized, monkeypatch, tmp_path, detach):
    monkeypatch.setenv("STANDIN_LATE", "3")
    with Conversation() as job, open(tmp_path / "errors", "w+") as errors:
        with pytest.raises(InterruptedError):  # noqa: PT012
            async with streamprof.launch(
                [*sanitized, "0"], **job.stdio, stderr=errors, detach=detach, queue_bytes=1 << 16, **EVERYTHING
            ) as profiler:
                assert await job.say("") == "started"
                for turn in range(10):
                    await anext(profiler.events(Kernel))
                    await profiler.configure(enter_exit=bool(turn % 2), capture=["all", "none"][turn % 2])
                    await profiler.pause()
                    await profiler.resume()
                raise InterruptedError
        job.end()
        await profiler._source.wait()
        errors.seek(0)
        assert (errors.read(), profiler.returncode) == ("", 0)


@pytest.mark.timeout(600)
async def test_python_stacks_through_every_hazard(sanitized_python, tmp_path):
    parts = [
        "EVERY_KIND_OF_FRAME",
        "REUSED_ADDRESSES",
        "THREADS_THAT_END",
        "FORKS_THAT_ARE_KILLED",
        "DEEP_RECURSION",
        "SHUTDOWN",
    ]
    script = Script(tmp_path, "".join(getattr(hazards, name) for name in parts))
    run = await trace(*sanitized_python, script.path, calls="none", **SAMPLED)
    # ASan does not let addresses be reused at once.
    assert (run.output in ("True\n", "False\n"), run.profiler.returncode) == (True, 3), run.output
    distinct = {(k.name, k.stack): k for k in run.of(Kernel, "script.py") if len(k.stack) <= 256}
    assert [k for k in distinct.values() if k.stack[-128:] != stack_in_name(k)[-128:]] == []
    assert len(distinct) > 300
    assert run.of(HostSample, "descend")


@pytest.mark.timeout(600)
async def test_the_stack_table_at_its_limit_while_pausing(cuda, sanitizers, tmp_path):
    command, _, runtime = sanitizers
    command = [*command, f"LD_PRELOAD={runtime} libstdc++.so.6", "LSAN_OPTIONS=detect_leaks=0", require_python("3.12")]
    command.append(str(Script(tmp_path, hazards.MANY_STACKS).path))
    with Conversation() as job, open(tmp_path / "errors", "w+") as errors:
        async with streamprof.launch(command, **job.stdio, stderr=errors, **SAMPLED) as profiler:
            events = profiler.events(Kernel, name="new")
            for _ in range(20):
                await job.say("")
                await profiler.pause()
                await profiler.resume()
            job.tell("")
        errors.seek(0)
        assert (errors.read(), profiler.returncode) == ("", 0)
    assert {kernel.site.partition("/")[0] == kernel.name.removeprefix("new ") for kernel in events.drain()} == {True}


@pytest.mark.timeout(600)
async def test_threads_find_their_operators(program, sanitizers):
    command, folder, runtime = sanitizers
    code = f"""
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        pytorch = ctypes.CDLL("{folder}/untested/libtorch_cpu.so")
        work = ctypes.CFUNCTYPE(None)(Cuda().launch)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda run: run(work), [pytorch.standin_mm, pytorch.standin_matmul] * 200))
    """
    variables = [f"LD_PRELOAD={runtime} libstdc++.so.6", "LSAN_OPTIONS=detect_leaks=0"]
    run = await trace(*command, *variables, *program(code), **SAMPLED)
    assert (run.output, run.profiler.returncode) == ("", 0)
    assert sorted(kernel.operator for kernel in run.of(Kernel)) == ["aten::matmul"] * 200 + ["aten::mm"] * 200
