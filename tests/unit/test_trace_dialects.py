"""Traces that are not strict JSON, or not as torch.profiler writes them, and files that are no traces."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pyarrow as pa
import pytest
from made_up_traces import complete, launch, write_trace
from support import FRAME_LOOP, exported, read_all, report_on, shared

from streamprof import ApiCall, Kernel, Memcpy, Memset, Process, Range, RecordingError
from streamprof.formats.kineto import document
from streamprof.formats.kineto.ranks import ranks_of


@pytest.fixture(params=[64, 1 << 20], ids=["tiny slices", "one slice"])
def any_slices(request, monkeypatch):
    monkeypatch.setattr(document, "SLICE", request.param)


async def test_the_made_up_files():
    async def report(name):
        return await report_on(shared(f"inputs/{name}.json"))

    for name, count, total in [("jax_style", 3, 30_000), ("begin_end", 2, 50_000), ("raw_name_control", 1, 20_000)]:
        found = await report(name)
        assert (found.counts["kernel"], found.total_ns["kernel"], found.notes) == (count, total, [])
    assert (found.counts["api"], found.counts["range"]) == (1, 1)
    assert 'request {"id": 7}' in [row.name for row in (await report("raw_name_torch211")).ranges]
    delay = (await report("graph_without_ids")).devices[0].launch_delay
    assert (delay.count, delay.p50_ns) == (1, 10_000)
    merged, apart = await report("merged_ranks"), await report_on(shared("inputs/merged_ranks_apart"))
    assert merged == apart
    assert [(device.ranks, row.gpu_ns) for device, row in zip(merged.devices, merged.ranges, strict=True)] == [
        ([0], 6_000_000),
        ([1], 6_000_000),
    ]
    assert "Rank 1 holds the others up" in [finding.title for finding in merged.findings]


RAW_NAMES = [
    'request {"id": 7}',
    '{"a": "b", "pid": 7, "args": [{"x": inf}, {"y": 2}]}',
    '"quoted"',
    'f("a", "b")',
    '5", wide',
    "C:\\Users\\me\\",
    "tab\tand\nnewline\x01",
    'é "核"',
]


@pytest.mark.parametrize("name", RAW_NAMES)
async def test_a_name_that_kineto_did_not_escape(tmp_path, any_slices, name):
    events = [complete("user_annotation", "NAME", 10, 90), *launch(1, 50, 5, name='valid \\ "name": inf')] * 3
    thread = '{"name": "thread_name", "ph": "M", "pid": 1, "tid": 1,\n"args": {\n"name": "a "b""\n}\n}'
    text = json.dumps(events).replace("NAME", name)[:-1]
    (tmp_path / "t.json").write_text(f'{{"traceEvents": {text}, {thread}],\n"traceName": "C:\\my "t".json"\n}}')
    assert [event.name for event in await read_all(tmp_path / "t.json", Range)] == [name] * 3
    assert [event.name for event in await read_all(tmp_path / "t.json", Kernel)] == ['valid \\ "name": inf'] * 3


@pytest.mark.parametrize("word", ["inf", "-inf", "nan", "-nan", "NaN", "Infinity", "-Infinity"])
async def test_numbers_that_are_not_finite_in_any_argument(tmp_path, any_slices, word):
    kernel = complete("kernel", "inf, nan", 10, 5, occupancy="?", values=[1e-5, "?", None], text="a\x02\ud800")
    sorted_keys = json.dumps(complete("kernel", "other", 20, 5), sort_keys=True)
    untimed = json.dumps(complete("kernel", "untimed", 30, "?"))
    text = f'{{"lr": "?", "traceEvents": [{json.dumps(kernel)}, {sorted_keys}, {untimed}], "loss": "?"}}'
    (tmp_path / "t.json").write_text(text.replace('"?"', word).replace("\\u0002", "\x02"))
    report = await report_on(tmp_path / "t.json")
    assert ({row.name: row.total_ns for row in report.kernels}, report.untimed) == (
        {"inf, nan": 5000, "other": 5000},
        1,
    )


@pytest.mark.parametrize("head", ["[", '{"traceEvents": ['])
@pytest.mark.parametrize("ending", ["", ",", ",\n"])
async def test_an_unclosed_array_opens_with_a_note(tmp_path, any_slices, head, ending):
    (tmp_path / "t.json").write_text(head + ",\n".join(map(json.dumps, launch(1, 50, 5) + launch(2, 60, 5))) + ending)
    report = await report_on(tmp_path / "t.json")
    (note,) = report.notes
    assert (report.counts["kernel"], "may be cut off" in note) == (2, True)


@pytest.mark.parametrize("separator", [",\n", ", "])
async def test_an_error_gives_its_line_and_column(tmp_path, any_slices, separator):
    entries = [json.dumps(complete("kernel", "NAME", ts, 1, rate="INF")) for ts in range(1, 3000)]
    entries[1500] = entries[1500].replace('"dur": 1', '"dur": @')
    text = '\n{"a": 1,\n"traceEvents": [' + separator.join(entries) + "]}"
    (tmp_path / "t.json").write_text(text := text.replace("NAME", 'é"é').replace('"INF"', "inf"))
    before = text[: text.index("@")].split("\n")
    with pytest.raises(
        RecordingError, match=f"not valid JSON at line {len(before):,}, column {len(before[-1]) + 1:,}:"
    ):
        await report_on(tmp_path / "t.json")


@pytest.mark.parametrize("spell", [str, float])
async def test_integers_that_a_script_has_rewritten(tmp_path, spell):
    kernel = complete("kernel", "k", spell(10), spell(5), spell(0), spell(7), grid=[spell(2), 1, 1])
    path = write_trace(tmp_path / "t.json", [kernel], rank=spell(3))
    (found,) = await read_all(path, Kernel)
    assert (found.gpu, found.stream, found.duration_ns, found.grid) == ("rank 3: GPU 0", 7, 5000, (2, 1, 1))


async def test_a_value_of_the_wrong_type_gives_its_event(tmp_path, any_slices):
    with pytest.raises(RecordingError, match="event 41, in pid"):
        await report_on(write_trace(tmp_path / "t.json", launch(1, 50, 5) * 20 + [complete("kernel", "k", 1, 1, [])]))


async def test_begin_and_end_events_nest_and_those_without_a_partner_are_reported(tmp_path, any_slices):
    def edge(ph, ts, tid=1, **fields):
        return {"ph": ph, "pid": 9, "tid": tid, "ts": ts, **fields}

    events = [
        edge("E", 1),
        edge("B", 10, cat="user_annotation", name="outer"),
        edge("B", 11.001, cat="cpu_op", name="inner"),
        edge("B", 12, tid=7, cat="kernel", name="k"),
        edge("E", 13.5),
        edge("E", 14, tid=7, args={"device": 3}),
        edge("E", 20),
        edge("B", 30, tid=7, cat="kernel", name="unfinished"),
    ]
    found = {event.name: event for event in await read_all(write_trace(tmp_path / "t.json", events), Range, Kernel)}
    assert {name: event.duration_ns for name, event in found.items()} == {
        "outer": 10_000,
        "inner": 2499,
        "k": 2000,
        "unfinished": 0,
    }
    report = await report_on(tmp_path / "t.json")
    assert (found["k"].device, report.untimed) == (3, 1)
    assert report.notes[-1].endswith("left out: 1 ends with no beginning")


async def test_whatever_is_left_out_is_counted(tmp_path):
    events = [complete(None, "a", 1, 1)] * 4 + [{"ph": "C"}] * 3 + [{"ph": "i"}] * 2 + [{"ph": "b"}, {"ph": "s"}, {}]
    (note,) = (await report_on(write_trace(tmp_path / "t.json", events))).notes
    assert note.endswith("left out: 4 with no category, 3 counters, 2 instants, 1 of phase 'b'")


async def test_a_trace_of_jax(tmp_path):
    def named(what, name, pid, tid=0):
        return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}

    details = "regs:16 static_shared:8 dynamic_shared:4 grid:2,3,4 block:32,1,1"
    events = [
        named("process", "/device:GPU:2", 3),
        named("process", "/host:CPU", 701),
        named("thread", "Stream #13(Compute)", 3, 1),
        named("thread", "XLA Ops", 3, 2),
        complete(None, "train", 5, 50, 701, 9),
        complete(None, "cuLaunchKernel", 10, 2, 701, 9, correlation_id="1"),
        complete(None, "MemcpyH2D", 13, 2, 701, 9, correlation_id="2", memcpy_details="size:64"),
        complete(None, "fusion", 20, 10, 3, 1, correlation_id="1", kernel_details=details),
        complete(None, "fusion.1", 20, 10, 3, 2),
        complete(None, "MemcpyH2D", 30, 1, 3, 1, memcpy_details="kind_src:pinned kind_dst:device size:64"),
        complete(None, "Memset", 40, 1, 3, 1, memset_details="kind:device num_bytes:8"),
    ]
    path = write_trace(tmp_path / "t.json", events)
    (kernel,), (copy,), (fill,) = [await read_all(path, kind) for kind in (Kernel, Memcpy, Memset)]
    assert (kernel.device, kernel.stream, kernel.grid, kernel.registers, kernel.static_shared_bytes) == (
        2,
        13,
        (2, 3, 4),
        16,
        12,
    )
    assert (kernel.launch_ns, kernel.range) == (10_000, "train")
    assert (copy.direction, copy.src_memory, copy.bytes, fill.bytes) == ("HtoD", "pinned", 64, 8)
    assert len(await read_all(path, ApiCall)) == 2


async def test_the_nodes_of_a_graph_without_ids_stay_nodes_in_an_export(tmp_path):
    graph = [complete("cuda_runtime", "cudaGraphLaunch", 100, 5, correlation=2), launch(2, 900, 5)[1]]
    (path,) = await exported(write_trace(tmp_path / "t.json", launch(1, 50, 5) + graph), tmp_path / "a.arrows")
    assert [kernel.graph_id for kernel in await read_all(path, Kernel)] == [0, -1]


async def test_merged_ranks_with_one_pid_and_one_device_stay_apart(tmp_path, any_slices):
    events = [
        event | {"pid": f"[TP{rank:02}] {event['pid']}"}
        for rank in (0, 1)
        for event in [complete("user_annotation", f"r{rank}", 10, 90), *launch(1, 50, 5 + rank)]
    ]
    path = write_trace(tmp_path / "t.json", events, rank=0)
    ranks = {process.pid: process.rank for process in await read_all(path, Process)}
    assert [(ranks[k.pid], k.range, k.duration_ns) for k in await read_all(path, Kernel)] == [
        (0, "r0", 5000),
        (1, "r1", 6000),
    ]
    assert [device.ranks for device in (await report_on(path)).devices] == [[0], [1]]


def test_the_ranks_of_labels():
    assert ranks_of(["TP05-DP01", "TP02-DP00", "Unknown", ""]) == {"TP05-DP01": 5, "TP02-DP00": 2}
    labels = ["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"]
    assert ranks_of(sorted(labels)) == {label: rank for rank, label in enumerate(labels)}


async def test_work_that_either_of_two_processes_may_have_launched_is_given_to_neither(tmp_path):
    path = write_trace(tmp_path / "t.json", launch(1, 50, 5) + launch(1, 60, 5, pid=101) + launch(2, 70, 5, pid=101))
    assert [kernel.launch_ns for kernel in await read_all(path, Kernel)] == [0, 0, 60_000]
    assert "2 GPU events have no launch" in (await report_on(path)).notes[0]


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.json", "[]")


def tarred(mode):
    def write(path):
        with tarfile.open(path, mode) as archive:
            archive.addfile(tarfile.TarInfo("t.json"), io.BytesIO())

    return write


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table StringIds (id)")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", zipped, "a zip archive.*unzip"),
        ("a", tarred("w"), "a tar archive.*tar -xf"),
        ("a.tgz", tarred("w:gz"), "a tar archive.*tar -xf"),
        ("a", pa.compress(b"[]", "zstd", asbytes=True), "with zstd.*zstd -d"),
        ("a", lzma.compress(b"[]"), "with xz.*xz -d"),
        ("a", bz2.compress(b"[]"), "with bzip2.*bzip2 -d"),
        ("a.gz", gzip.compress(FRAME_LOOP.read_bytes()), "with gzip.*gunzip"),
        ("a.qdstrm", b"\x00\x01", "raw stream of Nsight Systems.*QdstrmImporter"),
        ("a.pprof", gzip.compress(b"\n\x04"), "pprof profile.*speedscope"),
        ("a.sqlite", database, "SQLite.*Nsight Systems.*--record"),
        ("a.ncu-rep", b"NVR\x00", "Nsight Compute report.*--record"),
        ("a.xplane.pb", b"\n\x05plane", "XPlane.*trace.json.gz"),
        ("a.pftrace", b"\n\x04", "Perfetto trace.*Open it in Perfetto"),
        ("a.pickle", pickle.dumps({}), "pickle.*export_chrome_trace"),
        ("a.json", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.json", b'[{"name": "a list of something else"}]', "not a Kineto trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_another_format_is_refused_by_name_with_what_to_do(tmp_path, name, content, message):
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    with pytest.raises(RecordingError, match=message):
        await report_on(tmp_path / name)
