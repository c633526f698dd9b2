"""Exports of a real GPU recording, as outside readers see them."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import anyio
import duckdb
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from perfetto_traces import slices_of
from strategies import any_event
from support import (
    STREAMPROF,
    TRAIN,
    ask,
    cli,
    exported,
    missing,
    read_all,
    report_on,
    require_program,
    shared,
    view_url,
    write_recording,
)
from websockets.asyncio.client import connect

import streamprof
from streamprof import (
    ApiCall,
    Batch,
    Collective,
    Filter,
    GpuWork,
    Graph,
    GraphNode,
    Kernel,
    Loss,
    Memcpy,
    Process,
    RecordingError,
    Sample,
    Step,
)
from streamprof.model import launches

EPOCH = 1_700_000_000_000_000_000

HTA = """
import json, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
kernel = analysis.t.symbol_table.get_sym_id_map()["kernel"]
print(json.dumps({rank: int((analysis.t.get_trace(rank)["cat"] == kernel).sum()) for rank in analysis.t.get_ranks()}))
"""


def kernels_seen_by_hta(folder):
    done = subprocess.run([sys.executable, "-c", HTA, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


async def test_holistic_trace_analysis_finds_the_kernels_and_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    events = await read_all(TRAIN)
    for rank in (3, 5):
        own = [replace(e, pid=rank, rank=rank) if e.kind == "process" else replace(e, pid=rank) for e in events]
        write_recording(tmp_path / f"{rank}.arrows", own)
    (tmp_path / "out").mkdir()
    await exported(tmp_path, tmp_path / "out/rank{rank}.json")
    assert kernels_seen_by_hta(tmp_path / "out") == dict.fromkeys("35", sum(event.kind == "kernel" for event in events))


async def test_json_has_an_arrow_from_each_launch_to_its_work(tmp_path):
    (path,) = await exported(TRAIN, tmp_path / "a.json")
    entries = json.loads(Path(path).read_text())["traceEvents"]
    places = {(e["pid"], e["tid"], e["ts"]): e["args"].get("correlation") for e in entries if e["ph"] == "X"}
    ends = {(e["ph"], e["id"]): places[e["pid"], e["tid"], e["ts"]] for e in entries if e["ph"] in "sf"}
    assert len(ends) == 2 * len(await read_all(TRAIN, GpuWork))
    assert all(ends["s", id] == correlation for (_, id), correlation in ends.items())


async def test_perfettos_own_protos_parse_the_trace(tmp_path):
    (path,) = await exported(TRAIN, tmp_path / "a.pftrace")
    slices = Counter((one.category, one.name, one.start_ns, one.end_ns) for one in slices_of(path))
    expected = await read_all(TRAIN, "kernel", "memcpy", "memset", "api", "range", "step")
    names = [f"step {e.number}" if e.kind == "step" else e.name for e in expected]
    assert slices == Counter(
        (e.kind, name, e.start_ns, e.end_ns) for e, name in zip(expected, names, strict=True) if e.duration_ns
    )


async def test_duckdb_and_polars_give_our_totals(tmp_path):
    (path,) = await exported(TRAIN, tmp_path / "a.parquet")
    ours = {row.name: row.total_ns for row in (await report_on(TRAIN)).kernels}
    query = "select name, sum(end_ns - start_ns) from read_parquet(?) where kind = 'kernel' group by name"
    assert dict(duckdb.execute(query, [path]).fetchall()) == ours
    kernels = pl.read_parquet(path).filter(pl.col("kind") == "kernel")
    assert dict(kernels.group_by("name").agg((pl.col("end_ns") - pl.col("start_ns")).sum()).iter_rows()) == ours


@settings(max_examples=15)
@given(st.lists(any_event, min_size=1, max_size=5), st.sampled_from([".json", ".parquet"]))
def test_every_field_survives_a_round_trip(events, extension):
    events = [replace(event, start_ns=EPOCH + 101, end_ns=EPOCH + 301) for event in events]
    events = [replace(event, launch_ns=EPOCH) if isinstance(event, GpuWork) else event for event in events]
    with tempfile.TemporaryDirectory() as folder:
        (path,) = anyio.run(exported, write_recording(Path(folder) / "a.arrows", events), f"{folder}/b{extension}")
        assert sorted(map(repr, anyio.run(read_all, path))) == sorted(map(repr, events))


@pytest.mark.parametrize("extension", [".arrows", ".json", ".parquet"])
@pytest.mark.parametrize("name", ["awkward_names", "bad_times", "fractional_epoch"])
async def test_awkward_inputs_survive(tmp_path, name, extension):
    source = shared(f"inputs/{name}.json")
    (path,) = await exported(source, tmp_path / f"a{extension}")
    before, after = await report_on(source), await report_on(path)
    assert (after.kernels, after.untimed, after.devices) == (before.kernels, before.untimed, before.devices)


async def test_a_span_and_a_filter_keep_losses(tmp_path):
    kernels = [Kernel(name, EPOCH + start, EPOCH + start + 500) for start in range(0, 9000, 1000) for name in "ab"]
    source = write_recording(tmp_path / "a.arrows", [*kernels, Loss("queue", count=3)])
    done = cli("export", source, "-o", tmp_path / "b.json", "--from", "2.2us", "--to", "4us", "--name", "B")
    assert done.returncode == 0, done.stderr
    assert [(k.name, k.start_ns - EPOCH) for k in await read_all(tmp_path / "b.json", Kernel)] == [
        ("b", t) for t in (2000, 3000, 4000)
    ]
    assert (await report_on(tmp_path / "b.json")).lost == 3


async def test_a_span_has_the_launches_of_its_work_and_no_other_call_from_outside(tmp_path):
    work, calls = await read_all(TRAIN, GpuWork), await read_all(TRAIN, ApiCall)
    since = max(work, key=lambda event: event.start_ns - event.launch_ns).start_ns
    until = since + 5_000_000
    (path,) = await exported(TRAIN, tmp_path / "a.json", since_ns=since, until_ns=until)
    needed = {event.correlation_id for event in await read_all(path, GpuWork)}
    inside = {call for call in calls if call.end_ns >= since and call.start_ns <= until}
    earlier = {call for call in calls if call.correlation_id in needed} - inside
    assert earlier
    assert Counter(await read_all(path, ApiCall)) == Counter(inside | earlier)
    (path,) = await exported(TRAIN, tmp_path / "b.json", Kernel, since_ns=since, until_ns=until)
    assert await read_all(path, ApiCall) == []


async def test_a_span_from_the_dashboard_has_the_launches_of_its_work(tmp_path):
    calls = [ApiCall("launch", EPOCH + time, EPOCH + time, correlation_id=time) for time in range(40_000)]
    kernel = Kernel("k", EPOCH + 90_000, EPOCH + 90_010, correlation_id=5, launch_ns=EPOCH + 5)
    async with streamprof.open(write_recording(tmp_path / "a.arrows", calls, [kernel])) as profiler:
        url = await profiler.serve()
        async with connect(view_url(url)) as page:
            while not (await ask(page, "status"))["ended"]:
                pass
            await page.send(json.dumps({"ask": "download", "span": [80_000, 99_000], "format": ".arrows"}))
            while not isinstance(reply := await page.recv(), bytes):
                assert "error" not in json.loads(reply)
    (tmp_path / "b.arrows").write_bytes(reply)
    assert await read_all(tmp_path / "b.arrows", ApiCall, Kernel) in ([calls[5], kernel], [kernel, calls[5]])


def test_a_launch_may_come_after_its_work_and_one_that_was_dropped_is_reported(monkeypatch):
    monkeypatch.setattr(launches, "_MAX_HELD", 2)
    calls = [ApiCall("launch", time, time, pid, correlation_id=time) for time in range(1, 9) for pid in (1, 2)]
    selection = launches.WithLaunches(Filter(since_ns=100))
    selection.apply([Batch.of([Kernel("k", 100, 101, 2, correlation_id=3, launch_ns=3)])])
    assert [call for batch in selection.apply([Batch.of(calls)]) for call in batch] == [calls[5]]
    selection.apply([Batch.of([Kernel("k", 100, 101, 2, correlation_id=4, launch_ns=4)])])
    assert selection.incomplete


def test_a_second_look_before_the_span_repeats_no_launch():
    calls = [ApiCall("launch", start, end, correlation_id=start) for start, end in [(1, 2), (3, 4), (5, 6), (7, 100)]]
    kernels = [Kernel("k", 100, 101, correlation_id=time, launch_ns=time) for time in (3, 5, 7)]
    selection = launches.WithLaunches(Filter(since_ns=100))
    batches = selection.apply([Batch.of(calls[2:]), Batch.of(kernels)])
    batches += selection.missing_launches([Batch.of(calls), Batch.of(kernels)])
    assert Counter(event for batch in batches for event in batch) == Counter(calls[1:] + kernels)
    assert selection.earliest_launch_ns == 3


async def test_each_gpu_and_process_has_a_track_of_its_own_that_perfetto_accepts(tmp_path):
    events = [Process("p", EPOCH, EPOCH, pid=1), Sample("power", EPOCH, EPOCH, gpu="a", device=0)]
    events += [
        Kernel(gpu, EPOCH, EPOCH + 5, 1, device, gpu=gpu) for gpu, device in zip("abcd", (0, 0, 0, 1), strict=True)
    ]
    (path,) = await exported(write_recording(tmp_path / "a.arrows", events), tmp_path / "a.json")
    entries = json.loads(Path(path).read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in entries if e["name"] == "process_name"}
    assert min(min(e["pid"], e.get("tid", 0)) for e in entries) == 0
    assert [names[e["pid"]] for e in entries if e.get("cat") == "kernel"] == [
        "GPU 0 (a)",
        "GPU 0 (b)",
        "GPU 0 (c)",
        "GPU 1 (d)",
    ]
    assert (names[1], (await report_on(path)).notes) == ("p (pid 1)", [])


async def test_a_failed_export_leaves_no_half_file_and_harms_nothing(tmp_path):
    good, bad, old = write_recording(tmp_path / "a.arrows", [Kernel()]), tmp_path / "bad.json", tmp_path / "old.json"
    bad.write_text('{"traceEvents": [{"ph": ')
    old.write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, target, overwrite, message in [
        (bad, old, True, "cut off"),
        (good, old, False, "already exists"),
        (good, good, True, "being read"),
        (good, tmp_path / "a.txt", False, "must end in"),
        (good, tmp_path / "no/a.json", False, "No such file"),
    ]:
        with pytest.raises(RecordingError, match=message):
            await exported(source, target, overwrite=overwrite)
    for extension in (".json", ".parquet", ".pftrace", ".arrows"):
        command = [
            "sh",
            "-c",
            'ulimit -f 100; exec "$@"',
            "sh",
            *STREAMPROF,
            "export",
            TRAIN,
            "-o",
            tmp_path / f"b{extension}",
        ]
        (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
        assert "File too large" in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_a_french_locale_zero_durations_and_raw_bytes_give_strict_exact_json(program, tmp_path, monkeypatch):
    if subprocess.run(
        [require_program("localedef"), "-i", "fr_FR", "-f", "UTF-8", tmp_path / "fr_FR.UTF-8"]
    ).returncode:
        missing("locales")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    job = program(r"""
        import asyncio, locale, streamprof
        locale.setlocale(locale.LC_ALL, "fr_FR.UTF-8")
        assert locale.str(0.5) == "0,5"

        async def main():
            with streamprof.capture(record="live.arrows", flush_interval=0.0125):
                Cuda().launch(b'\xff"\\<b>\x1b[2J' + b"x" * 5000, ns=200)
            async with streamprof.open("live.arrows", "copy.arrows") as files:
                await files.export("a.json")

        asyncio.run(main())
        """)
    write_recording(tmp_path / "copy.arrows", [Memcpy("instant", EPOCH, EPOCH, bytes=8, direction="HtoD")])
    subprocess.run(job, cwd=tmp_path, check=True)

    def strictly(text):
        return json.loads(text, parse_constant=pytest.fail)

    (kernel,) = await read_all(tmp_path / "live.arrows", Kernel)
    assert (kernel.name, kernel.duration_ns) == ('\\xff"\\<b>\x1b[2J' + "x" * 5000, 200)
    assert {kernel.name, "instant"} < {e["name"] for e in strictly((tmp_path / "a.json").read_bytes())["traceEvents"]}
    assert await read_all(tmp_path / "a.json", Kernel) == [kernel]
    assert strictly(cli("report", tmp_path / "a.json", "--json").stdout)["copies"][0]["bytes_per_second"] == 0


STEP = Step("step", EPOCH, EPOCH + 900, 7, tid=7, number=3, gpu_ns=500)
GRAPH = Graph("", EPOCH + 10, EPOCH + 400, 7, 0, 5, gpu="g", nodes=(GraphNode("gemm", 12, "model.py:4"),))
COLLECTIVES = [
    Collective("all_reduce", EPOCH + start, EPOCH + 800, 7, 0, gpu="g", communicator=own, bytes=64, site="train.py:9")
    for start, own in ((500, "a"), (600, "b"))
]


async def test_perfetto_shows_steps_graphs_and_collectives(tmp_path):
    (path,) = await exported(
        write_recording(tmp_path / "a.arrows", [STEP, GRAPH, *COLLECTIVES]), tmp_path / "a.pftrace"
    )
    step, graph, *collectives = sorted(slices_of(path), key=lambda one: one.start_ns)
    assert (step.track, step.name, step.details["gpu_ns"]) == ("Thread 7 steps", "step 3", 500)
    assert (graph.track, graph.name, graph.details["nodes"]) == ("GPU 0 stream 5", "graph", "12 x gemm at model.py:4")
    assert [(one.track, one.name, one.details["bytes"], one.details["site"]) for one in collectives] == [
        ("GPU 0 collectives", "all_reduce", 64, "train.py:9")
    ] * 2


async def test_json_shows_steps_graphs_and_collectives(tmp_path):
    events = [STEP, GRAPH, *COLLECTIVES]
    (path,) = await exported(write_recording(tmp_path / "a.arrows", events), tmp_path / "a.json")
    entries = json.loads(Path(path).read_text())["traceEvents"]
    lanes = {(e["pid"], e["tid"]): e["args"]["name"] for e in entries if e["name"] == "thread_name"}
    drawn = {(e["cat"], e["pid"], lanes.get((e["pid"], e["tid"]), e["tid"])) for e in entries if e["ph"] == "X"}
    assert drawn == {
        ("streamprof_step", 7, "Thread 7 steps"),
        ("streamprof_graph", 0, 5),
        ("streamprof_collective", 0, "Collectives a"),
        ("streamprof_collective", 0, "Collectives b"),
    }
    assert Counter(await read_all(path, Step, Graph, Collective)) == Counter(events)


async def test_perfetto_has_a_kernels_details_and_the_arrow_from_its_launch(tmp_path):
    (path,) = await exported(TRAIN, tmp_path / "a.pftrace")
    slices, kernels = slices_of(path), {kernel.start_ns: kernel for kernel in await read_all(TRAIN, Kernel)}
    launches = {flow: one.start_ns for one in slices if one.category == "api" for flow in one.flows}
    shown = [(one, kernels[one.start_ns]) for one in slices if one.category == "kernel"]
    assert len(shown) == len(kernels)
    for one, kernel in shown:
        assert (one.details["correlation_id"], launches[one.flows[0]]) == (kernel.correlation_id, kernel.launch_ns)
        assert "grid: {}, {}, {}".format(*kernel.grid) in one.details["details"].splitlines()


async def test_each_rank_gets_its_own_rows_of_a_batch_in_order(tmp_path):
    processes = [Process("p", EPOCH, EPOCH, pid, rank=pid % 3) for pid in range(1, 7)]
    kernels = [Kernel("k", EPOCH + number, EPOCH + number, 1 + number * 5 % 6) for number in range(60)]
    await exported(write_recording(tmp_path / "a.arrows", processes, kernels), tmp_path / "{rank}.arrows")
    for rank in range(3):
        assert await read_all(tmp_path / f"{rank}.arrows", Kernel) == [k for k in kernels if k.pid % 3 == rank]
