"""What the server tells the page about selections, searches and links."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from support import TRAIN, ask, shared, view_url, write_recording
from websockets.asyncio.client import connect

import streamprof
from streamprof import ApiCall, Gpu, Kernel, Loss, Memcpy, Process, Range
from streamprof.hub import chunks
from streamprof.net.dashboard.views import navigation

EPOCH = 1_700_000_000_000_000_000
MS = 1_000_000


@asynccontextmanager
async def viewing(*paths):
    async with streamprof.open(*paths) as profiler, connect(view_url(await profiler.serve()), max_size=None) as page:
        while not (await ask(page, "status"))["ended"]:
            pass
        yield page


@pytest.fixture
def view(tmp_path):
    """Views groups of events. The first event must start at `EPOCH`, which times are then counted from."""
    return lambda *groups: viewing(write_recording(tmp_path / "a.arrows", *groups))


def kernel(start, end, name="k", **fields):
    return Kernel(name, EPOCH + start, EPOCH + end, **{"gpu": "x", "pid": 1, "device": 0, "stream": 7} | fields)


def place_of(answer):
    return {key: answer[key] for key in ("lane", "start", "end", "twin")}


async def test_real_collectives_that_a_selection_cuts_are_compared_whole():
    async with viewing(*(shared(f"traces/nccl_rank{rank}.json.gz") for rank in (0, 1))) as page:
        baseline, span = [74327102, 247757009], [656556040, 829985936]
        changes = await ask(page, "compare", baseline=baseline, span=span)
        figures = await ask(page, "selected", span=baseline)
    assert [f"{row['change']:+.1%}" for row in changes["rows"] if "SendRecv" in row["name"]] == ["+52.2%"]
    assert all(0 < row["mean_ns"] <= row["max_ns"] for row in figures["kernels"]["rows"])
    assert [row["count"] for row in figures["ranges"]["rows"] if row["name"] == "ProfilerStep"] == [2]


async def test_a_selection_of_all_the_gpus_work_gives_the_whole_runs_busy_and_idle_time():
    async with viewing(TRAIN) as page:
        first, last = (await ask(page, "status"))["extent"]
        whole = await ask(page, "figures")
        assert await ask(page, "selected", span=[first, last]) == whole
        (device,) = (await ask(page, "selected", span=[first + 1, last]))["devices"]
    for key in ("span_ns", "busy_ns", "idle_ns", "idle_causes"):
        assert device[key] == whole["devices"][0][key]


async def test_a_gpu_with_no_work_in_a_selection_is_idle_there_for_the_cause_that_the_whole_run_gives(view):
    processes = [Process(pid=pid, rank=pid, gpus=(Gpu(0, gpu, "GPU"),)) for pid, gpu in [(1, "x"), (2, "y")]]
    work = [kernel(0, MS), kernel(900 * MS, 901 * MS, launch_ns=EPOCH + 899 * MS, tid=1)]
    work.append(kernel(0, 901 * MS, gpu="y", pid=2))
    async with view([*work, *processes, Range("load", EPOCH + MS, EPOCH + 899 * MS, 1, tid=1)]) as page:
        idle, busy = (await ask(page, "selected", span=[400 * MS, 500 * MS]))["devices"]
    assert (idle["ranks"], idle["busy_ns"], busy["busy_ns"]) == ([1], 0, 100 * MS)
    assert idle["idle_causes"] == [{"cause": "range", "name": "load", "total_ns": 100 * MS}]


async def test_a_selection_tells_only_of_its_own_losses(view):
    async with view([kernel(0, 1000), Loss("queue", EPOCH + 10, EPOCH + 20, count=5)]) as page:
        assert [(await ask(page, "selected", span=span))["lost"] for span in ([5, 15], [500, 600])] == [5, 0]


async def test_a_range_that_ends_long_after_a_selection_joins_it(cuda):
    async with streamprof.profile() as profiler, connect(view_url(await profiler.serve())) as page:
        with streamprof.range("epoch"):
            cuda.launch(ns=1000)
            while not (await ask(page, "figures"))["counts"]["kernel"]:
                pass
            while not (span := (await ask(page, "status"))["extent"]):
                pass
            assert (await ask(page, "selected", span=span))["ranges"]["rows"] == []
        while not (rows := (await ask(page, "selected", span=span))["ranges"]["rows"]):
            pass
    assert [(row["name"], row["share"]) for row in rows] == [("epoch", 1)]


async def test_every_shown_name_is_found_and_a_filter_leaves_the_tables_alone():
    async with viewing(TRAIN) as page:
        whole = await ask(page, "figures")
        assert len(whole["kernels"]["rows"]) == 36
        for row in whole["kernels"]["rows"]:
            text = f" {row['short']} "
            filtered = await ask(page, "figures", table="kernels", listing={"containing": text})
            assert row["name"] in [other["name"] for other in filtered["listed"]["rows"]]
            assert filtered | {"listed": None} == whole
            assert (await ask(page, "search", text=text, after=0))["matches"] >= row["count"]
            labels = (await ask(page, "timeline", width=500, span=1, end=row["max_at_ns"] + 2, search=text))["labels"]
            assert {matches for _, name, _, matches, _ in labels if name == row["name"][:400]} == {True}


@pytest.mark.parametrize("backwards", [False, True])
async def test_stepping_visits_every_match_once_across_leaves(view, monkeypatch, backwards):
    monkeypatch.setattr(chunks, "CHUNK_EVENTS", 3)
    times = [(0, 5, 7), (0, 5, 7), (0, 5, 8), (0, 9, 7), (20, 25, 8), (0, 5, 7), (10, 10, 7), (10, 10, 7)]
    kernels = [kernel(*span, "match", stream=stream, correlation_id=at) for at, (*span, stream) in enumerate(times)]
    async with view([kernel(0, 5, "other"), *kernels]) as page:
        after, numbers, ids = 99 if backwards else -1, [], set()
        for _ in range(len(kernels) + 1):
            found = await ask(page, "search", text="match", after=after, backwards=backwards)
            after = place_of(found)
            same = {key: after[key] for key in ("lane", "end", "twin")}
            ids.add((await ask(page, "details", span=[after["start"]] * 2, **same))["fields"]["correlation_id"])
            numbers.append(found["number"])
        assert numbers == ([8, 7, 6, 5, 4, 3, 2, 1, 8] if backwards else [1, 2, 3, 4, 5, 6, 7, 8, 1])
        assert ids == set("01234567")

        after, starts = await ask(page, "pick", lane=[1, 0, 0, 8], span=[20, 20] if backwards else [0, 0]), []
        while after:
            starts.append(after["start"])
            after = await ask(page, "neighbour", after=after, backwards=backwards)
        assert starts == ([20, 0] if backwards else [0, 20])


@pytest.mark.parametrize(
    ("question", "lane", "start"),
    [
        ({"subject": "work", "gpu": "y"}, [2, 0, 0, 7], 0),
        ({"subject": "work", "pid": 2}, [2, 0, 0, 7], 0),
        ({"subject": "communication"}, [1, 0, 0, 9], 300),
        ({"subject": "copies"}, [1, 0, 0, 3], 90),
        ({"subject": "pageable_copies"}, [1, 0, 0, 4], 500),
        ({"subject": "api", "name": "second"}, [1, 2, 6, 0], 100),
    ],
)
async def test_a_link_leads_to_the_nearest_event_of_its_subject(view, question, lane, start):
    events = [kernel(0, 10, gpu="y", pid=2), kernel(100, 110), kernel(300, 310, "ncclAllReduce", stream=9)]
    events += [
        Memcpy("", EPOCH + 90, EPOCH + 95, 1, 0, 3),
        Memcpy("", EPOCH + 500, EPOCH + 505, 1, 0, 4, src_memory="pageable"),
    ]
    events.append(Memcpy("too short to stand for them", EPOCH + 200, EPOCH + 201, 1, 0, 5, src_memory="pageable"))
    events += [ApiCall(name, EPOCH + 100, EPOCH + 110, 1, tid=tid) for name, tid in [("first", 5), ("second", 6)]]
    async with view(events) as page:
        place = await ask(page, "locate", span=[100, 110], **question)
    assert (place["lane"], place["start"]) == (lane, start)


async def test_a_lane_that_is_asked_for_comes_with_its_page_even_if_it_is_empty(view):
    async with view([*(kernel(0, 10, stream=stream) for stream in range(60)), kernel(500, 510, stream=99)]) as page:
        timeline = await ask(page, "timeline", width=100, span=20, end=20, lane=[1, 0, 0, 99])
    assert (timeline["first_lane"], timeline["lanes"][-1]["key"], timeline["lanes"][-1]["start"]) == (
        48,
        [1, 0, 0, 99],
        [],
    )


async def test_a_failed_answer_is_an_error_on_a_connection_that_stays_open(view, monkeypatch, caplog):
    monkeypatch.setattr(navigation, "search", lambda *_: 1 / 0)
    async with view([kernel(0, 10)]) as page:
        assert "ZeroDivisionError" in await ask(page, "search", text="k", after=0)
        assert (await ask(page, "status"))["events"] == 1
    assert "answering the dashboard failed" in caplog.text


async def test_a_selection_inside_a_bar_of_many_steps_gets_a_bar_for_each(view):
    work = [kernel(at * 1000, at * 1000 + 800, "abc"[at % 3]) for at in range(30_000)]
    async with view(work) as page:
        whole = await ask(page, "steps")
        assert sum(bar["steps"] for bar in whole["bars"]) == 10_000 > 4 * len(whole["bars"])
        part = await ask(page, "steps", span=[3 * MS, 3 * MS + 90_000])
        half = await ask(page, "steps", span=[3 * MS, 18 * MS])
    assert (part["renumbered"], {bar["steps"] for bar in part["bars"]}) == (True, {1})
    assert (half["renumbered"], round(half["steady_count"], -2)) == (False, 5000)
    assert half["mean"]["total_ns"] == part["bars"][5]["budget"]["total_ns"] == whole["mean"]["total_ns"] == 3000


async def test_figures_wait_while_the_analysis_is_behind_a_live_source(cuda):
    async with streamprof.profile() as profiler, connect(view_url(await profiler.serve())) as page:
        analyzer = profiler.analyze()
        analyzer.stop()
        await analyzer.done.wait()
        analyzer.is_behind = True
        asking = asyncio.create_task(ask(page, "figures"))
        assert (await asyncio.wait([asking], timeout=0.3))[0] == set()
        analyzer.is_behind = False
        assert (await asking)["counts"]["kernel"] == 0
