"""The commands, with clients attached while the program runs."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from support import STREAMPROF, ask, command, next_events, printed_url, stream_url, view_url
from websockets.asyncio.client import connect

import streamprof


def test_doctor():
    done = subprocess.run([*STREAMPROF, "doctor"], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0
    assert "traced render_julia" in done.stdout


async def test_a_client_sees_the_demo_live():
    async with command("demo", "--port", 0) as process:
        async with connect(stream_url(await printed_url(process), "kinds=kernel")) as client:
            kernels = await next_events(client)
        assert kernels[0]["name"].startswith("render_julia")
        assert process.returncode is None


async def test_clients_see_a_training_job_while_it_runs(python):
    async with command("run", "--port", 0, "--", *python("train", "--seconds", 60)) as process:
        url = await printed_url(process)
        names = set()
        async with connect(stream_url(url, "kinds=kernel")) as client:
            while not any("adam" in name.lower() for name in names):
                names.update(kernel["name"] for kernel in (await next_events(client)))
        async with connect(view_url(url), max_size=None) as page:
            figures, timeline = await ask(page, "figures"), await ask(page, "timeline", width=1000)
        assert process.returncode is None
        assert figures["counts"]["kernel"] > 0
        assert "cudaLaunchKernel" in [row["name"] for row in figures["api"]["rows"]]
        assert timeline["lanes"]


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
    """Returns the figures as they stand when the source has ended."""
    async with connect(view_url(url), max_size=None) as page:
        while not (status := await ask(page, "status"))["ended"]:
            for _ in range(7):
                await ask(page, "timeline", width=1400)
                await asyncio.sleep(0.1)
            await ask(page, "overview", width=700)
            await ask(page, "figures")
        return status, await ask(page, "figures")


async def test_twenty_seconds_of_graph_replays_lose_nothing(python, tmp_path):
    def tally(message):
        if isinstance(message, str):
            return 0, json.loads(message).get("count", 0)
        (table,) = pa.ipc.open_stream(message)
        if "graph_id" in table.schema.names:
            lags.append((time.time_ns() - table["end_ns"][-1].as_py()) / 1e6)
        return count([table])

    recording, lags = tmp_path / "replays.arrows", []
    async with command(
        "run", "--hold", "--port", 0, "--record", recording, "--", *python("graph_replays", 20)
    ) as process:
        url = await printed_url(process)
        dashboard = asyncio.create_task(poll_like_the_dashboard(url))
        async with connect(stream_url(url, "format=arrow")) as client:
            process.stdin.write(b"go\n")
            received = [tally(message) async for message in client]
        status, figures = await dashboard
        process.terminate()
        output, messages = await process.communicate()

    kernels = int(output) * 1000
    print(f"{kernels:,} kernels, {kernels / 20:,.0f} a second, {recording.stat().st_size / kernels:.1f} bytes each")
    print(f"from a kernel's end to the client: median {statistics.median(lags):.0f} ms, most {max(lags):.0f} ms")
    print("by tenths of the run:", [round(lag) for lag in lags[:: len(lags) // 10]])
    assert process.returncode == 0, messages
    assert kernels > 10_000_000
    assert tuple(map(sum, zip(*received, strict=True))) == (kernels, 0)
    with pa.ipc.open_stream(recording) as stream:
        assert count(stream) == (kernels, 0)
    assert (figures["kernels"]["rows"][0]["count"], figures["lost"], status["lost"]) == (kernels, 0, 0)


async def test_torchrun_gives_one_stream_with_both_ranks(python):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    async with command("run", "--port", 0, "--", *torchrun, python("torch_work")[1]) as process:
        async with streamprof.open(await printed_url(process)) as remote:
            kernels = [kernel async for kernel in remote.events("kernel", name="sin_kernel")]
        assert await process.wait() == 0
    ranks = {process.pid: process.rank for process in remote.processes}
    assert Counter(ranks[kernel.pid] for kernel in kernels) == {0: 1000, 1: 1000}
    assert (len({kernel.gpu for kernel in kernels}), remote.lost) == (1, 0)
