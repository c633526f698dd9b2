"""The commands, with clients attached while the program runs."""

import asyncio
import json
import subprocess

import pyarrow as pa
import pyarrow.compute as pc
from support import STREAMPROF, command, printed_url, stream_url
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedOK


def test_doctor():
    done = subprocess.run([*STREAMPROF, "doctor"], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0
    assert "traced render_julia" in done.stdout


async def test_a_client_sees_the_demo_live():
    async with command("demo", "--port", 0) as process:
        async with connect(stream_url(await printed_url(process), "kinds=kernel")) as client:
            kernels = json.loads(await client.recv())
        assert kernels[0]["name"].startswith("render_julia")
        assert process.returncode is None


async def test_clients_see_a_training_job_while_it_runs(python):
    async with command("run", "--port", 0, "--", *python("train", "--seconds", 60)) as process:
        url = await printed_url(process)
        names = set()
        async with connect(stream_url(url, "kinds=kernel")) as client:
            while not any("adam" in name.lower() for name in names):
                names.update(kernel["name"] for kernel in json.loads(await client.recv()))
        async with connect(stream_url(url).replace("/stream", "/view")) as page:
            await page.send('{"width": 1000}')
            view = json.loads(await page.recv())
        assert process.returncode is None
        assert view["tables"]["kernels"]["count"] > 0
        assert "cudaLaunchKernel" in [row["name"] for row in view["tables"]["api"]["rows"]]
        assert not view["ended"]


def count(tables):
    """How many graph kernels and lost events a run of Arrow batches holds."""
    kernels = lost = 0
    for table in tables:
        if "graph_id" in table.schema.names:
            kernels += pc.sum(pc.and_(pc.greater(table["graph_id"], 0), pc.greater(table["start_ns"], 0))).as_py() or 0
        if "count" in table.schema.names:
            lost += pc.sum(table["count"]).as_py() or 0
    return kernels, lost


async def poll_like_the_dashboard(url):
    view = None
    async with connect(stream_url(url).replace("/stream", "/view"), max_size=None) as page:
        try:
            while True:
                await page.send('{"width": 1400}')
                view = json.loads(await page.recv())
                await asyncio.sleep(0.1)
        except ConnectionClosedOK:
            return view


async def test_twenty_seconds_of_graph_replays_lose_nothing(python, tmp_path):
    recording = tmp_path / "replays.arrows"
    async with command("run", "--port", 0, "--record", recording, "--", *python("graph_replays", 20)) as process:
        url = await printed_url(process)
        dashboard = asyncio.create_task(poll_like_the_dashboard(url))
        async with connect(stream_url(url, "format=arrow")) as client:
            process.stdin.write(b"go\n")
            received = [count(pa.ipc.open_stream(message)) async for message in client]
        view = await dashboard
        output, messages = await process.communicate()

    kernels = int(output) * 1000
    print(f"{kernels:,} kernels, {kernels / 20:,.0f} a second, {recording.stat().st_size / kernels:.1f} bytes each")
    assert process.returncode == 0, messages
    assert kernels > 10_000_000
    assert tuple(map(sum, zip(*received, strict=True))) == (kernels, 0)
    with pa.ipc.open_stream(recording) as stream:
        assert count(stream) == (kernels, 0)
    assert (view["tables"]["kernels"]["rows"][0]["count"], view["lost"]) == (kernels, 0)
