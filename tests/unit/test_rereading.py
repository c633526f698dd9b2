"""Every consumer of a file gets all of it, whenever it is made and in whatever order it is read."""

import asyncio
import itertools
import os

import anyio
import pytest
from servers import nats_server
from support import DECODE, read_all, until, view_url, write_recording
from support import ask as ask_page
from websockets.asyncio.client import connect

import streamprof
from streamprof import Kernel, Loss, Memcpy, Process, RecordingError, SubscriptionOverflow
from streamprof.formats.files import Files
from streamprof.hub import file_hub, reading
from streamprof.net.stream import service

EPOCH = 10**18
KERNELS, COPIES, LOST = 1200, 300, 14
SMALL = {"buffer": 50}


def groups(first=0, last=30):
    if first == 0:
        yield [Process("job", EPOCH, EPOCH, pid=7, state="running")]
    for number in range(first, last):
        times = [EPOCH + (number * 40 + row) * 10**6 for row in range(40)]
        events = [Kernel("k", at, at + 500, pid=7, gpu="x") for at in times]
        events += [Memcpy("copy", at + 600, at + 700, pid=7, gpu="x") for at in times[:10]]
        yield events + ([Loss("queue", times[0], times[1], count=7)] if number in (0, 20) else [])


@pytest.fixture
def path(tmp_path):
    return write_recording(tmp_path / "run.arrows", *groups())


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """The file is then many times the size of all that is held in memory."""
    monkeypatch.setattr(file_hub, "_BULK_CAPACITY", 100)
    monkeypatch.setattr(reading, "KEPT_BYTES", 100_000)
    monkeypatch.setattr(reading, "USER_TIMEOUT", 0.01)


@pytest.fixture
def reads(monkeypatch):
    """Gains an item each time that files are read."""
    begun, iterate = [], Files.__iter__
    monkeypatch.setattr(Files, "__iter__", lambda files: (begun.append(1), iterate(files))[1])
    return begun


async def count(subscription):
    return sum([1 async for _ in subscription])


# Each of these makes a consumer, and returns an async function that gives the number of kernels that it got.


async def events(profiler, folder):
    subscription = profiler.events(Kernel, **SMALL)
    return lambda: count(subscription)


async def drained(profiler, folder):
    subscription = profiler.batches(Kernel, **SMALL)

    async def result():
        await profiler.flush()
        return sum(map(len, subscription.drain()))

    return result


async def handler(profiler, folder):
    seen = []
    profiler.on(Kernel, seen.append, **SMALL)

    async def result():
        await profiler.wait()
        return len(seen)

    return result


async def report(profiler, folder):
    analyzer = profiler.analyze()

    async def result():
        figures = await analyzer.report()
        assert figures.lost == LOST
        return figures.counts["kernel"]

    return result


async def windows(profiler, folder):
    stream = profiler.windows(0.5)

    async def result():
        return sum([window.counts["kernel"] async for window in stream])

    return result


async def export(profiler, folder):
    async def result():
        (written,) = await profiler.export(folder / "export.arrows")
        return len(await read_all(written, Kernel))

    return result


async def record(profiler, folder):
    await profiler.record(folder / "record.arrows")

    async def result():
        await profiler.flush()
        return len(await read_all(folder / "record.arrows", Kernel))

    return result


async def trigger(profiler, folder):
    seen = []
    profiler.trigger(seen.append, to=folder / "snapshots")

    async def result():
        await profiler.wait()
        return sum(isinstance(event, Kernel) for event in seen)

    return result


async def dashboard(profiler, folder):
    url = await profiler.serve()

    async def result():
        async with connect(view_url(url)) as page:
            while not (status := await ask_page(page, "status"))["ended"]:
                await anyio.sleep(0.01)
        assert (status["lost"], status["progress"]) == (LOST, 1)
        return status["events"] - COPIES

    return result


CONSUMERS = [events, drained, handler, report, windows, export, record, trigger, dashboard]


def assert_counted_once(profiler):
    assert (profiler.lost, profiler.origin_ns, profiler.progress, profiler.notices) == (LOST, EPOCH, 1, ())
    assert [process.pid for process in profiler.processes] == [7]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("manner", ["made early", "made late", "together"])
async def test_every_consumer_gets_the_whole_file(path, tmp_path, manner, order):
    async with streamprof.open(path) as profiler:
        if manner == "made late":
            counts = [await (await consumer(profiler, tmp_path))() for consumer in CONSUMERS[::order]]
        else:
            results = [await consumer(profiler, tmp_path) for consumer in CONSUMERS[::order]]
            if manner == "together":
                counts = await asyncio.gather(*(result() for result in results))
            else:
                counts = [await result() for result in results]
    assert counts == [KERNELS] * len(CONSUMERS)
    assert_counted_once(profiler)


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("peeked", [1, 900])
async def test_a_peek_takes_nothing_from_the_next_consumer(path, tmp_path, consumer, peeked):
    async with streamprof.open(path) as profiler:
        held = profiler.events(Kernel, **SMALL)
        async with profiler.events(Kernel, **SMALL) as peek:
            for _ in range(peeked):
                await anext(peek)
        assert await (await consumer(profiler, tmp_path))() == KERNELS
        assert await count(held) == KERNELS
    assert_counted_once(profiler)


async def test_the_usual_consumers_share_one_read(path, tmp_path, reads):
    async with streamprof.open(path) as profiler:
        await profiler.serve()
        await profiler.record(tmp_path / "record.arrows")
        await profiler.export(tmp_path / "export.json")
        assert (await profiler.analyze().report()).counts["kernel"] == KERNELS
        await profiler.wait()
    assert len(reads) == 1


async def test_subscriptions_read_in_step_cost_at_most_one_read_each(path, reads):
    async with streamprof.open(path) as profiler:
        kernels, copies = profiler.events(Kernel, buffer=5), profiler.events(Memcpy, buffer=5)
        seen = [(await anext(kernels), await anext(copies)) for _ in range(COPIES)]
        rest = [kernel async for kernel in kernels]
    assert len(reads) <= 2
    assert [kernel for kernel, _ in seen] + rest == await read_all(path, Kernel)
    assert [copy for _, copy in seen] == await read_all(path, Memcpy)


async def test_memory_holds_a_small_part_of_the_file(path):
    async with streamprof.open(path) as profiler:
        idle = profiler.events(**SMALL)
        await profiler.flush()
        assert 0 < idle._mailbox._size <= 50
        assert profiler._hub._readings == []
        assert idle.drain() == await read_all(path)
        assert idle.drain() == []


async def test_the_end_of_the_block_waits_for_handlers_and_recordings(path, tmp_path, monkeypatch):
    monkeypatch.setattr(streamprof.api.lifecycle, "_STOP_LIMIT", 0.01)
    seen = []

    async def slow(copy):
        await anyio.sleep(0.001)
        seen.append(copy)

    async with streamprof.open(path) as profiler:
        registered = profiler.on(Memcpy, slow, **SMALL)
        await profiler.record(tmp_path / "copy.arrows")
    assert (seen, registered.lost) == (await read_all(path, Memcpy), 0)
    assert await read_all(tmp_path / "copy.arrows", Kernel) == await read_all(path, Kernel)


async def test_a_handler_may_wait_for_the_file(path):
    totals = []
    async with streamprof.open(path) as profiler:

        async def look(_):
            await asyncio.wait_for(profiler.wait(), 60)
            totals.append(len(totals) or (await profiler.analyze().report()).counts["kernel"])

        profiler.on(Memcpy, look, **SMALL)
    assert (totals[0], len(totals)) == (KERNELS, COPIES)


async def test_a_stuck_handler_holds_up_neither_a_report_nor_a_cancellation(path):
    with anyio.CancelScope() as scope:
        async with streamprof.open(path) as profiler:
            profiler.on(Kernel, lambda _: anyio.sleep_forever(), **SMALL)
            await profiler.flush()
            assert (await profiler.analyze().report()).counts["kernel"] == KERNELS
            scope.cancel()
    assert scope.cancelled_caught


async def test_a_recording_that_an_exception_cuts_short_says_so(path, tmp_path):
    async def fail():
        async with streamprof.open(path) as profiler:
            await profiler.record(tmp_path / "copy.arrows")
            raise KeyError

    with pytest.raises(KeyError):
        await fail()
    async with streamprof.open(tmp_path / "copy.arrows") as copy:
        await copy.wait()
    assert "cut off" in copy.notices[0]


async def test_results_are_whole_after_the_block(path, tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    async with streamprof.open(path) as profiler:
        results = [await consumer(profiler, tmp_path) for consumer in (events, windows, report)]
        untouched = profiler.events(Kernel, **SMALL)
    assert len(untouched.drain()) == KERNELS
    assert [await result() for result in results] == [KERNELS] * 3
    await until(lambda: len(os.listdir("/proc/self/fd")) <= before)
    assert_counted_once(profiler)


async def test_serving_does_not_make_the_block_wait_for_the_file(path, monkeypatch):
    def endless(files):
        yield next(iterate(files))
        yield from itertools.repeat(None)

    iterate = Files.__iter__
    monkeypatch.setattr(Files, "__iter__", endless)
    async with streamprof.open(path) as profiler:
        await profiler.serve()
    assert (profiler.progress < 1, profiler.notices) == (True, ())
    assert "read so far" in (await profiler.analyze().report(flush=False)).notes[-1]


async def test_a_trace_is_read_again_and_its_notice_is_given_once(tmp_path, caplog):
    async with streamprof.open(DECODE) as profiler:
        whole = await profiler.analyze().report()
        (trace,) = await profiler.export(tmp_path / "decode.json", Kernel)
    cut = tmp_path / "cut.arrows"
    cut.write_bytes(write_recording(tmp_path / "whole.arrows", *groups()).read_bytes()[:-8])
    async with streamprof.open(trace, cut) as profiler:
        counts = [sum([len(batch) async for batch in profiler.batches(Kernel)]) for _ in range(2)]
    assert counts == [whole.counts["kernel"] + KERNELS] * 2
    assert len(profiler.notices) == len(caplog.records) == 1


async def test_the_same_files_are_read_after_their_folder_and_the_directory_change(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    async with streamprof.open(".") as profiler:
        await profiler.export("export.arrows")
        monkeypatch.chdir("/")
        assert await count(profiler.events(Kernel)) == KERNELS


async def test_a_file_that_has_grown_is_read_as_it_first_was(path, tmp_path):
    async with streamprof.open(path) as profiler:
        await profiler.wait()
        os.replace(write_recording(tmp_path / "longer.arrows", *groups(0, 40)), path)
        assert await count(profiler.events(Kernel)) == len(profiler.events(Kernel).drain()) == KERNELS


@pytest.mark.parametrize("consumer", [events, drained, report, windows, export, handler, trigger])
@pytest.mark.parametrize("span", [(0, 20), (5, 35)])
async def test_a_file_that_has_changed_is_an_error(path, tmp_path, consumer, span):
    async with streamprof.open(path) as profiler:
        await profiler.wait()
        os.replace(write_recording(tmp_path / "other.arrows", *groups(*span)), path)
        with pytest.raises(streamprof.StreamprofError, match="has changed since it was first read"):
            await (await consumer(profiler, tmp_path))()


@pytest.fixture
def damaged(monkeypatch):
    iterate = Files.__iter__

    def until_the_damage(files):
        yield from itertools.islice(iterate(files), 40)
        raise RecordingError("it is damaged")

    monkeypatch.setattr(Files, "__iter__", until_the_damage)


@pytest.mark.usefixtures("damaged")
async def test_damage_reaches_every_consumer(path, tmp_path):
    async with streamprof.open(path) as profiler:
        for consumer in (events, drained, report, windows, export, handler):
            with pytest.raises(RecordingError, match="damaged"):
                await (await consumer(profiler, tmp_path))()
    with pytest.raises(RecordingError, match="damaged"):
        async with streamprof.open(path) as profiler:
            profiler.on(Kernel, lambda _: None)


async def test_a_server_gives_every_consumer_the_whole_of_its_file(path, tmp_path):
    async with streamprof.open(path) as server, streamprof.open(await server.serve()) as profiler:
        for consumer in (report, export, events, handler, windows, record):
            assert await (await consumer(profiler, tmp_path))() == KERNELS
        small, large = profiler.events(Kernel, **SMALL), profiler.events(Kernel)
        await profiler.flush()
        assert len(large.drain()) == KERNELS
        with pytest.raises(SubscriptionOverflow, match="async for"):
            small.drain()
        assert await count(small) == KERNELS
    assert profiler.lost == LOST


async def test_a_server_that_goes_away_in_the_middle_of_its_file_is_an_error(path, monkeypatch):
    async def hang_up(connection, message, *, text):
        await (send(connection, message, text=text) if text else connection.close())

    send = service.send
    monkeypatch.setattr(service, "send", hang_up)
    monkeypatch.setattr("streamprof.net.stream.source.GIVE_UP_SECONDS", 0)
    async with streamprof.open(path) as server, streamprof.open(await server.serve()) as profiler:
        with pytest.raises(streamprof.ConnectError, match="before the end of its file"):
            await profiler.analyze().report()


async def test_a_server_passes_on_the_whole_of_another_servers_file(path):
    async with streamprof.open(path) as first, streamprof.open(await first.serve()) as second:
        url = await second.serve()
        await second.analyze().report()
        async with streamprof.open(url) as third:
            assert await count(third.events(Kernel)) == KERNELS


async def test_a_late_publisher_sends_the_whole_file(path):
    with nats_server() as broker:
        async with streamprof.open(path) as profiler:
            await profiler.wait()
            publisher = profiler.publish(broker.url, "job")
    assert (publisher.published, profiler.notices) == (KERNELS + COPIES + LOST, ())


async def test_a_broker_that_is_away_does_not_hold_the_file_for_ever(path, monkeypatch):
    monkeypatch.setattr(reading, "NETWORK_TIMEOUT", 0.05)
    with nats_server() as broker:
        broker.kill()
        async with streamprof.open(path) as profiler:
            profiler.publish(broker.url, "job")
            assert (await profiler.analyze().report()).counts["kernel"] == KERNELS
    assert "lack the last events" in profiler.notices[-1]
