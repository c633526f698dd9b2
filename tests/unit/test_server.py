import asyncio
import socket
from urllib.parse import urlsplit

import pytest
from support import FRAME_LOOP, ask, next_events, stream_url, view_url
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

import streamprof
from streamprof import ServeError
from streamprof.net import sending, server


@pytest.fixture
async def served(cuda):
    async with streamprof.profile() as profiler:
        yield profiler, await profiler.serve(token="s3cret/+", allow_hosts=["proxy.example"])


TOKEN = "token=s3cret%2F%2B"


async def get(url, path, **headers):
    """The status and the whole response, for a request to our own server with any headers."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    lines = [
        f"GET {path} HTTP/1.1",
        *(f"{key}: {value}" for key, value in ({"Host": address.netloc} | headers).items()),
    ]
    writer.write("\r\n".join([*lines, "", ""]).encode())
    response = (await reader.read()).decode()
    writer.close()
    await writer.wait_closed()
    return int(response.split()[1]), response


async def test_it_listens_on_loopback_with_a_fresh_token(monkeypatch):
    monkeypatch.delenv("STREAMPROF_TOKEN", raising=False)
    async with streamprof.open(FRAME_LOOP) as profiler:
        first, second = urlsplit(await profiler.serve()), urlsplit(await profiler.serve())
        monkeypatch.setenv("STREAMPROF_TOKEN", "mine")
        assert (await profiler.serve()).endswith("?token=mine")
        with pytest.raises(ServeError, match="empty"):
            await profiler.serve(token="")
        with pytest.raises(ServeError, match="already in use"):
            await profiler.serve(port=first.port)
        await profiler.wait()
    assert first.hostname == "127.0.0.1"
    assert first.query != second.query
    assert len(first.query) >= 32
    with pytest.raises(ConnectionRefusedError), socket.socket() as sock:
        sock.connect((first.hostname, first.port))


# 426 is the answer to a request that passed every check but is not a websocket's.
@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/", {}, 200),
        ("/../server.py", {}, 404),
        ("/stream", {}, 401),
        ("/metrics", {}, 401),
        ("/control", {}, 401),
        ("/view?token=", {}, 401),
        ("/view?token=%FF%00", {}, 401),
        ("/stream", {"Authorization": "Basic s3cret/+"}, 401),
        ("/stream", {"Authorization": "Bearer s3cret/+"}, 426),
        (f"/view?{TOKEN}", {}, 426),
        (f"/view?{TOKEN}", {"Host": "localhost:9", "Origin": "http://localhost:9"}, 426),
        (f"/view?{TOKEN}", {"Origin": "https://proxy.example"}, 426),
        (f"/view?{TOKEN}", {"Origin": "http://other.example"}, 403),
        (f"/view?{TOKEN}", {"Origin": "http://127.0.0.1:1"}, 403),
        (f"/view?{TOKEN}", {"Origin": "null"}, 403),
        (f"/view?{TOKEN}", {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ("/", {"Host": "rebound.example"}, 403),
        ("/", {"Host": "["}, 403),
    ],
)
async def test_access(served, path, headers, status):
    assert (await get(served[1], path, **headers))[0] == status


@pytest.mark.parametrize(
    ("query", "message"),
    [("kinds=kernal", "kernal"), ("device=x", "$.device"), ("colour=1", "colour"), ("format=xml", "$.format")],
)
async def test_a_bad_request_names_the_parameter(served, query, message):
    status, response = await get(served[1], f"/stream?{TOKEN}&{query}")
    assert status == 400
    assert message in response


async def test_a_client_gets_filtered_events_while_the_program_runs(served, cuda):
    async with connect(stream_url(served[1], "kinds=kernel&name=gemm&stream=7,8")) as client:
        for name, stream in [("other", 7), ("gemm", 9), ("sgemm", 7)]:
            cuda.launch(name, ns=201, stream=stream)
        (kernel,) = await next_events(client)
    assert (kernel["kind"], kernel["name"], kernel["grid"]) == ("kernel", "sgemm", [2, 3, 4])
    assert kernel["end_ns"] - kernel["start_ns"] == 201


async def test_a_stalled_client_is_cut_off_and_harms_nobody(served, cuda, monkeypatch):
    monkeypatch.setattr(sending, "SEND_DEADLINE", 0.2)
    profiler, url = served
    kernels = profiler.batches("kernel")
    async with connect(stream_url(url), max_queue=1) as stalled:
        cuda.launch_graph("node", 200_000, ns=1)
        await profiler.flush()
        assert sum(map(len, kernels.drain())) == 200_000
        # It reads nothing, so only a write shows it that the server has hung up.
        with pytest.raises(ConnectionClosedError):  # noqa: PT012
            while True:
                await stalled.pong()
                await asyncio.sleep(0.05)


async def test_clients_are_limited(served, monkeypatch):
    monkeypatch.setattr(server, "MAX_CLIENTS", 1)
    async with connect(stream_url(served[1])):
        with pytest.raises(InvalidStatus, match="503"):
            await connect(stream_url(served[1]))


@pytest.mark.parametrize(
    "query", ['{"ask": "overview", "width": 0}', '{"ask": "figures", "span": [0, 1e300]}', "[", "x" * 5000]
)
async def test_a_bad_query_closes_only_that_connection(served, query):
    view = view_url(served[1])
    async with connect(view) as bad, connect(view) as good:
        await bad.send(query)
        with pytest.raises(ConnectionClosedError, match=r"1007|1009"):
            await bad.recv()
        assert (await ask(good, "status"))["mode"] == "live"
