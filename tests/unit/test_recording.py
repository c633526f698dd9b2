import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import any_event
from support import FRAME_LOOP, read_all, write_recording

import streamprof
from streamprof import ApiCall, Kernel, RecordingError
from streamprof.formats.layout import VERSION_KEY
from streamprof.formats.recording import encoder
from streamprof.formats.recording_reader import RecordingReader


def read(path):
    reader = RecordingReader(str(path))
    try:
        return [event for batch in reader for event in batch], [notice.text for notice in reader.notices]
    finally:
        reader.close()


def by_kind(events):
    return sorted(events, key=lambda event: event.kind)


@given(st.lists(st.lists(any_event, min_size=1, max_size=4), max_size=3))
def test_any_events_come_back_the_same(groups):
    with tempfile.TemporaryDirectory() as folder:
        events, warnings = read(write_recording(Path(folder) / "a.arrows", *groups))
    assert by_kind(events) == by_kind(event for group in groups for event in group)
    assert warnings == []


async def test_a_live_recording_equals_the_stream_and_plain_pyarrow_reads_it(cuda, tmp_path):
    path = tmp_path / "Run ü.ARROWS"
    async with streamprof.profile() as profiler:
        live = profiler.events()
        await profiler.record(path)
        cuda.launch("k", count=300, ns=200)
        cuda.set(1, 2)
    assert by_kind(await read_all(path)) == by_kind(live.drain())
    with pa.ipc.open_stream(path) as stream:
        table = stream.read_all()
    assert table.schema.metadata == {VERSION_KEY: b"1"}
    kernels = [row for row in table.to_pylist() if row["kind"] == "kernel"]
    assert [(row["name"], row["end_ns"] - row["start_ns"], row["bytes"]) for row in kernels] == [("k", 200, None)] * 300


async def test_a_block_that_fails_still_completes_its_recording(cuda, tmp_path):
    with pytest.raises(ZeroDivisionError):  # noqa: PT012
        async with streamprof.profile() as profiler:
            await profiler.record(tmp_path / "a.arrows")
            cuda.launch(count=5)
            raise ZeroDivisionError
    events, warnings = read(tmp_path / "a.arrows")
    assert (sum(isinstance(event, Kernel) for event in events), warnings) == (5, [])


async def test_nothing_is_overwritten_unasked(tmp_path):
    path = tmp_path / "mine.arrows"
    path.write_text("precious")
    async with streamprof.open(FRAME_LOOP) as profiler:
        with pytest.raises(RecordingError, match="already exists"):
            await profiler.record(path)
        assert path.read_text() == "precious"
        await profiler.record(path, overwrite=True)
        await profiler.wait()
    assert by_kind(await read_all(path)) == by_kind(await read_all(FRAME_LOOP))


async def test_a_recording_cannot_replace_its_own_source(tmp_path):
    path = write_recording(tmp_path / "a.arrows", [Kernel("k")])
    async with streamprof.open(path) as profiler:
        with pytest.raises(RecordingError, match="being read"):
            await profiler.record(path, overwrite=True)
    assert await read_all(path) == [Kernel("k")]


@pytest.mark.parametrize(("name", "message"), [("a.json", "end in .arrows"), ("no/a.arrows", "No such file")])
async def test_a_bad_destination(tmp_path, name, message):
    async with streamprof.open(FRAME_LOOP) as profiler:
        with pytest.raises(RecordingError, match=message):
            await profiler.record(tmp_path / name)
        await profiler.wait()


def test_names_stay_right_when_the_dictionary_starts_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_DICTIONARY_BYTES", 500)
    groups = [[Kernel("always"), Kernel(f"name {number}")] for number in range(30)]
    groups[10:10] = [[ApiCall("call")]] * 2
    assert read(write_recording(tmp_path / "a.arrows", *groups))[0] == [event for group in groups for event in group]


def test_a_recording_cut_anywhere_gives_its_whole_batches_and_says_so(tmp_path):
    groups = [[Kernel(f"k{number}", 1, 2)] for number in range(3)]
    data = write_recording(tmp_path / "whole.arrows", *groups).read_bytes()
    counts = []
    for size in [*range(0, len(data), 211), len(data) - 8, len(data) - 1]:
        (tmp_path / "cut.arrows").write_bytes(data[:size])
        try:
            events, (warning,) = read(tmp_path / "cut.arrows")
        except RecordingError:
            assert not counts, "only a cut before the first event may fail"
            continue
        assert events == [group[0] for group in groups[: len(events)]]
        assert "cut off" in warning
        counts.append(len(events))
    assert set(counts) == {0, 1, 2, 3}


def arrow_stream(path, metadata, **columns):
    table = pa.table(columns).replace_schema_metadata(metadata)
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "folder with no"),
        (Path.touch, "is empty"),
        (lambda path: path.write_bytes(b"\x89PNG" * 100), "neither a streamprof recording"),
        (lambda path: arrow_stream(path, None, a=[1]), "not one that streamprof recorded"),
        (lambda path: arrow_stream(path, {VERSION_KEY: "99"}, a=[1]), "version 99.*Upgrade"),
        (lambda path: arrow_stream(path, {VERSION_KEY: "1"}, name=["no kind"]), "damaged"),
    ],
)
async def test_a_bad_file_is_explained(tmp_path, make, message):
    make(tmp_path / "bad.arrows")
    with pytest.raises(RecordingError, match=message):
        await read_all(tmp_path / "bad.arrows")


async def test_missing_columns_take_their_defaults(tmp_path):
    columns = {"kind": ["kernel", "api", "kernel"], "name": ["a", None, "c"], "start_ns": [1, 2, None]}
    arrow_stream(tmp_path / "a.arrows", {VERSION_KEY: "1"}, **columns)
    assert await read_all(tmp_path / "a.arrows") == [Kernel("a", 1), Kernel("c", 0), ApiCall("", 2)]


async def test_a_replay_loops_in_the_present_with_the_same_durations(tmp_path):
    path = write_recording(tmp_path / "a.arrows", [Kernel("a", 1000, 1201), Kernel("b", 30_000_000, 30_000_007)])
    before = time.time_ns()
    async with streamprof.open(path, replay=True) as profiler:
        kernels = profiler.events(Kernel)
        seen = [await anext(kernels) for _ in range(4)]
    assert [(kernel.name, kernel.duration_ns) for kernel in seen] == [("a", 201), ("b", 7)] * 2
    assert before <= seen[0].start_ns < seen[1].start_ns < seen[2].start_ns <= time.time_ns()


async def test_a_rotating_recording_keeps_the_latest_under_its_cap(cuda, tmp_path):
    folder = tmp_path / "run.arrows"
    async with streamprof.profile() as profiler:
        await profiler.record(folder, max_bytes=1_000_000)
        for _ in range(12):
            cuda.launch(count=10_000, ns=10)
            await profiler.flush()
            assert sum(path.stat().st_size for path in list(folder.iterdir()) if path.exists()) <= 1_000_000
        cuda.launch("last")
    assert not (folder / "00000001.arrows").exists()
    kernels = await read_all(folder, Kernel)
    ids = sorted(kernel.correlation_id for kernel in kernels)
    assert (kernels[-1].name, ids) == ("last", list(range(ids[0], ids[-1] + 1, 2)))
    assert (await read_all(min(folder.iterdir()), "process"))[0].gpus
    assert len({kernel.pid for kernel in kernels}) == 1
