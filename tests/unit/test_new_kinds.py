"""A kind that is only declared, with its traits: what its own release does with it, and what an older one does."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import polars as pl
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from servers import nats_server
from support import ROOT, exported, read_all

import streamprof
from streamprof import Loss, RecordingError
from streamprof.net.nats import source

NEWER = [sys.executable, "-P", ROOT / "tests/newer_streamprof.py"]
STEPS = 4
NEW_EVENTS = 3 * STEPS


def newer(*arguments):
    done = subprocess.run([*NEWER, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    newer("record", path := tmp_path_factory.mktemp("newer") / "a.arrows", 1, 0, STEPS)
    return path


@pytest.fixture(scope="module")
def json_export(recording):
    newer("export", recording, "-o", path := recording.with_suffix(".json"))
    return path


@pytest.fixture(scope="module")
def parquet_export(recording):
    newer("export", recording, "-o", path := recording.with_suffix(".parquet"))
    return path


def printed(source):
    events = [json.loads(line) for line in newer("tail", source).splitlines()]
    return sorted((event for event in events if event["kind"] not in ("process", "summary")), key=str)


def test_tail_prints_them_and_json_keeps_every_field(recording, json_export):
    events = printed(recording)
    assert Counter(event["kind"] for event in events) == dict.fromkeys(["kernel", "decode", "wait", "fan"], STEPS)
    exported_events = printed(json_export)
    assert [event for event in exported_events if event["kind"] != "step"] == events
    assert len(exported_events) == len(events) + STEPS


def test_json_draws_them_on_a_stream_a_lane_and_a_counter(json_export):
    entries = json.loads(json_export.read_text())["traceEvents"]
    threads = {(e["pid"], e["tid"]): e["args"]["name"] for e in entries if e["name"] == "thread_name"}
    assert {(e["ph"], e["pid"], e["tid"]) for e in entries if e["name"] == "jpeg"} == {("X", 0, 8)}
    assert {(e["ph"], threads[e["pid"], e["tid"]]) for e in entries if e["name"] == "mutex"} == {
        ("X", "Thread 5 waits")
    }
    assert [(e["name"], e["args"]) for e in entries if e["ph"] == "C"] == [
        ("fan speed", {"rpm": 900 + step}) for step in range(STEPS)
    ]


def test_perfetto_draws_them_on_a_stream_a_lane_and_a_counter(recording, tmp_path):
    newer("export", recording, "-o", tmp_path / "a.pftrace")
    packets = Trace.FromString((tmp_path / "a.pftrace").read_bytes()).packet
    titles = {packet.track_descriptor.uuid: packet.track_descriptor.name for packet in packets}
    events = [packet.track_event for packet in packets]
    slices = Counter(titles[event.track_uuid] for event in events if event.type == TrackEvent.TYPE_SLICE_BEGIN)
    assert slices == dict.fromkeys(["GPU 0 stream 7", "GPU 0 stream 8", "Thread 5 waits", "Thread -1 steps"], STEPS)
    assert [(titles[e.track_uuid], e.double_counter_value) for e in events if e.type == TrackEvent.TYPE_COUNTER] == [
        ("GPU 0 fan speed (rpm)", 900 + step) for step in range(STEPS)
    ]


def test_parquet_has_their_columns(parquet_export):
    table = pl.read_parquet(parquet_export)
    assert (table["frames"].sum(), table["speed"].max(), table["lock"].count()) == (4 * STEPS, 899 + STEPS, STEPS)


async def kernels_and_lost(*sources):
    async with streamprof.open(*sources) as profiler:
        events = [event async for event in profiler.events()]
    losses = [event for event in events if isinstance(event, Loss)]
    assert {(loss.name, loss.timed) for loss in losses} == {("unknown_kind", False)}
    assert sum(loss.count for loss in losses) == profiler.lost
    return sum(event.kind == "kernel" for event in events), profiler.lost


async def test_an_older_release_opens_the_json_and_counts_what_it_skips(json_export):
    assert await kernels_and_lost(json_export) == (STEPS, NEW_EVENTS)
    async with streamprof.open(json_export) as profiler:
        await profiler.wait()
    assert sorted(notice.split("'")[1] for notice in profiler.notices) == ["decode", "fan", "wait"]


async def test_a_replay_counts_what_it_skips(recording):
    async with streamprof.open(recording, replay=True) as profiler:
        loss = await anext(aiter(profiler.events(Loss)))
    # Each pass over the file counts them again, and a subscriber that is behind gets the sum.
    assert (loss.name, loss.count > 0, loss.count % NEW_EVENTS) == ("unknown_kind", True, 0)


async def test_a_damaged_event_of_a_known_kind_is_still_an_error(json_export, tmp_path):
    (tmp_path / "a.json").write_text(json_export.read_text().replace('"gpu":"x"', '"gpu":1'))
    with pytest.raises(RecordingError, match="gpu"):
        await read_all(tmp_path / "a.json")


@pytest.mark.parametrize("extension", [".arrows", ".json", ".parquet"])
async def test_an_export_keeps_the_count_and_beside_its_source_does_not_double_it(recording, tmp_path, extension):
    (path,) = await exported(recording, tmp_path / f"b{extension}")
    assert await kernels_and_lost(path) == (STEPS, NEW_EVENTS)
    assert await kernels_and_lost(recording, path) == (STEPS, NEW_EVENTS)
    assert await kernels_and_lost(path, recording) == (STEPS, NEW_EVENTS)


async def test_copies_in_every_format_count_once(recording, json_export, parquet_export, tmp_path):
    copy = shutil.copy(recording, tmp_path)
    assert await kernels_and_lost(recording, copy, json_export, parquet_export) == (STEPS, NEW_EVENTS)


@pytest.mark.parametrize(("pid", "first"), [(2, 0), (1, STEPS)], ids=["another process", "a later snapshot"])
async def test_files_with_no_events_in_common_all_count(recording, tmp_path, pid, first):
    newer("record", other := tmp_path / "b.arrows", pid, first, first + STEPS)
    async with streamprof.open(recording, other) as profiler:
        (both,) = await profiler.export(tmp_path / "both.arrows")
    for sources in ([recording, other], [both], [both, recording, other], [recording, other, both]):
        assert await kernels_and_lost(*sources) == (2 * STEPS, 2 * NEW_EVENTS)


async def test_they_cross_a_broker_and_an_older_viewer_sees_no_gap(recording, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_QUIET_SECONDS_AT_END", 0.3)
    with nats_server("-js", "-sd", tmp_path) as broker:
        newer("publish", recording, broker.url, "job")
        assert printed(f"{broker.url}/job") == printed(recording)
        assert await kernels_and_lost(f"{broker.url}/job") == (STEPS, NEW_EVENTS)

        # An older node that publishes the same file sends the count in place of the events.
        async with streamprof.open(recording) as profiler:
            publisher = profiler.publish(broker.url, "older")
            await profiler.wait()
        assert publisher.published == STEPS + NEW_EVENTS
        assert await kernels_and_lost(f"{broker.url}/older") == (STEPS, NEW_EVENTS)
