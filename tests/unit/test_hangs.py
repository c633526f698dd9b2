"""A hang names the ranks that are waiting, and the rank that they are waiting for."""

import json
import time
from contextlib import AsyncExitStack

import anyio
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from servers import nats_server
from simulated_ranks import EPOCH, MS, SECOND, Ranks, analysed, fed, inside, outside, pid_of, process, sample
from support import ask, cli, command, stream_url, until, view_url, write_recording
from test_metrics import fetch
from websockets.asyncio.client import connect

import streamprof
from streamprof import Collective, Kernel, Pending
from streamprof.net.nats import source

NOW = EPOCH + 3 * SECOND
WAITING = "Ranks 0 to 6 are in all-reduce number 1,042 of 25.0 MB, for "
ABSENT = "Rank 7 has not entered it, and is at train.py:16, sleeping."
ASLEEP = sample(7, EPOCH, NOW, "/job/train.py:16")


def job(size=8, **fields):
    return [process(rank, size, **fields) for rank in range(size)]


def hangs(*later, size=8, since=EPOCH):
    """All but the last rank are in the collective."""
    waiting = [inside(rank, size, since, NOW) for rank in range(size - 1)]
    return analysed(job(size), waiting, *([event] for event in later)).hangs


@pytest.mark.parametrize(
    ("events", "reason", "text"),
    [
        ([outside(7, 8, NOW), ASLEEP], "absent", ABSENT),
        ([ASLEEP], "absent", ABSENT),
        ([outside(7, 8, NOW, tid=5), sample(7, EPOCH, NOW, "", tid=5), ASLEEP], "absent", ABSENT),
        ([outside(7, 8, NOW), sample(7, 1, EPOCH, "old.py:1")], "absent", "Rank 7 has not entered it."),
        ([outside(7, 8, EPOCH), process(7, 8, state="vanished")], "dead", "Rank 7 has died."),
        ([inside(7, 8, EPOCH, EPOCH), process(7, 8, state="vanished")], "dead", "Rank 7 has died."),
        ([outside(7, 8, EPOCH), process(7, 8, state="ended")], "dead", "Rank 7 has exited."),
        ([outside(7, 8, NOW), ASLEEP, process(7, 8, NOW, state="vanished")], "absent", ABSENT),
        ([outside(7, 8, EPOCH - 3 * SECOND)], "silent", "Rank 7 has not been heard from for 6.00 s."),
        (
            [inside(7, 8, EPOCH, NOW, "broadcast", site="/job/a.py:5")],
            "mismatch",
            "Rank 7 entered broadcast number 1,042 of 25.0 MB instead, at a.py:5.",
        ),
        (
            [inside(7, 8, EPOCH, NOW, bytes=8, site="")],
            "mismatch",
            "Rank 7 entered all-reduce number 1,042 of 8 B instead.",
        ),
        (
            [inside(7, 8, EPOCH, NOW), Pending("spin", EPOCH - MS, NOW, pid_of(7), what="kernel", site="/job/a.py:9")],
            "busy",
            "Rank 7 has entered it, but its GPU is still running earlier work, at a.py:9.",
        ),
    ],
)
def test_what_is_said_of_the_missing_rank(events, reason, text):
    (hang,) = hangs(*events)
    assert (hang.reason, hang.waiting, hang.absent, hang.text) == (reason, [*range(7)], [7], f"{WAITING}3.00 s. {text}")


def test_a_short_wait_is_no_hang_nor_is_a_long_transfer_at_first():
    assert hangs(outside(7, 8, NOW), since=NOW - 900 * MS) == []
    assert hangs(inside(7, 8, EPOCH, NOW)) == []
    (hang,) = hangs(inside(7, 8, EPOCH, NOW), since=NOW - 6 * SECOND)
    assert (hang.reason, hang.waiting, hang.absent) == ("stuck", [*range(8)], [])


def test_a_paused_rank_is_not_called_absent():
    assert hangs(outside(7, 8, EPOCH), process(7, 8, paused_since_ns=EPOCH)) == []


def test_a_hang_is_over_when_its_collective_has_finished():
    finished = [Collective("all_reduce", EPOCH, NOW + MS, pid_of(rank), communicator="world") for rank in range(7)]
    assert hangs(outside(7, 8, NOW), *finished) == []


def test_the_verdict_opens_with_a_hang():
    work = [Kernel("gemm", EPOCH, EPOCH + MS, pid_of(0), gpu="a")]
    report = analysed(job(2), work, [inside(0, 2, EPOCH, NOW), outside(1, 2, NOW)])
    assert report.verdict[0] == "The job is stuck in a collective."


def test_a_host_that_runs_far_ahead_of_its_gpu_is_in_no_hang():
    moving = [inside(0, 2, EPOCH, NOW - 500 * MS, sequence=1000), inside(0, 2, EPOCH + MS, NOW), outside(1, 2, NOW)]
    assert analysed(job(2), moving).hangs == []


def test_hosts_clocks_need_not_agree():
    ahead = 3600 * SECOND
    late = [process(7, 8, host="other"), outside(7, 8, NOW + ahead), sample(7, EPOCH + ahead, NOW + ahead, "a.py:1")]
    assert [hang.culprits[0].site for hang in hangs(*late)] == ["a.py:1"]


def test_without_counts_an_idle_rank_is_still_absent():
    states = [inside(0, 2, EPOCH, NOW, sequence=-1, entered=-1), outside(1, 2, NOW, sequence=-1, entered=-1)]
    (hang,) = analysed(job(2), states).hangs
    assert hang.text == "Rank 0 is in all-reduce of 25.0 MB, for 3.00 s. Rank 1 has not entered it."


def test_a_receive_waits_for_its_peer_alone():
    states = [inside(0, 3, EPOCH, NOW, "recv", peer=2, sequence=4), outside(1, 3, NOW), outside(2, 3, NOW)]
    assert [(hang.name, hang.waiting, hang.absent) for hang in analysed(job(3), states).hangs] == [("recv", [0], [2])]


def test_among_1024_ranks_in_groups_the_cause_comes_first():
    """Rank 700 keeps its group of eight waiting, and so each of those keeps 127 others waiting."""
    states = []
    for rank in range(1024):
        tensor = {"communicator": f"tensor {rank // 8}", "rank": rank % 8}
        data = {"communicator": f"data {rank % 8}", "rank": rank // 8}
        for size, own, is_inside in ((8, tensor, rank // 8 == 700 // 8), (128, data, rank // 8 != 700 // 8)):
            state = inside(0, size, EPOCH, NOW) if is_inside and rank != 700 else outside(0, size, NOW)
            states.append(replace(state, pid=pid_of(rank), **own))
    found = analysed(job(1024), states, [sample(700, EPOCH, NOW, "/job/train.py:16")]).hangs
    assert [(hang.reason, hang.absent) for hang in found[:2]] == [("absent", [700])] * 2
    assert [hang.reason for hang in found[2:]] == ["blocked"] * 7
    assert "Rank 696 is itself waiting in all-reduce number 1,042 of 25.0 MB, at train.py:30." in found[2].text


@pytest.fixture
def recorded(tmp_path):
    """Rank 7 is four seconds late, and then the job goes on."""
    ranks = Ranks(8).train(1, late=[7], by=4 * SECOND).train(30)
    moments = range(EPOCH + 500 * MS, EPOCH + 4 * SECOND, 500 * MS)
    states = [inside(rank, 8, EPOCH, now) if rank < 7 else outside(7, 8, now) for now in moments for rank in range(8)]
    states += [outside(rank, 8, ranks.now[0], entered=1073) for rank in range(8)]
    return write_recording(tmp_path / "a.arrows", ranks.events + states)


async def test_in_a_file_the_windows_and_the_rule_have_a_hang_that_ended(recorded, tmp_path):
    async with streamprof.open(recorded) as profiler:
        triggers = [
            profiler.trigger(rule, to=tmp_path / rule[-2:], cooldown=0, after=0) for rule in ("hang", "hang>9s")
        ]
        windows = [window async for window in profiler.windows(1)]
        assert (await profiler.analyze().report()).hangs == []
        await profiler.wait()
    assert [[hang.text for hang in window.hangs] for window in windows[:5]] == [
        [],
        *([f"{WAITING}{seconds}.50 s. {ABSENT}"] for seconds in (1, 2, 3)),
        [],
    ]
    assert [[one.reason[: len(WAITING)] for one in trigger.snapshots] for trigger in triggers] == [[WAITING], []]


def test_the_report_of_a_job_that_was_killed_in_a_hang_says_so_inertly(tmp_path):
    states = [*(inside(rank, 8, EPOCH, NOW) for rank in range(7)), outside(7, 8, NOW)]
    asleep = sample(7, EPOCH, NOW, "\x1b[31m[bold]a.py:1")
    path = write_recording(tmp_path / "a.arrows", job(), states, [asleep], job(at=NOW, state="vanished"))
    text = " ".join(cli("report", path).stdout.split())
    assert f"Hang: {WAITING}3.00 s. Rank 7 has not entered it, and is at \\x1b[31m[bold]a.py:1" in text


async def next_hangs(client):
    while (frame := json.loads(await client.recv()))["type"] != "hangs":
        pass
    return frame["hangs"]


async def test_a_live_hang_reaches_the_stream_the_page_top_and_the_metrics_and_then_ends():
    async with fed() as (profiler, live), AsyncExitStack() as stack:
        url = await profiler.serve()
        client = await stack.enter_async_context(connect(stream_url(url, "kinds=kernel")))
        page = await stack.enter_async_context(connect(view_url(url)))
        top = await stack.enter_async_context(command("top", stream_url(url)))
        await live.send(job(at=time.time_ns()))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(live.hang, range(8), 8, 7, time.time_ns() - SECOND)
            while not (found := await next_hangs(client))[0]["culprits"][0]["site"]:
                pass
            status, text = await ask(page, "status"), await fetch(url.replace("/?", "/metrics?"))
            while ABSENT not in (line := (await top.stdout.readline()).decode()):
                assert line
            tasks.cancel_scope.cancel()
        await live.send([outside(rank, 8, time.time_ns(), entered=1043) for rank in range(8)])
        while await next_hangs(client):
            pass
        after = await fetch(url.replace("/?", "/metrics?"))
    for said in (found[0]["text"], status["hangs"][0]["text"], line.strip()):
        assert (WAITING in said, said.endswith(ABSENT)) == (True, True)
    samples = {one.name: one for family in text_string_to_metric_families(text) for one in family.samples}
    assert (samples["streamprof_hangs"].value, samples["streamprof_hang_waiting_ranks"].value) == (1, 7)
    assert samples["streamprof_hang_absent_rank"].labels == {
        "communicator": "world",
        "rank": "7",
        "state": "absent",
        "site": "/job/train.py:16",
    }
    assert ("streamprof_hangs 0.0" in after, "hang_absent_rank{" in after) == (True, False)


async def test_through_a_broker_summaries_alone_name_the_straggler_and_then_the_hang(monkeypatch):
    monkeypatch.setattr(source, "_DISCOVERY_SECONDS", 0)
    with nats_server() as broker:
        async with streamprof.open(f"{broker.url}/job?events=false") as viewer, AsyncExitStack() as stack:
            analyzer, states = viewer.analyze(), viewer.events(streamprof.Communicator)
            events = Ranks(8, at=time.time_ns() - SECOND).train(40, [7], 10 * MS, 10 * MS, MS).events
            nodes = {}
            for ranks in (range(4), range(4, 8)):
                profiler, nodes[ranks] = await stack.enter_async_context(fed())
                profiler.publish(broker.url, "job", ranks=[], host=f"node{ranks[0]}")
                await nodes[ranks].send([one for one in events if one.pid - pid_of(0) in ranks])
            async with anyio.create_task_group() as tasks:
                for ranks, node in nodes.items():
                    tasks.start_soon(node.hang, ranks, 8, 7, time.time_ns())
                await until(lambda: len(viewer.processes) == 8)
                while True:
                    report = await analyzer.report()
                    if [len(one.waiting) for one in report.hangs] == [7] and sum(r.count for r in report.ranks) == 320:
                        break
                    await anyio.sleep(0.1)
                tasks.cancel_scope.cancel()
    assert (report.hangs[0].text.endswith(ABSENT), report.hangs[0].culprits[0].host) == (True, "node4")
    assert [(one.title, one.sites) for one in report.findings if one.id == "straggler"] == [
        ("Rank 7 holds the others up", ["/job/train.py:16"])
    ]
    assert (report.counts["kernel"], {state.stack for state in states.drain()}) == (0, {()})
