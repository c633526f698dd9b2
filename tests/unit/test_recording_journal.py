"""The recording of a quiet job: small, and complete wherever it is cut."""

import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import same_kind_events

import streamprof
from streamprof import ApiCall, Batch, Frame, Kernel, RecordingError
from streamprof.formats import recording_writer
from streamprof.formats.files import Files
from streamprof.formats.layout import from_table
from streamprof.formats.recording_writer import create_recording

EPOCH = 1_700_000_000_000_000_000
STACK = tuple(Frame(f"/home/me/module_{number}.py", number, "forward") for number in range(40))


def launch(number):
    at = EPOCH + number * 50_000_000
    call = ApiCall("cudaLaunchKernel", at, at + 4000, 7, correlation_id=number, stack=STACK, kernel="gemm")
    return [call, Kernel("gemm", at + 5000, at + 9000, 7, 0, 7, number, stack=STACK, launch_ns=at, grid=(4, 1, 1))]


def write(recording, events):
    recording.write([Batch.of([event]) for event in events])


def read(path, span=None):
    with closing(Files([str(path)], span)) as files:
        return sorted(repr(event) for batch in files for event in batch)


def read_with_pyarrow(path):
    with pa.ipc.open_stream(path) as stream:
        return sorted(repr(event) for stored in stream for batch in from_table(stored, print) for event in batch)


@given(st.lists(same_kind_events, max_size=4))
def test_any_events_come_back_from_the_journal_and_then_from_their_stored_batch(groups):
    expected = sorted(repr(event) for group in groups for event in group)
    with tempfile.TemporaryDirectory() as folder:
        recording = create_recording(path := f"{folder}/a.arrows", journal=True)
        for group in groups:
            recording.write([Batch.of(group)])
        assert (read(path), read_with_pyarrow(path)) == (expected, [])
        recording.close()
        assert read(path) == read_with_pyarrow(path) == expected


def test_a_cut_loses_only_the_write_that_it_falls_in(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_writer, "_MAX_JOURNAL_ROWS", 6)
    recording, sizes = create_recording(str(path := tmp_path / "a.arrows"), journal=True), []
    first = path.stat().st_size
    for number in range(10):
        write(recording, launch(number))
        sizes.append(path.stat().st_size)
    recording.abandon()
    data = path.read_bytes()
    for size in [*range(first, len(data), 199), *sizes, *(size - 1 for size in sizes)]:
        path.write_bytes(data[:size])
        expected = sorted(repr(event) for number, end in enumerate(sizes) if end <= size for event in launch(number))
        assert read(path) == read(path, (EPOCH, 2 * EPOCH)) == expected
    path.write_bytes(data + bytes(4096))
    assert len(read(path)) == 20


def test_a_large_write_takes_the_journal_with_it(tmp_path):
    recording = create_recording(str(path := tmp_path / "a.arrows"), journal=True)
    write(recording, launch(0))
    recording.write([Batch(Kernel, 5000, {}), Batch(ApiCall, 5000, {})])
    recording.abandon()
    assert len(read(path)) == len(read_with_pyarrow(path)) == 10_002


def test_other_programs_are_at_most_ten_seconds_behind_and_a_write_takes_few_bytes(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(recording_writer, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    recording = create_recording(str(path := tmp_path / "a.arrows"), journal=True)
    for number in range(500):
        now[0] = number / 20
        write(recording, launch(number))
    recording.abandon()
    assert (len(read(path)), len(read_with_pyarrow(path))) == (1000, 802)
    assert path.stat().st_size < 500 * 400


def test_a_damaged_journal_is_an_error(tmp_path):
    recording = create_recording(str(path := tmp_path / "a.arrows"), journal=True)
    write(recording, launch(0))
    recording.abandon()
    data = path.read_bytes()
    Path(path).write_bytes(data[:-30] + b"damage" + data[-24:])
    with pytest.raises(RecordingError, match=r"damaged.*checksum"):
        read(path)


async def test_a_recording_in_progress_is_read_again_as_it_first_was(tmp_path):
    recording = create_recording(str(path := tmp_path / "a.arrows"), journal=True)
    write(recording, launch(0))
    async with streamprof.open(path) as profiler:
        await profiler.wait()
    write(recording, launch(1))
    recording.close()
    assert sorted(map(repr, profiler._source.read_blocking(print))) == [
        "<Batch of 1 api events>",
        "<Batch of 1 kernel events>",
    ]
