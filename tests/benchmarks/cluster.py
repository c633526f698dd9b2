"""Many simulated ranks through a real nats-server on loopback, into one view; and many clients on one server.

    python tests/benchmarks/cluster.py ranks [RANKS]
    python tests/benchmarks/cluster.py clients

Each rank's summaries are those of a real training recording, played round and round, with the rest of each second spent
in a collective. One rank is planted with 15% more compute. Rank 0 also sends every event, through the real publisher.
"""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import nats
from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).parent.parent))
from servers import nats_server
from support import DECODE, TRAIN, ask, command, printed_url, stream_url, usage, view_url

import streamprof
from streamprof import Gpu, Process, Summary
from streamprof.net.nats.broker import NODE, PROTOCOL, Beat
from streamprof.net.wire import from_arrow_message

SECONDS = 30


async def real_shares():
    async with streamprof.open(TRAIN) as profiler:
        shares = [w.devices[0].compute_ns / 1e8 async for w in profiler.windows(0.1) if w.devices]
    return [share * 0.8 for share in shares if share > 0.8]


async def simulate(url, ranks, planted):
    shares, client, began, sent = await real_shares(), await nats.connect(url), time.time_ns() // 10**9 * 10**9, 0
    for second in range(SECONDS):
        start, end = began + second * 10**9, began + (second + 1) * 10**9
        await asyncio.sleep((end - time.time_ns()) / 1e9)
        for rank in range(1, ranks):
            pid, host, uuid = 1000 + rank % 8, f"node{rank // 8}", f"GPU-{rank}"
            compute = round(shares[(second + rank) % len(shares)] * (1.15e9 if rank == planted else 1e9))
            process = Process(
                "python", began, began, pid, host=host, state="running", rank=rank, gpus=(Gpu(0, uuid, "H200"),)
            )
            summary = Summary("", start, end, pid, gpu=uuid, busy_ns=10**9, compute_ns=compute, comm_ns=10**9 - compute)
            beats = {pid: Beat(time.time_ns(), host, 0, process, [summary])}
            for owner, beat in (beats | ({NODE: Beat(time.time_ns(), host, 0)} if rank % 8 == 1 else {})).items():
                sent += len(body := msgspec.json.encode(beat))
                await client.publish(f"streamprof.big.{host}.{owner}.summary", body, headers={"protocol": PROTOCOL})
        await client.flush()
    await client.close()
    return sent / SECONDS / ranks


async def many_ranks(ranks):
    planted = ranks * 2 // 3
    with nats_server() as broker:
        async with command("view", f"{broker.url}/big", "--port", 0) as viewer:  # noqa: SIM117
            async with (
                connect(view_url(await printed_url(viewer)), max_size=None) as page,
                streamprof.open(TRAIN, replay=True) as rank_0,
            ):
                rank_0.publish(broker.url, "big", host="node0")
                cpu, _ = usage(viewer.pid)
                simulation = asyncio.create_task(simulate(broker.url, ranks, planted))
                while not simulation.done():
                    await asyncio.sleep(1)
                    for question in ("status", "figures", "ranks"):
                        await ask(page, question)
                await asyncio.sleep(0.5)
                figures, status = await ask(page, "figures"), await ask(page, "status")
                used, megabytes = usage(viewer.pid)
    whole = sum(device["span_ns"] == SECONDS * 10**9 for device in figures["devices"])
    print(
        f"{len(figures['devices'])} GPUs; {whole} of {ranks - 1} simulated are up to date 0.5 s after the last summary"
    )
    print(f"lost {status['lost']}; {simulation.result():.0f} bytes a second for each rank")
    print(f"the viewer, with a page polling: {(used - cpu) / SECONDS:.0%} of a core, {megabytes:.0f} MB")
    print(f"planted rank {planted}; found", [f["title"] for f in figures["findings"] if f["id"] == "straggler"])


SERVER = """
import asyncio, sys, streamprof
async def main():
    async with streamprof.open(sys.argv[1], replay=True) as profiler:
        print(await profiler.serve(history_bytes=8_000_000), flush=True)
        await profiler.wait()
asyncio.run(main())
"""


async def many_clients():
    async def read(url, once):
        seq = None
        while True:
            async with connect(
                stream_url(url, "format=arrow" + (f"&after={seq}" if seq else "")), close_timeout=0
            ) as client:
                seq = json.loads(await client.recv())["seq"]
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.5 if once else None):
                        async for message in client:
                            frame = json.loads(message) if isinstance(message, str) else {}
                            missed.append(frame.get("count", 0))
                            seq = frame.get("seq") or int(from_arrow_message(message)[1]["seq"]) if once else seq

    async def stall(url):
        while True:
            client = await connect(stream_url(url, "format=arrow"), max_queue=1, ping_interval=None)
            await asyncio.sleep(35)
            client.transport.abort()

    missed = []
    with subprocess.Popen([sys.executable, "-P", "-c", SERVER, DECODE], stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        clients = [
            *(read(url, False) for _ in range(30)),
            *(read(url, True) for _ in range(10)),
            *(stall(url) for _ in range(10)),
        ]
        tasks, sizes = [asyncio.create_task(client) for client in clients], []
        for _ in range(10):
            await asyncio.sleep(24)
            sizes.append(f"{usage(server.pid)[1]:.0f}")
        failed = sum(task.done() for task in tasks)
        server.kill()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    print(f"{len(missed):,} frames, {sum(missed)} events missed, {failed} clients failed; server MB: {' '.join(sizes)}")


if __name__ == "__main__":
    asyncio.run(many_clients() if sys.argv[1] == "clients" else many_ranks(int([*sys.argv, 256][2])))
