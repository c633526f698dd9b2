"""The one store of recent events: its cursors, its budget, and the three readers that share it."""

import json
import threading

import anyio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import any_event
from support import ask, read_all, stream_url, until, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import Batch, Filter, Kernel, Loss, Memcpy, Profiler, ServeError, SubscriberError
from streamprof.analysis.analysis import Analysis
from streamprof.api.entry_points import _session
from streamprof.hub import chunks
from streamprof.hub import store as store_module
from streamprof.hub.store import Claim, Store
from streamprof.model import clock
from streamprof.model.events import Event, Series, Trait
from streamprof.model.source import Source
from streamprof.net.stream import service
from streamprof.net.wire import from_arrow_message
from streamprof.subscribers import keeper
from streamprof.timeline import marks
from streamprof.timeline.history import History
from streamprof.timeline.marks import RANGES
from streamprof.timeline.tracks import Track, Tracks

EPOCH = 10**18
MB = 1_000_000


def kernels(first, count, origin=EPOCH):
    """A kernel each microsecond, numbered by its correlation id. Each packs to over eight bytes."""
    numbers, random = np.arange(first, first + count), np.random.default_rng(first)
    starts = origin + numbers * 1000
    columns = {"start_ns": starts, "end_ns": starts + random.integers(1, 900, count), "correlation_id": numbers}
    return Batch(Kernel, count, columns | {"name": "k", "external_id": random.integers(0, 1 << 62, count)})


def store_with(budget):
    store = Store()
    store.claims.append(Claim(budget))
    return store


async def read_up_to_date(store, cursor):
    """Returns the events that the cursor gets, and how many it missed."""
    events, missed = [], 0
    while cursor.position < store.length:
        entries = await cursor.read()
        missed += max(entries[0].position - cursor.position, 0)
        for position, batch in entries:
            for event in batch:
                if (position := position + (event.count if isinstance(event, Loss) else 1)) > cursor.position:
                    events.append(event)
                    cursor.position = position
    return events, missed


losses = st.builds(Loss, count=st.integers(1, 9))
runs = st.tuples(any_event.filter(lambda event: not isinstance(event, Loss)) | losses, st.integers(1, 6))


@given(st.lists(st.lists(runs, max_size=4), max_size=5), st.integers(0, 60))
def test_a_cursor_gets_every_event_after_its_position_in_order(additions, after):
    async def stored():
        store = store_with(1 << 30)
        for some in additions:
            await store.add([Batch.of([event] * count) for event, count in some])
        with store.cursor(after) as cursor:
            return await read_up_to_date(store, cursor)

    events = [event for some in additions for event, count in some for _ in range(count)]
    positions = np.cumsum([event.count if isinstance(event, Loss) else 1 for event in events])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_EVENTS", 10)
        assert anyio.run(stored) == ([event for event, at in zip(events, positions, strict=True) if at > after], 0)


async def test_a_cursor_that_keeps_up_unpacks_nothing(monkeypatch):
    monkeypatch.setattr(chunks, "unpack", None)
    store = store_with(1 * MB)
    with store.cursor() as cursor:
        for first in range(0, 200_000, 10_000):
            await store.add([batch := kernels(first, 10_000)])
            assert await cursor.read() == [(first, batch)]
            cursor.position = store.length
        store.end()
        assert await cursor.read() == []


@pytest.mark.parametrize("unpacked_bytes", [0, 30_000, 300_000])
async def test_what_a_stalled_cursor_gets_and_misses_adds_up(monkeypatch, unpacked_bytes):
    monkeypatch.setattr(chunks, "CHUNK_EVENTS", 500)
    monkeypatch.setattr(store_module, "_MAX_UNPACKED_BYTES", unpacked_bytes)
    store = store_with(30_000)
    with store.cursor() as cursor:
        for first in range(0, 20_000, 200):
            await store.add([kernels(first, 200)])
            assert store.nbytes <= 30_000
        events, missed = await read_up_to_date(store, cursor)
    assert 0 < missed < 19_000
    assert [event.correlation_id for event in events] == list(range(missed, 20_000))
    evicted = sum(loss.count for loss in store.evicted(0, 2 * EPOCH))
    assert evicted + sum(chunk.events for chunk in store.chunks()) == 20_000


async def test_what_a_reader_needs_may_exceed_a_small_budget_but_not_the_default(monkeypatch):
    monkeypatch.setattr(store_module, "DEFAULT_HISTORY_BYTES", 2 * MB)
    store = store_with(MB // 2)
    store.claims.append(Claim(needs=lambda _: True))
    await store.add([kernels(0, 400_000)])
    assert 1.5 * MB < store.nbytes <= 2 * MB
    store.claims.pop()
    store.trim()
    assert store.nbytes <= MB // 2


class Scripted(Source):
    """A live source whose events the test publishes to the hub itself."""

    mode, title = "live", "scripted"

    async def start(self):
        self._stopped = anyio.Event()

    async def run(self, sink):
        await self._stopped.wait()

    async def flush(self): ...

    async def stop(self, *, hurry):
        self._stopped.set()

    def close(self): ...


def scripted():
    return _session(Profiler(Scripted()))


async def publish(profiler, *batches):
    for batch in batches:
        await profiler._hub.publish(batch)
    await profiler._keeper.catch_up()


async def count_stream(url, until_seq):
    """Reads a stream from its start. Returns the kernels' ids, and how many events were missed."""
    ids, missed, seq = [], 0, 0
    async with connect(stream_url(url, "format=arrow&after=0")) as client:
        while seq < until_seq:
            if isinstance(message := await client.recv(), str):
                missed += json.loads(message).get("count", 0)
            else:
                (batch,), metadata = from_arrow_message(message)
                ids, seq = ids + batch["correlation_id"].tolist(), int(metadata["seq"])
    return ids, missed


async def saved_and_lost(trigger):
    (snapshot,) = trigger.snapshots
    async with streamprof.open(snapshot.path) as saved:
        return sum([len(batch) async for batch in saved.batches(Kernel)]), saved.lost


async def test_the_timeline_the_stream_and_snapshots_share_one_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "DEFAULT_HISTORY_BYTES", 4 * MB)
    produced, origin = 600_000, clock.now_ns() - 10**9
    async with scripted() as profiler:
        trigger = profiler.trigger(Filter(Memcpy), to=tmp_path)
        url = await profiler.serve(history_bytes=4 * MB)
        store, feed = profiler._keeper.store, profiler._feed
        for first in range(0, produced, 50_000):
            await publish(profiler, kernels(first, 50_000, origin))
            await until(lambda first=first: feed.events == first + 50_000)
            assert feed.history.index_bytes < store.nbytes <= 4 * MB
        ids, missed = await count_stream(url, produced)
        leaves = list(feed.history.leaves(*feed.history.extent))
        assert {leaf._chunk for leaf in leaves} <= set(store.chunks())
        assert feed.history.draw(*feed.history.extent, 100).marks.count.sum() == produced
        await publish(profiler, Batch.of([Memcpy("rare", origin + 10**9, origin + 10**9)]))
    assert 0 < missed < produced
    assert ids == list(range(missed, produced))
    assert await saved_and_lost(trigger) == (produced - missed, missed)


async def test_a_small_history_cuts_short_neither_a_snapshot_nor_resuming(tmp_path):
    produced, origin = 600_000, clock.now_ns() - 10**9
    async with scripted() as profiler:
        url = await profiler.serve(history_bytes=4 * MB)
        await publish(profiler, kernels(0, produced, origin))
        assert await count_stream(url, produced) == (list(range(produced)), 0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(service, "RESUMABLE_EVENTS", 0)
            trigger = profiler.trigger(Filter(Memcpy), to=tmp_path)
            await publish(profiler, Batch.of([Memcpy("rare", origin + 10**9, origin + 10**9)]))
        assert profiler._feed.history.nbytes <= 4 * MB
    assert await saved_and_lost(trigger) == (produced, 0)


async def test_without_a_server_only_the_last_two_minutes_are_kept(tmp_path):
    async with scripted() as profiler:
        profiler.trigger("error", to=tmp_path)
        store, now = profiler._keeper.store, clock.now_ns()
        await publish(profiler, kernels(0, 16_384, now - 200 * 10**9))
        while not store.evicted(0, now):
            await publish(profiler, kernels(0, 16_384, now - 100 * 10**9))
            await anyio.sleep(0.1)
        assert [loss.count for loss in store.evicted(0, now)] == [16_384]


async def test_servers_share_one_store_and_the_largest_budget():
    async with scripted() as profiler:
        first = await profiler.serve(history_bytes=8 * MB)
        await publish(profiler, kernels(0, 100))
        second = await profiler.serve(history_bytes=4 * MB)
        with pytest.raises(ServeError, match="empty"):
            await profiler.serve(token="", history_bytes=16 * MB)
        await publish(profiler, kernels(100, 100))
        assert profiler._keeper.store.budget == 8 * MB
        assert await count_stream(first, 200) == await count_stream(second, 200) == (list(range(200)), 0)


async def test_a_server_that_cannot_start_leaves_no_store_behind():
    async with scripted() as profiler:
        with pytest.raises(ServeError, match="empty"):
            await profiler.serve(token="")
        assert sum(not mailbox.closed for mailbox in profiler._hub.mailboxes) == 1  # The analysis's.
        url = await profiler.serve()
        await publish(profiler, kernels(0, 10))
        assert await count_stream(url, 10) == (list(range(10)), 0)


async def test_a_late_dashboard_and_a_late_client_begin_with_later_events(tmp_path):
    async with scripted() as profiler:
        profiler.trigger("error", to=tmp_path)
        await publish(profiler, kernels(0, 100, clock.now_ns()))
        url = await profiler.serve()
        await profiler._hub.publish(kernels(100, 30, clock.now_ns()))
        async with connect(stream_url(url)) as client, connect(view_url(url)) as page:
            assert json.loads(await client.recv())["seq"] == 130
            await until(lambda: profiler._feed.events)
            assert (await ask(page, "status"))["events"] == 30
        assert sum(leaf.events for leaf in profiler._feed.history.leaves(0, 1 << 62)) == 30


async def test_a_dashboard_that_fails_does_not_stop_a_trigger(tmp_path, monkeypatch):
    monkeypatch.setattr(History, "add", None)
    async with scripted() as profiler:
        await profiler.serve()
        trigger, now = profiler.trigger(Filter(Memcpy), to=tmp_path), clock.now_ns()
        await publish(profiler, kernels(0, 10, now))
        await until(lambda: profiler.failures)
        await publish(profiler, kernels(10, 10, now), Batch.of([Memcpy("rare", now, now)]))
    assert [str(failure)[:13] for failure in profiler.failures] == ["the dashboard"]
    assert await saved_and_lost(trigger) == (20, 0)


async def test_a_store_that_fails_is_reported_once_and_saves_no_partial_snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks.Packer, "add", None)
    async with scripted() as profiler:
        trigger = profiler.trigger(Filter(Kernel), to=tmp_path)
        await publish(profiler, kernels(0, 10, clock.now_ns()))
    (failure,) = profiler.failures
    assert isinstance(failure, SubscriberError)
    assert str(failure).startswith("the store of recent events")
    assert (trigger.failure, trigger.snapshots) == (failure, [])


async def test_a_late_trigger_on_a_served_file_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_EVENTS", 100)
    monkeypatch.setattr(streamprof.api.profiler, "MIN_HISTORY_BYTES", 0)
    path = write_recording(tmp_path / "a.arrows", *(list(kernels(first, 100)) for first in range(0, 3000, 100)))
    async with streamprof.open(path) as profiler:
        await profiler.serve(history_bytes=10_000)
        await until(lambda: profiler._feed.ended)
        assert not profiler._feed.history.holds(EPOCH, EPOCH)
        trigger = profiler.trigger(lambda event: event.correlation_id == 5, to=tmp_path / "saved")
    assert await read_all(trigger.snapshots[0].path, Kernel) == await read_all(path, Kernel)


class Phase(Event, frozen=True, tag="phase"):
    kind = "phase"
    traits = Trait.THREAD_LANE
    lane = "ranges"

    tid: int = -1
    depth: int = 0


class Wait(Event, frozen=True, tag="wait"):
    kind = "wait"
    traits = Trait.THREAD_LANE
    lane = "waits"

    tid: int = -1


class Queue(Event, frozen=True, tag="queue"):
    kind = "queue"
    traits = Trait.COUNTER
    series = Series("waiting", "queue", "requests")

    gpu: str = ""
    waiting: int = 0


def test_new_kinds_are_stored_and_drawn_by_their_traits(monkeypatch):
    # A kind in model/events.py gets its lane's number at import.
    monkeypatch.setitem(marks._THREAD_LANES, "waits", 9)
    events = [Phase("p", 1, 9, 5, tid=7, depth=2), Wait("w", 2, 3, 5, tid=7), Queue("", 4, 4, 5, waiting=3)]
    packer, history, tracks = chunks.Packer(), History(MB), Tracks()
    for event in events:
        packer.add([Batch.of([event])], MB)
        tracks.add(Batch.of([event]))
    history.add(packer.flush())
    assert [event for leaf in history.leaves(0, 9) for batch in leaf.batches() for event in batch] == events
    assert list(history.draw(0, 9, 10).marks.lanes) == [(5, RANGES, 7, 2), (5, 9, 7, 0)]
    assert tracks.draw(0, 9, 10)[Track(5, -1, "", "queue", "requests")][1].tolist() == [3]


async def test_the_store_gives_way_to_an_analysis_that_is_behind_and_then_has_every_event(monkeypatch):
    monkeypatch.setattr(keeper, "_GIVE_WAY_AT", 150)
    monkeypatch.setattr(keeper, "_MAX_GIVING_WAY", 60)
    may_analyse, add = threading.Event(), Analysis.add_together
    monkeypatch.setattr(Analysis, "add_together", lambda *arguments: may_analyse.wait(60) and add(*arguments))
    async with scripted() as profiler:
        url = await profiler.serve()
        await publish(profiler, kernels(0, 100))
        await anyio.sleep(0.2)
        await profiler._hub.publish(kernels(100, 100))
        await anyio.sleep(0.2)
        held_back = profiler._keeper.store.length
        may_analyse.set()
        await profiler.analyze().report()
        await publish(profiler, kernels(200, 10))
        assert (held_back, await count_stream(url, 210)) == (100, (list(range(210)), 0))
