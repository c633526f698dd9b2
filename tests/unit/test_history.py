import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from strategies import same_kind_events
from support import ask, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import ApiCall, Batch, Kernel, Range
from streamprof.formats.recording_writer import create_recording
from streamprof.hub import chunks
from streamprof.hub.packing import pack, unpack
from streamprof.model.batch import Texts
from streamprof.timeline.history import History
from streamprof.timeline.marks import CALLS, RANGES, STREAM

EPOCH = 1_700_000_000_000_000_000


class PackingHistory(History):
    """A history that takes batches, and makes its own chunks of them."""

    def __init__(self, max_bytes):
        super().__init__(max_bytes)
        self._packer = chunks.Packer()

    def add(self, batches):
        super().add(self._packer.add(batches, self.max_bytes))


kernels = st.builds(
    lambda start, length, stream: Kernel(f"{length} ns", EPOCH + start, EPOCH + start + length, stream=stream),
    st.integers(0, 9000),
    st.integers(0, 1000),
    st.integers(1, 2),
)


@given(st.lists(st.lists(kernels, min_size=1), min_size=1, max_size=8), st.integers(1, 4000))
def test_marks_account_for_every_event_at_every_width(groups, width):
    history = PackingHistory(1 << 30)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_EVENTS", 2)
        for group in groups:
            history.add([Batch.of(group)])
    events = [event for group in groups for event in group]
    marks, coarse = history.draw(EPOCH, EPOCH + 10_000, width)
    assert (marks.count.sum(), marks.total.sum(), coarse) == (len(events), sum(e.duration_ns for e in events), False)
    assert [marks.labels[label].name for label in marks.label] == [f"{length} ns" for length in marks.longest]
    assert np.bincount(marks.lane).max() <= width + 1
    assert [event for leaf in history.leaves(0, 2 * EPOCH) for batch in leaf.batches() for event in batch] == events


def test_lanes_and_untimed_events():
    history = PackingHistory(1 << 30)
    history.add([Batch.of([Kernel("k", EPOCH, EPOCH + 200, 1, 0, 7), Kernel("untimed", 0, EPOCH)])])
    history.add(
        [Batch.of([ApiCall("c", EPOCH - 5, EPOCH, 1, tid=9)]), Batch.of([Range("r", EPOCH, EPOCH, 1, tid=9, depth=2)])]
    )
    assert history.extent == (EPOCH - 5, EPOCH + 200)
    assert set(history.draw(*history.extent, 100).marks.lanes) == {
        (1, STREAM, 0, 7),
        (1, CALLS, 9, 0),
        (1, RANGES, 9, 2),
    }


def steady(first, count):
    """A kernel each microsecond, of a length that does not pack well."""
    numbers = np.arange(first, first + count)
    starts = EPOCH + numbers * 1000
    lengths = np.random.default_rng(first).integers(1, 900, count)
    return Batch(
        Kernel, count, {"name": "k", "start_ns": starts, "end_ns": starts + lengths, "correlation_id": numbers}
    )


def test_under_its_cap_the_distant_past_is_coarse_but_all_there():
    history = PackingHistory(2_000_000)
    for first in range(0, 3_000_000, 100_000):
        history.add([steady(first, 100_000)])
        assert history.nbytes <= 2_000_000
    assert history.draw(*history.extent, 500).marks.count.sum() == 3_000_000
    assert history.draw(EPOCH, EPOCH + 10**6, 500).coarse
    recent = history.draw(history.extent[1] - 10**5, history.extent[1], 500)
    assert (recent.marks.count.max(), recent.coarse) == (1, False)


def named(first, count):
    names = [f"request {number}" for number in range(first, first + count)]
    return steady(first, count).replace(name=Texts(np.arange(count, dtype=np.int32), names))


def test_endless_names_take_no_more_memory_than_the_cap():
    history = PackingHistory(12_000_000)
    history.add([named(0, 1 << 14)])
    tracemalloc.start()
    try:
        for turn in range(1, 24):
            history.add([named(turn << 14, 1 << 14)])
        assert tracemalloc.get_traced_memory()[0] < 12_000_000
    finally:
        tracemalloc.stop()
    # Only some versions of Python would show that leak above.
    name = next(history.leaves(*history.extent)).labels[0].name
    assert sys.intern(name.encode().decode()) is not name


def test_the_size_of_a_batch_counts_what_short_names_really_take():
    batch = named(0, 10_000)
    assert batch.nbytes > sum(map(sys.getsizeof, batch.texts("name").values))


@pytest.mark.parametrize(("cap", "leaves"), [(1 << 30, 8), (8_000_000, 32)])
def test_a_backlog_makes_larger_leaves_where_the_cap_has_room_for_them(cap, leaves):
    history, backlog = PackingHistory(cap), steady(0, 1 << 19)
    history.add([backlog])
    batches = [batch for leaf in history.leaves(*history.extent) for batch in leaf.batches()]
    assert len(batches) == leaves
    assert Batch.concat(batches).to_arrow() == backlog.to_arrow()
    assert history.draw(*history.extent, 500).marks.count.sum() == len(backlog)


@pytest.mark.parametrize("recorded", [True, False])
async def test_older_spans_are_read_from_the_recording(tmp_path, recorded):
    writer = create_recording(str(path := tmp_path / "a.arrows"))
    for first in range(0, 1_000_000, 50_000):
        writer.write([steady(first, 50_000).replace(name=f"from {first}")])
    writer.close()
    async with streamprof.open(path) as profiler:
        if not recorded:
            profiler._archive = list
        url = await profiler.serve(history_bytes=4_000_000)
        async with connect(view_url(url)) as page:
            while not (await ask(page, "status"))["ended"]:
                pass
            timeline = await ask(page, "timeline", width=500, span=99_000, end=160_099_000)
            figures = await ask(page, "figures", span=[160_000_000, 160_100_000])
            at = {"lane": [-1, 0, -1, -1], "span": [160_005_000] * 2}
            details = (place := await ask(page, "pick", **at)) and await ask(page, "details", **at, end=place["end"])
    assert timeline["coarse"] != recorded
    if recorded:
        assert (timeline["lanes"][0]["count"], timeline["labels"][0][1]) == ([1] * 100, "from 150000")
        assert (figures["counts"]["kernel"], details["fields"]["correlation_id"]) == (100, "160005")
    else:
        assert "no longer in memory" in figures


@given(same_kind_events)
def test_a_packed_leaf_gives_every_field_back(events):
    timed = [replace(event, start_ns=5 + number, end_ns=2**62) for number, event in enumerate(events)]
    assert [event for batch in unpack(pack([Batch.of(timed)]), [type(timed[0])]) for event in batch] == timed


async def test_the_runs_extent_is_the_reports_whatever_threads_do_before_and_after(tmp_path):
    epoch = 1_700_000_000_000_000_000
    events = [
        streamprof.HostSample("main", epoch, epoch + 900, 1, tid=1, samples=1, reason="python"),
        streamprof.Kernel("k", epoch + 200, epoch + 300, 1, gpu="x"),
    ]
    path = write_recording(tmp_path / "a.arrows", events)
    async with streamprof.open(path) as profiler, connect(view_url(await profiler.serve())) as page:
        while not (status := await ask(page, "status"))["ended"]:
            pass
        figures, overview = await ask(page, "figures"), await ask(page, "overview", width=10)
    assert status["extent"] == [figures["start_ns"], figures["end_ns"]] == [overview["start"], overview["end"]]
