"""A span of a recording reads only what it needs, and gives what the whole file would."""

import json
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pytest
from support import ask, cli, exported, read_all, report_on, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import ApiCall, Kernel, Loss, Pause, Process, Range, RecordingError
from streamprof.cli.reading import reading
from streamprof.formats.files import Files
from streamprof.formats.recording import decoder, encoder, index
from streamprof.net.dashboard import preview
from streamprof.net.dashboard.feed import Feed

EPOCH = 1_700_000_000_000_000_000
SECOND = 10**9
SPAN = EPOCH + 30 * SECOND, EPOCH + 31 * SECOND - 1


def second(number):
    """Each kernel was launched five seconds earlier, and has a name of its own."""
    at = EPOCH + number * SECOND
    launch_ns = at - 5 * SECOND if number >= 5 else 0
    events = [
        ApiCall("launch", at, at + 9, 7, correlation_id=number + 5),
        Kernel(f"kernel {number}", at + 10, at + SECOND // 2, 7, correlation_id=number, launch_ns=launch_ns, gpu="g"),
    ]
    return events + {
        0: [Process("job", EPOCH, EPOCH, 7, state="running")],
        3: [Loss("queue", at, at + 1, count=4)],
        10: [Pause("paused", at + SECOND // 2, at + SECOND, 7)],
        50: [Range("long", EPOCH, at, 7)],
        59: [Process("job", EPOCH, at, 7, state="ended")],
    }.get(number, [])


@pytest.fixture(params=["whole", "cut off", "without an index", "with a damaged index"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MIN_STEP_BYTES", 40_000)
    monkeypatch.setattr(index, "_SEARCH_BLOCK_BYTES", 1000)
    monkeypatch.setattr(encoder, "_DICTIONARY_BYTES", 500)
    path = write_recording(tmp_path / "a.arrows", *map(second, range(60)))
    data = path.read_bytes()
    if request.param == "cut off":
        path.write_bytes(data[:-40])
    elif request.param == "with a damaged index":
        path.write_bytes(data[:-30] + b"damage" + data[-24:])
    elif request.param == "without an index":
        stream = pa.ipc.open_stream(data)
        with pa.ipc.new_stream(path, stream.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as copy:
            for stored in stream:
                copy.write_batch(stored)
    return path


def read(path, span):
    with closing(Files([str(path)], span)) as files:
        return [event for batch in files for event in batch], [notice.text for notice in files.readers[0].notices]


def test_a_span_gets_what_it_needs_and_little_else(path):
    (events, notices), (every, all_notices) = read(path, SPAN), read(path, None)
    assert notices == all_notices
    assert set(map(repr, events)) < set(map(repr, every))
    assert [event.name for event in events if event.kind == "kernel"] == [f"kernel {n}" for n in (29, 30, 31, 50)]
    assert {30, 35} <= {event.correlation_id for event in events if event.kind == "api"} <= {*range(30, 56)}
    others = Counter(event.kind for event in events if event.kind not in ("kernel", "api"))
    assert others == {"process": 2, "loss": 1, "pause": 1, "range": 1}


def test_an_index_spares_reading_the_other_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MIN_STEP_BYTES", 40_000)
    path = write_recording(tmp_path / "a.arrows", *(second(number)[1:2] for number in range(60)))
    decoded, decode = [], decoder.Decoder.batches
    monkeypatch.setattr(decoder.Decoder, "batches", lambda *args, **more: decoded.append(1) or decode(*args, **more))
    assert len(read(path, SPAN)[0]) == len(decoded) == 3


async def test_the_commands_give_what_a_filter_on_the_whole_file_gives(path, tmp_path):
    options = "--from", "30s", "--to", "30.9s"
    conditions = {"since_ns": SPAN[0], "until_ns": SPAN[0] + 9 * SECOND // 10}
    assert cli("export", path, "-o", tmp_path / "b.arrows", *options).returncode == 0
    await exported(path, tmp_path / "c.arrows", **conditions)
    ours, expected = [sorted(map(repr, await read_all(tmp_path / name))) for name in ("b.arrows", "c.arrows")]
    assert ours == expected
    printed = [json.loads(line)["name"] for line in cli("tail", path, *options).stdout.splitlines()]
    assert sorted(printed) == ["job", "kernel 30", "launch", "long"]


async def test_two_files_of_one_gpu_that_overlap_get_no_pause_from_what_is_skipped(tmp_path):
    for pid, seconds in ((1, (0, 2, 9)), (2, (1, 3, 8))):
        starts = (EPOCH + number * SECOND for number in seconds)
        write_recording(tmp_path / f"{pid}.arrows", *([Kernel("k", at, at + 5, pid, gpu="g")] for at in starts))
    async with reading([str(tmp_path)], EPOCH + 2 * SECOND, EPOCH + 4 * SECOND) as profiler:
        assert {event.kind async for event in profiler.events()} == {"kernel"}


def test_the_index_of_a_second_recording_that_was_appended_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_MIN_STEP_BYTES", 1)
    first, later = (write_recording(tmp_path / f"{n}.arrows", second(n)).read_bytes() for n in (30, 31))
    (tmp_path / "both.arrows").write_bytes(first + later)
    events, (notice,) = read(tmp_path / "both.arrows", (EPOCH, 2 * EPOCH))
    assert (sorted(map(repr, events)), "after its end" in notice) == (sorted(map(repr, second(30))), True)


def test_damage_inside_a_span_is_an_error(tmp_path):
    path = write_recording(tmp_path / "a.arrows", second(30))
    data = path.read_bytes()
    path.write_bytes(data.replace(b"kernel 30", b"\xffernel 30"))
    with pytest.raises(RecordingError, match="damaged"):
        read(path, SPAN)


async def test_the_overview_is_whole_before_the_file_has_been_read(tmp_path, monkeypatch):
    path = write_recording(tmp_path / "a.arrows", *map(second, range(60)))
    monkeypatch.setattr(preview, "_MIN_BYTES", 0)
    async with streamprof.open(path) as profiler, connect(view_url(await profiler.serve())) as page:
        while not (await ask(page, "status"))["ended"]:
            pass
        expected = await ask(page, "overview", width=120)
        # It now seems to have read only the first second.
        monkeypatch.setattr(Feed, "reading", True)
        monkeypatch.setattr(Feed, "extent", (EPOCH, EPOCH + SECOND))
        early = await ask(page, "overview", width=120)
        await page.send(json.dumps({"ask": "figures", "span": [30 * SECOND, 31 * SECOND]}))
        assert "not been read" in json.loads(await page.recv())["error"]
    assert (early["end"], early["compute"]) == (expected["end"], expected["compute"])
    (device,) = (await report_on(path)).devices
    assert sum(early["compute"]) / 120 == pytest.approx(device.busy_ns / device.span_ns, abs=0.001)
