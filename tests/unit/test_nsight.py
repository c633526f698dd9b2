"""Reading the SQLite exports and the reports of Nsight Systems."""

import os
import random
import sqlite3
import sys
import tempfile
from contextlib import closing

import anyio
import pytest
from made_up_exports import CALLS, KERNELS, NVTX, START, UUIDS, NsightExport, global_id
from support import exported, read_all, report_on, shared, until

import streamprof
from streamprof import ApiCall, Kernel, Process, RecordingError
from streamprof.analysis.diff import diff
from streamprof.formats.files import Files
from streamprof.formats.kineto import attribution
from streamprof.formats.nsight import database

GPUS = [f"GPU-{uuid}" for uuid in UUIDS]


def two_steps():
    export = NsightExport()
    for step in range(2):
        export.range("step", 1000 * step + 100, 1000 * step + 200)
        export.launch(step + 1, 1000 * step + 150, 301)
    return export


def fields(events, *names):
    return [tuple(getattr(event, name) for name in names) for event in events]


async def test_a_real_export_of_nodes_has_its_figures_and_pairs_with_our_own_recording():
    path, ours = shared("recordings/llama_graph_node.sqlite"), shared("recordings/llama_graph.arrows")
    report = await report_on(path)
    assert [report.counts[kind] for kind in ("kernel", "memcpy", "memset", "range")] == [5424, 20, 2, 20]
    assert (report.total_ns["kernel"], report.notes) == (34_855_615, [])
    assert all(row.count_before == row.count_after for row in diff(await report_on(ours), report).kernels)
    same = ("name", "gpu", "graph_id", "graph_node_id", "range")
    for kind in ("kernel", "memcpy", "memset"):
        assert sorted(fields(await read_all(path, kind), *same)) == sorted(fields(await read_all(ours, kind), *same))


async def test_a_real_export_of_whole_graphs_has_its_figures():
    report = await report_on(path := shared("recordings/llama_graph_graph.sqlite"))
    assert [(report.counts[kind], report.total_ns[kind]) for kind in ("kernel", "graph")] == [
        (924, 8_916_577),
        (20, 25_825_111),
    ]
    assert all(graph.range == "step" and graph.launch_ns for graph in await read_all(path, "graph"))


async def test_a_kernel_has_exact_times_its_launch_and_its_range(tmp_path):
    export = NsightExport()
    export.add("PROCESSES", globalPid=global_id(100), pid=100, name="/usr/bin/python3")
    export.range("step", 100, 200, tid=101)
    export.call("cudaLaunchKernel_ptsz_v7000", 111, 122, 5, tid=101)
    export.call("cudaLaunchKernel", 110, 123, 5, tid=101, eventClass=67)
    export.kernel(333, 777, 5, "void add<(int)4>()", mangledName=export.string("_Z3addILi4EEvv"))
    export.kernel(0, 0, 6)
    process, *events = await read_all(export.write(tmp_path / "a.sqlite"))
    (call,), (span,) = ([event for event in events if event.kind == kind] for kind in ("api", "range"))
    untimed, kernel = (event for event in events if event.kind == "kernel")
    assert kernel == Kernel(
        *("void add<4>()", START + 333, START + 777, 100, 0, 7, 5),
        gpu=GPUS[0],
        context=1,
        launch_ns=START + 111,
        tid=101,
        range="step",
        range_id=span.range_id,
        raw_name="_Z3addILi4EEvv",
        grid=(2, 3, 4),
        block=(128, 1, 1),
        registers=32,
        static_shared_bytes=16,
        dynamic_shared_bytes=64,
    )
    assert call == ApiCall(
        "cudaLaunchKernel", START + 111, START + 122, 100, correlation_id=5, tid=101, domain="runtime", group="launch"
    )
    assert (span.gpu_ns, span.kernels, span.form, untimed.timed) == (444, 1, "push", False)
    assert (process.name, process.pid, process.gpus) == ("python3", 100, (streamprof.Gpu(0, GPUS[0], "GPU model 0"),))


async def test_the_other_kinds_are_named_as_the_collector_names_them(tmp_path):
    export = NsightExport()
    export.on_stream("MEMCPY", 10, 20, 1, bytes=64, copyKind=1, srcKind=0, dstKind=2)
    export.on_stream("MEMCPY", 30, 40, 2, bytes=8, copyKind=10, srcKind=2, dstKind=5, srcDeviceId=1, dstDeviceId=0)
    export.on_stream("MEMCPY", 50, 60, None, bytes=4096, copyKind=12, migrationCause=3, virtualAddress=1 << 40)
    export.on_stream("MEMSET", 70, 80, 3, bytes=4, value=255, memKind=2)
    export.on_stream("SYNCHRONIZATION", 90, 95, 4, streamId=2**32 - 1, syncType=4, eventId=2**32 - 1)
    export.call("cuMemAlloc_v2", 96, 99, 5, returnValue=2)
    export.range("step", 100, 200)
    export.call("cudaGraphLaunch_v10000", 110, 120, 6)
    export.on_stream("GRAPH_TRACE", 130, 330, 6, graphId=1, graphExecId=2)
    export.call("cudaGraphLaunch_v10000", 140, 150, 7)
    export.kernel(400, 410, 7, graphNodeId=5 << 32 | 1)
    path = export.write(tmp_path / "a.sqlite")
    assert fields(await read_all(path, "memcpy"), "name", "bytes", "src_memory", "src_device", "dst_device") == [
        ("Memcpy HtoD (Pageable -> Device)", 64, "pageable", -1, 0),
        ("Memcpy PtoP (Device -> Device Static)", 8, "device", 1, 0),
    ]
    for kind, expected in {
        "unified_memory": {"name": "migration", "bytes": 4096, "cause": "prefetch", "src_device": 0, "dst_device": -1},
        "memset": {"name": "Memset (Device)", "fill": 255, "memory": "device"},
        "sync": {"name": "context", "stream": -1, "event_id": -1},
        "api": {"name": "cuMemAlloc", "domain": "driver", "error": "CUDA_ERROR_OUT_OF_MEMORY"},
        "graph": {"graph_id": 2, "duration_ns": 200, "launch_ns": START + 110, "range": "step", "gpu": GPUS[0]},
        "kernel": {"graph_id": 5, "graph_node_id": 5 << 32 | 1, "launch_ns": START + 140},
        "range": {"gpu_ns": 210, "kernels": 1},
    }.items():
        assert fields(await read_all(path, kind), *expected)[0] == tuple(expected.values())


async def test_every_form_of_nvtx_event(tmp_path):
    export = NsightExport()
    export.range("mine", 1, None, eventType=75, domainId=1)
    export.range("a category", 2, None, eventType=33)
    export.range(None, 10, 90, textId=export.string("registered"), domainId=1)
    export.range("a, 'b'\n\0é", 20, 30)
    export.range(b"\xff", 25, None, eventType=34)
    export.range("across", 100, 110, eventType=60)
    export.range("ends with the session", 200, 10**9)
    export.range("has no end", 300, None, tid=101)
    ranges = await read_all(export.write(tmp_path / "a.sqlite"), "range")
    assert fields(ranges, "name", "form", "domain", "depth", "closed", "duration_ns") == [
        ("registered", "push", "mine", 0, True, 80),
        ("a, 'b'\n\0é", "push", "", 1, True, 10),
        ("\ufffd", "mark", "", 2, True, 0),
        ("across", "start", "", 0, True, 10),
        ("ends with the session", "push", "", 0, False, 10**9 - 200),
        ("has no end", "push", "", 0, False, 10**9 - 300),
    ]
    assert ranges[1].parent_id == ranges[0].range_id


@pytest.mark.parametrize("emit_nvtx", [False, True])
async def test_a_step_has_its_backward_pass_and_pytorchs_own_ranges_give_operators(tmp_path, emit_nvtx):
    export = NsightExport()
    export.range("step", 100, 900)
    export.launch(1, 250, 7)
    export.launch(2, 550, 30, tid=101)
    export.launch(3, 650, 500, tid=102)
    if emit_nvtx:
        export.range("aten::mm, seq = 4, op_id = 9, sizes = [[2, 2], []]", 200, 300)
        export.range("autograd::engine::evaluate_function: MmBackward0, op_id = 10", 500, 600, tid=101)
        export.range("MmBackward0, seq = 4, op_id = 11", 510, 590, tid=101)
    else:
        export.add("ThreadNames", nameId=export.string("pt_autograd_0"), globalTid=global_id(100, 101))
    path = export.write(tmp_path / "a.sqlite")
    assert fields(await read_all(path, "range"), "name", "gpu_ns")[0] == ("step", 37)
    expected = [("aten::mm", "forward"), ("MmBackward0", "backward")] if emit_nvtx else [("", "")] * 2
    assert fields(await read_all(path, "kernel"), "operator", "stage") == [*expected, ("", "")]


async def test_processes_have_their_own_ids_and_their_own_numbers_for_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CHUNK_ROWS", 7)
    monkeypatch.setattr(attribution, "SLICE_EVENTS", 4)
    monkeypatch.setattr(attribution, "SAMPLE_EVERY", 1)
    export = NsightExport()
    for rank, pid in enumerate((100, 200)):
        export.add("TARGET_INFO_CUDA_DEVICE", gpuId=1 - rank, cudaId=0, pid=pid)
        export.add("MPI_RANKS", globalTid=global_id(pid, pid), rank=rank)
        for step in range(20):
            export.range(f"{pid} {step}", 1000 * step + 100, 1000 * step + 200, pid, pid)
            export.launch(step, 1000 * step + 150 + rank, pid + step, pid=pid, tid=pid)
    for table in (CALLS, KERNELS, NVTX):
        random.Random(1).shuffle(export.tables[table])
    path = export.write(tmp_path / "a.sqlite")
    kernels = await read_all(path, "kernel")
    assert len(kernels) == 40
    for kernel in kernels:
        assert (kernel.range, kernel.tid) == (f"{kernel.pid} {kernel.correlation_id}", kernel.pid)
        assert (kernel.start_ns - kernel.launch_ns, kernel.gpu) == (10, GPUS[kernel.pid == 100])
    assert all(span.gpu_ns == sum(map(int, span.name.split())) for span in await read_all(path, "range"))
    report = await report_on(path)
    assert (fields(report.devices, "gpu", "ranks"), report.notes) == ([(GPUS[1], [0]), (GPUS[0], [1])], [])

    older = await report_on(export.write(tmp_path / "older.sqlite", ["TARGET_INFO_CUDA_DEVICE"]))
    assert "does not say which GPU each process used" in older.notes[0]


@pytest.mark.parametrize(
    "without",
    [
        [CALLS],
        [NVTX],
        ["TARGET_INFO_GPU", "ANALYSIS_DETAILS", "TARGET_INFO_SESSION_START_TIME"],
        ["mangledName", "graphNodeId", "uuid", "textId", "domainId", "eventClass"],
        ["globalPid"],
    ],
    ids=lambda names: names[0],
)
async def test_tables_and_columns_may_be_absent(tmp_path, without):
    kernels = await read_all(two_steps().write(tmp_path / "a.sqlite", without), "kernel")
    expected = ("gemm", 301, 100, "" if without in ([CALLS], [NVTX]) else "step")
    assert fields(kernels, "name", "duration_ns", "pid", "range") == [expected] * 2


async def test_times_that_nsys_has_moved_to_the_epoch_are_not_moved_again(tmp_path):
    export = NsightExport()
    export.launch(1, START + 150, 7)
    kernels = await read_all(export.write(tmp_path / "a.sqlite"), "kernel")
    assert fields(kernels, "launch_ns", "start_ns") == [(START + 140, START + 150)]


async def test_the_environment_and_command_lines_are_not_taken(tmp_path):
    export = two_steps()
    export.string("TOKEN=hunter2")
    export.add("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value="TOKEN=hunter2")
    export.add("META_DATA_CAPTURE", name="PROCESS_0:ARGUMENT_0", value="hunter2")
    export.add("PROCESSES", globalPid=global_id(100), name="python3 serve.py --key /hunter2")
    export.add("DIAGNOSTIC_EVENT", severity=2, text="Not all CUDA events might have been collected. hunter2")
    path = export.write(tmp_path / "a.sqlite")
    (note,) = (await report_on(path)).notes
    assert "may lack some events" in note
    assert "hunter2" not in repr([note, await read_all(path)])


async def test_events_count_once_in_a_folder_with_a_copy_and_an_export(tmp_path):
    await exported(two_steps().write(tmp_path / "a.sqlite"), tmp_path / "a.arrows")
    two_steps().write(tmp_path / "b.sqlite")
    assert len(await read_all(tmp_path, Kernel)) == 2
    assert {process.pid for process in await read_all(tmp_path, Process)} == {100}


@pytest.mark.parametrize("name", ["a b?mode=rwc#%41.sqlite", "file:é'\"", ":memory:", os.fsdecode(b"\xff.sqlite")])
async def test_an_awkward_path_in_a_read_only_folder_is_left_as_it_was(tmp_path, monkeypatch, name):
    # SQLite makes files beside a database in this mode, even for a reader.
    with closing(sqlite3.connect(path := two_steps().write(tmp_path / "plain"))) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    content = (path := path.rename(tmp_path / name)).read_bytes()
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    changed = tmp_path.stat().st_mtime_ns
    assert len(await read_all(name, Kernel)) == 2
    assert (os.listdir(), path.read_bytes(), tmp_path.stat().st_mtime_ns) == ([name], content, changed)


async def test_an_export_with_no_events_or_with_unfinished_writes_says_so(tmp_path):
    path = NsightExport().write(tmp_path / "a.sqlite")
    (tmp_path / "a.sqlite-wal").write_bytes(b"pages")
    incomplete, empty = (await report_on(path)).notes
    assert "may be incomplete" in incomplete
    assert "no CUDA or NVTX events" in empty


async def test_a_file_that_is_no_whole_export_gets_a_clear_error(tmp_path):
    whole = two_steps().write(tmp_path / "whole").read_bytes()
    with closing(sqlite3.connect(tmp_path / "other")) as connection:
        connection.executescript(f"CREATE TABLE cookies (name); CREATE VIEW {KERNELS} AS SELECT 1 AS start, 2 AS end")
    for content, message in {
        whole[:-5000]: "damaged or cut off",
        whole[:50]: "damaged or cut off",
        b"": "is empty, or is not an SQLite database",
        (tmp_path / "other").read_bytes(): "not an export of Nsight Systems",
        two_steps().write(tmp_path / "lacking", ["end"]).read_bytes(): f"{CALLS} has no column end",
    }.items():
        (tmp_path / "a.sqlite").write_bytes(content)
        with pytest.raises(RecordingError, match=f"a.sqlite.*{message}"):
            await report_on(tmp_path / "a.sqlite")


def test_random_damage_raises_only_recording_errors(tmp_path):
    whole, choose, refused = two_steps().write(path := tmp_path / "a.sqlite").read_bytes(), random.Random(1), 0
    used = [at for at, byte in enumerate(whole) if byte and at > 16]
    for _ in range(150):
        damaged = bytearray(whole)
        for at in choose.sample(used, 3):
            damaged[at] = choose.randrange(256)
        path.write_bytes(damaged)
        try:
            with closing(Files([str(path)])) as files:
                list(files)
        except RecordingError:
            refused += 1
    assert 0 < refused < 150


@pytest.fixture
def nsys(tmp_path, monkeypatch):
    """Installs a program of that name, which runs the given code. The folder `tmp` takes all temporary files."""

    def install(code):
        (program := tmp_path / "bin/nsys").write_text(f"#!{sys.executable}\nimport os, shutil, sys, time\n{code}")
        program.chmod(0o755)

    for folder in ("bin", "tmp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "-my run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1.\n")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    yield install
    assert os.listdir(tmp_path / "tmp") == []


async def test_a_report_is_exported_by_nsys_or_else_the_command_is_given(tmp_path, nsys):
    with pytest.raises(RecordingError, match=r"`nsys export --type sqlite './-my run.nsys-rep'`"):
        await report_on("-my run.nsys-rep")
    nsys("sys.exit('Unsupported version')")
    with pytest.raises(RecordingError, match=r"could not read -my run.nsys-rep: Unsupported version"):
        await report_on("-my run.nsys-rep")
    two_steps().write(tmp_path / "made")
    nsys(
        "assert sys.argv[1:5] == ['export', '--type', 'sqlite', '--output'] and os.path.isabs(sys.argv[6])\n"
        "shutil.copy('made', sys.argv[5])"
    )
    assert await read_all("-my run.nsys-rep", Kernel) == await read_all("made", Kernel)


async def test_cancelling_ends_nsys(tmp_path, nsys):
    nsys("os.symlink(str(os.getpid()), 'pid'); time.sleep(100)")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(report_on, "-my run.nsys-rep")
        await until((tmp_path / "pid").is_symlink)
        tasks.cancel_scope.cancel()
    assert not os.path.exists(f"/proc/{os.readlink('pid')}")
