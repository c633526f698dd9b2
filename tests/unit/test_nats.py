"""Many machines, through a real nats-server."""

import asyncio
import json
import signal
from collections import Counter

import anyio
import pytest
from nats.errors import ConnectionClosedError
from servers import free_port, mock_broker, nats_server
from support import cli, command, until

import streamprof
from streamprof import ConnectError, Kernel, Loss, Process, RankSummary, Summary
from streamprof.net.nats import source
from streamprof.net.nats.broker import Broker, flush


@pytest.fixture(autouse=True)
def _quick_end(monkeypatch):
    monkeypatch.setattr(source, "_QUIET_SECONDS_AT_END", 0.3)


@pytest.mark.parametrize("stored", [False, True])
async def test_across_a_killed_broker_received_plus_lost_is_published(cuda, tmp_path, stored):
    with nats_server(*(["-js", "-sd", tmp_path] if stored else [])) as broker:
        async with streamprof.open(f"{broker.url}/job") as viewer:
            subscription = viewer.events()
            async with streamprof.profile() as profiler:
                publisher = profiler.publish(broker.url, "job")
                await until(lambda: viewer.processes)
                for turn in range(30):
                    cuda.launch(count=500, ns=1)
                    await anyio.sleep(0.05)
                    {8: broker.kill, 16: broker.start}.get(turn, list)()
                # Until both sides are back.
                probes = viewer.events(Kernel, name="probe")
                while not probes.drain():
                    cuda.launch("probe")
                    await anyio.sleep(0.05)
            events = [event async for event in subscription]
    lost = sum(event.count for event in events if isinstance(event, Loss))
    received = [event for event in events if not isinstance(event, Loss | Process | RankSummary | Summary)]
    assert len(received) + lost == publisher.published
    assert publisher.published >= 30_000
    assert any("connects again" in notice for notice in profiler.notices)
    assert max(Counter(event.correlation_id for event in received if isinstance(event, Kernel)).values()) == 1


async def test_a_flush_ends_when_the_broker_dies_before_it_answers():
    with nats_server() as broker:
        client = await Broker(broker.url).connect()
        broker.process.send_signal(signal.SIGSTOP)
        await anyio.sleep(0.05)
        waiting = asyncio.create_task(flush(client))
        await anyio.sleep(0.05)
        broker.kill()
        with pytest.raises(ConnectionClosedError):
            await waiting


async def everything(address):
    async with streamprof.open(address) as viewer:
        return [event async for event in viewer.events()]


NODE = """
    cuda, slow = Cuda(), os.environ["RANK"] == "1"
    for _ in range(15):
        cuda.launch("compute", ns=9e7 if slow else 5e7)
        cuda.launch("ncclAllReduce", ns=1e7 if slow else 5e7)
        cuda.synchronize()
"""


async def test_a_late_viewer_sees_the_job_as_one_and_names_the_straggler_from_summaries(program, tmp_path):
    async def node(rank):
        job = ["env", f"RANK={rank}", f"CUDA_VISIBLE_DEVICES={rank}", *program(NODE)]
        async with streamprof.launch(job, autostart=False) as profiler:
            profiler.publish(broker.url, "job", host=f"node.{rank}")
            await profiler.start()

    with nats_server("-js", "-sd", tmp_path) as broker:
        await asyncio.gather(*map(node, range(3)))
        report = json.loads(cli("report", broker.url, "--json").stdout)
        one_host = await everything(f"{broker.url}/job?host=node.0&events=false")
    assert [(device["ranks"], device["compute_ns"]) for device in report["devices"]] == [
        ([0], 75e7),
        ([1], 135e7),
        ([2], 75e7),
    ]
    assert (report["counts"]["kernel"], report["lost"]) == (30, 0)
    assert "Rank 1 holds the others up" in [finding["title"] for finding in report["findings"]]
    assert {event.kind for event in one_host} == {"process", "rank_summary", "summary"}
    assert {(event.host, abs(event.clock_offset_ns) < 1e9) for event in one_host if isinstance(event, Process)} == {
        ("node.0", True)
    }


async def test_credentials_tls_and_a_small_payload_limit(program, certificate, tmp_path, monkeypatch):
    authority, cert, key = certificate
    (tmp_path / "conf").write_text("max_payload: 16384")
    options = [
        "-c",
        tmp_path / "conf",
        "--user",
        "me",
        "--pass",
        "hunter2",
        "--tls",
        "--tlscert",
        cert,
        "--tlskey",
        key,
    ]
    monkeypatch.setenv("NATS_CA", authority)
    with nats_server(*options) as broker:
        with pytest.raises(ConnectError, match="credentials") as caught:
            await everything(broker.url.replace("nats://", "tls://me:guess@"))
        assert "guess" not in str(caught.value)
        address = broker.url.replace("nats://", "tls://me:hunter2@")
        async with streamprof.open(address) as viewer:
            kernels = viewer.batches(Kernel)
            async with command(
                "run", "--no-serve", "--publish", address, "--job", "j", *program("Cuda().launch(count=9000)")
            ) as run:
                assert b"hunter2" not in (await run.communicate())[1]
            assert (sum([len(batch) async for batch in kernels]), viewer.lost) == (9000, 0)


def test_a_broker_that_is_down_never_touches_the_job(program):
    done = cli(
        "run",
        "--no-serve",
        "--publish",
        f"nats://127.0.0.1:{free_port()}",
        "--job",
        "j",
        *program("Cuda().launch(); print('ran'); sys.exit(5)"),
    )
    assert (done.returncode, done.stdout) == (5, "ran\n")
    assert done.stderr.count("The job goes on") == 1
    assert "Traceback" not in done.stderr


async def test_tls_is_never_silently_skipped():
    with nats_server() as broker, pytest.raises(ConnectError, match="secure connection"):
        await everything(broker.url.replace("nats:", "tls:"))


@pytest.mark.parametrize("claims", [{}, {"tls_available": True}])
@pytest.mark.parametrize(
    ("userinfo", "variables"),
    [("me:hunter2@", {}), ("", {"NATS_USER": "me", "NATS_PASSWORD": "hunter2"}), ("", {"NATS_TOKEN": "hunter2"})],
)
async def test_tls_sends_no_credentials_to_a_server_without_tls(monkeypatch, claims, userinfo, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    async with mock_broker(**claims) as (port, received):
        # The mock does see them where no TLS is asked for.
        for scheme, exposed in [("nats", True), ("tls", False)]:
            with pytest.raises(ConnectError):
                await everything(f"{scheme}://{userinfo}127.0.0.1:{port}/job")
            assert (b"hunter2" in await received.get()) == exposed
