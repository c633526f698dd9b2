"""Several runs under one job's name."""

import asyncio
import json
import re
import signal
from collections import Counter
from contextlib import asynccontextmanager

import msgspec
import nats
import pytest
from servers import nats_server
from support import cli, command, report_on, until

import streamprof
from streamprof import Batch, ConnectError, Kernel, Process, SettingsError
from streamprof.net.nats import source
from streamprof.net.nats.listing import list_runs
from streamprof.net.nats.protocol import Heartbeat, Identity
from streamprof.net.nats.runs import Roster
from streamprof.net.wire import to_arrow_message

SECOND = 10**9


@pytest.fixture(autouse=True)
def _quick_end(monkeypatch):
    monkeypatch.setattr(source, "_QUIET_SECONDS_AT_END", 0.3)
    monkeypatch.setattr(source, "_REPLACED_RUN_TIMEOUT_SECONDS", 2)


def node(name, start, end, *ranks, world=2, gpu="0", killed=False, cuda_at=0, **more):
    """The beats of a node on the host `name[0]`, each with the time at which it is sent."""
    for second in range(start, end + 1):
        used = second >= start + cuda_at
        identity = Identity(
            (second - start) * SECOND,
            traced=used,
            ranks=frozenset((rank, world) for rank in ranks if used),
            gpus=frozenset([gpu] if used and not ranks else []),
            **more,
        )
        yield second * SECOND, Heartbeat(0, name, 0, ended=second == end and not killed, identity=identity)


def away(beats, start, end):
    return [(at, beat) for at, beat in beats if not start * SECOND <= at < end * SECOND]


def slurm(job, **more):
    return {"launch": {"SLURM_JOB_ID": job, **more}}


CASES = {
    "one host, twice": ([node("a1", 0, 5), node("a2", 6, 9)], "a1 | a2"),
    "two hosts": ([node("a1", 0, 9), node("b1", 2, 9)], "a1 b1"),
    "run again elsewhere": ([node("a1", 0, 5), node("b1", 6, 9)], "a1 | b1"),
    "a node an hour late": ([node("a1", 0, 3700, 0), node("b1", 3600, 3700, 1)], "a1 b1"),
    "a rank just after the other ended": ([node("a1", 0, 1, 0), node("b1", 4, 5, 1)], "a1 b1"),
    "a rank long after the other ended": ([node("a1", 0, 1, 0), node("b1", 90, 95, 1)], "a1 | b1"),
    "a publisher for each rank": ([node("a1", 0, 9, 0), node("a2", 1, 9, 1)], "a1 a2"),
    "a publisher for each GPU": ([node("a1", 0, 9), node("a2", 1, 9, gpu="1")], "a1 a2"),
    "started twice on one GPU": ([node("a1", 0, 9), node("a2", 1, 9, cuda_at=2)], "a1 | a2"),
    "killed and restarted": ([node("a1", 0, 5, killed=True), node("a2", 6, 30, gpu="1")], "a1 | a2"),
    "killed and moved": ([node("a1", 0, 5, killed=True), node("b1", 6, 30)], "a1 | b1"),
    "a loop in which one host is ahead": (
        [node("a1", 0, 5), node("b1", 0, 8), node("a2", 6, 20), node("b2", 9, 20)],
        "a1 b1 | a2 b2",
    ),
    "two runs at once": (
        [node("a1", 0, 99, 0), node("b1", 0, 99, 1), node("c1", 9, 99, 1, cuda_at=40), node("d1", 10, 99, 0)],
        "a1 b1 | c1 d1",
    ),
    "two sizes at once": ([node("a1", 0, 9, 0), node("b1", 1, 9, 3, world=4)], "a1 | b1"),
    "a retry after one rank never came": (
        [node("a1", 0, 5, 0), node("b1", 10, 30, 1, cuda_at=3), node("a2", 11, 30, 0)],
        "a1 | b1 a2",
    ),
    "two Slurm jobs that start in turn": (
        [
            node("a1", 0, 9, 0, **slurm("7")),
            node("b1", 1, 9, 1, **slurm("8")),
            node("c1", 2, 9, 1, **slurm("7")),
            node("d1", 3, 9, 0, **slurm("8")),
        ],
        "a1 c1 | b1 d1",
    ),
    "twice in one allocation": ([node("a1", 0, 5, 0, **slurm("7")), node("a2", 6, 9, 0, **slurm("7"))], "a1 | a2"),
    "requeued": (
        [
            node("a1", 0, 5, 0, **slurm("7", SLURM_RESTART_COUNT="1")),
            node("b1", 6, 9, 1, **slurm("7", SLURM_RESTART_COUNT="2")),
        ],
        "a1 | b1",
    ),
    "a head node that never uses CUDA": ([node("a1", 0, 50, cuda_at=99), node("b1", 5, 49, 0, 1)], "a1 b1"),
    "a node that starts while the broker is away": (
        [away(node("a1", 0, 300), 10, 204), away(node("b1", 100, 300), 10, 200)],
        "a1 b1",
    ),
    "ids that the user chose": (
        [node("a1", 0, 5, 0, run="x"), node("b1", 1, 5, 1, run="y"), node("a2", 500, 505, 0, run="x")],
        "a1 a2 | b1",
    ),
}
CASES = {
    name: (sorted((beat for one in nodes for beat in one), key=lambda beat: beat[0]), runs)
    for name, (nodes, runs) in CASES.items()
}


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_nodes_fall_into_the_same_runs_live_and_afterwards(case, live):
    (beats, expected), roster = CASES[case], Roster()
    for at, beat in beats:
        roster.add_heartbeat("job", beat.sender[0], beat, SECOND + at)
        if live:
            roster.place(SECOND + at)
    roster.place(beats[-1][0] + 10 * SECOND)
    names = [[node.sender for node in sorted(run.nodes, key=lambda node: node.began_ns)] for run in roster.runs]
    assert " | ".join(map(" ".join, names)) == expected


async def kernels_at(address):
    """The kernels' counts by name, which must be whole."""
    async with streamprof.open(address) as viewer:
        names = Counter([kernel.name async for kernel in viewer.events(Kernel)])
    assert viewer.lost == 0
    return names


def publishing(broker, job="job"):
    return ["run", "--no-serve", "--publish", broker.url, "--job", job, "--publish-ranks", "all"]


@pytest.fixture
def live_node(launched):
    """A node that has launched a kernel, and goes on until its block ends."""

    @asynccontextmanager
    async def start(broker, kernel, host=None, **options):
        async with launched(**options) as (profiler, job):
            profiler.publish(broker.url, "job", ranks=None, host=host)
            await job.say(f"cuda.launch({kernel!r})")
            yield job

    return start


async def test_a_second_run_is_not_added_to_the_first(program, tmp_path):
    with nats_server("-js", "-sd", tmp_path) as broker:
        said = [
            cli(*publishing(broker), *program(f"Cuda().launch({name!r}, count=2000, ns=1)")).stderr
            for name in ("first", "second")
        ]
        addresses = [re.search(r"publishing to (\S+)", text)[1] for text in said]
        assert all("none lost" in text for text in said)
        for address in (broker.url, f"{broker.url}/job", f"{broker.url}/job?run=latest", addresses[1]):
            assert await kernels_at(address) == {"second": 2000}
        assert await kernels_at(addresses[0]) == {"first": 2000}
        assert any("only the latest run" in note for note in (await report_on(f"{broker.url}/job")).notes)
        with pytest.raises(ConnectError, match=f"no run nonesuch.*streamprof runs {broker.url}/job"):
            await kernels_at(f"{broker.url}/job?run=nonesuch")
        document = cli("runs", broker.url, "--json").stdout
        _, *rows = cli("runs", f"{broker.url}/job").stdout.splitlines()
    assert [(run["address"], run["state"]) for run in json.loads(document)["runs"]] == [
        (address, "ended") for address in addresses
    ]
    assert [row.split()[-1] for row in rows] == addresses


async def test_nodes_that_start_by_themselves_form_one_run_each_time(program, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")

    async def rank(number, name):
        job = program(f"Cuda().launch({name!r}, count=100, ns=1)")
        async with command(*publishing(broker), "env", f"RANK={number}", *job) as run:
            return re.search(r"publishing to (\S+)", (await run.communicate())[1].decode())[1]

    with nats_server("-js", "-sd", tmp_path) as broker:
        first = await asyncio.gather(rank(0, "first"), rank(1, "first"))
        await asyncio.gather(rank(1, "second"), rank(0, "second"))
        assert [run.ranks for run in await list_runs(f"{broker.url}/job")] == [2, 2]
        assert await kernels_at(f"{broker.url}/job") == {"second": 200}
        assert [await kernels_at(address) for address in first] == [{"first": 200}] * 2


@pytest.mark.parametrize("stored", [False, True])
async def test_a_follower_keeps_to_its_run_and_names_the_new_one(program, live_node, tmp_path, stored):
    with nats_server(*(["-js", "-sd", tmp_path] if stored else [])) as broker:
        async with streamprof.open(f"{broker.url}/job") as viewer:
            kernels = viewer.events(Kernel)
            async with command(*publishing(broker), *program("Cuda().launch('first'); input()")) as first:
                assert (await anext(kernels)).name == "first"
                first.send_signal(signal.SIGKILL)
            async with streamprof.open(f"{broker.url}/job?run=next") as waiting:
                following = waiting.events(Kernel)
                async with live_node(broker, "second"):
                    assert [kernel async for kernel in kernels] == []
                    latest = (await list_runs(broker.url))[-1]
                assert [kernel.name async for kernel in following] == ["second"]
    assert latest.state == "running"
    assert any(notice.endswith(f"Open {latest.address}") for notice in viewer.notices)
    assert any("fell silent" in notice for notice in viewer.notices)
    assert (viewer.lost, waiting.lost) == (0, 0)


@pytest.mark.parametrize("stored", [False, True])
async def test_of_two_runs_at_once_a_late_viewer_gets_the_later_with_its_late_node(
    live_node, tmp_path, stored, monkeypatch
):
    # The nodes share this loop, so on a busy machine their heartbeats come late.
    monkeypatch.setattr(source, "_DISCOVERY_SECONDS", 4)
    with nats_server(*(["-js", "-sd", tmp_path] if stored else [])) as broker:
        async with live_node(broker, "old", "a") as old, live_node(broker, "new", "a") as new:
            await until_there_are_two_runs(broker)
            async with streamprof.open(f"{broker.url}/job") as viewer:
                kernels = viewer.events(Kernel)
                await until(lambda: viewer.processes)
                await old.say("cuda.launch('old')")
                await new.say("cuda.launch('new')")
                async with live_node(broker, "late", "b"):
                    pass
                new.end()
                assert {kernel.name async for kernel in kernels} == {"new", "late"}


async def until_there_are_two_runs(broker):
    """Until they overlap, the second may be listed apart although it has not yet said which GPU it uses."""
    while len(runs := await list_runs(broker.url)) < 2 or runs[0].end_ns < runs[1].start_ns:
        await asyncio.sleep(0.05)


async def test_an_id_of_the_users_joins_a_restart_to_its_run(live_node, tmp_path, monkeypatch):
    with nats_server("-js", "-sd", tmp_path) as broker:
        for run in ("mine", "other", "mine"):
            monkeypatch.setenv("STREAMPROF_RUN_ID", run)
            async with live_node(broker, run):
                pass
        assert await kernels_at(f"{broker.url}/job?run=mine") == {"mine": 2}
        for bad in ("latest", "a.b"):
            monkeypatch.setenv("STREAMPROF_RUN_ID", bad)
            with pytest.raises(SettingsError, match="STREAMPROF_RUN_ID"):
                async with live_node(broker, bad):
                    pass


async def test_runs_stored_by_nodes_that_send_no_identity_open_one_at_a_time(tmp_path):
    async def store(sender, host, name):
        async def beat(owner, **fields):
            body = {"sent_ns": 1, "sender": sender, "published": 0, "summaries": [], "ended": False} | fields
            await stream.publish(
                f"streamprof.job.{host}.{owner}.summary", msgspec.json.encode(body), headers={"protocol": "1"}
            )

        await beat(7, process=Process("python", 1, 2, 7, host=host, state="running"))
        events = Batch.of([Kernel(name, 10, 20, 7)] * 100)
        metadata = {"protocol": "1", "sender": sender, "before": "0"}
        await stream.publish(f"streamprof.job.{host}.7.events", to_arrow_message(events, metadata))
        await beat("node", ended=True)

    with nats_server("-js", "-sd", tmp_path) as broker:
        async with await nats.connect(broker.url) as client:
            await (stream := client.jetstream()).add_stream(name="STREAMPROF", subjects=["streamprof.>"])
            for name in ("first", "second"):
                for host in "ab":
                    await store(host + name, host, name)
        assert await kernels_at(f"{broker.url}/job") == {"second": 200}
        assert await kernels_at(f"{broker.url}/job?host=b") == {"second": 100}
        assert await kernels_at((await list_runs(broker.url))[0].address) == {"first": 200}
