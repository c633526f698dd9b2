"""A straggler and then a hang among many ranks, from summaries alone, through a real nats-server on loopback.

    python tests/benchmarks/hang.py [RANKS] [COLLECTIVES_A_SECOND]

Two nodes of eight simulated ranks have real publishers. One holds the late rank. Each message of the other is copied to
make all the remaining nodes, since one machine cannot run so many publishers.
"""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import nats
from msgspec.structs import replace
from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).parent.parent))
from servers import nats_server
from simulated_ranks import SECOND, Ranks, fed, outside, pid_of
from support import ask, command, printed_url, usage, view_url

from streamprof.net.nats.protocol import Heartbeat

SECONDS = 15
RANKS_A_NODE = 8
SEEDS = {"plain": range(RANKS_A_NODE), "late": range(RANKS_A_NODE, 2 * RANKS_A_NODE)}
LATE = SEEDS["late"][3]


def copied(heartbeat, node, size):
    """The message as another node would have sent it."""

    def moved(event, **fields):
        return replace(event, rank=node * RANKS_A_NODE + event.rank % RANKS_A_NODE, **fields)

    def on_node(event):
        return replace(event, gpu=f"{event.gpu}-{node}")

    def resized(summary):
        return moved(on_node(summary), operations=[(*operation[:-1], size) for operation in summary.operations])

    process, identity = heartbeat.process, heartbeat.identity
    gpus = process and [replace(gpu, uuid=f"{gpu.uuid}-{node}") for gpu in process.gpus]
    return replace(
        heartbeat,
        sender=f"{node:08x}",
        process=process and moved(process, host=f"node{node}", world_size=size, gpus=gpus),
        identity=identity and replace(identity, run="run", ranks=frozenset()),
        summaries=[on_node(summary) for summary in heartbeat.summaries],
        ranks=[resized(summary) for summary in heartbeat.ranks],
        communicators=[moved(state, size=size) for state in heartbeat.communicators],
    )


async def main(size, rate):
    planted, sizes = size // RANKS_A_NODE * 2 // 3, []

    async def relay(message):
        _, _, host, owner, _ = message.subject.split(".")
        heartbeat = msgspec.json.decode(message.data, type=Heartbeat)
        sizes.append(len(message.data))
        for node in [planted] if host == "late" else set(range(size // RANKS_A_NODE)) - {planted}:
            body = msgspec.json.encode(copied(heartbeat, node, size))
            await client.publish(f"streamprof.big.node{node}.{owner}.summary", body, headers=message.headers)

    async def feed(events):
        for name, ranks in SEEDS.items():
            await nodes[name].send([event for event in events if event.pid - pid_of(0) in ranks])

    with nats_server() as broker:
        async with AsyncExitStack() as stack:
            viewer = await stack.enter_async_context(command("view", f"{broker.url}/big", "--port", 0))
            url = view_url(await printed_url(viewer))
            page, polling = [await stack.enter_async_context(connect(url, max_size=None)) for _ in range(2)]
            client = await stack.enter_async_context(await nats.connect(broker.url))
            await client.subscribe("streamprof.seed.*.*.summary", cb=relay)
            nodes = {}
            for name in SEEDS:
                profiler, nodes[name] = await stack.enter_async_context(fed())
                profiler.publish(broker.url, "seed", ranks=[], host=name)

            async def poll():
                while True:
                    figures[:] = [await ask(polling, question) for question in ("figures", "ranks")]
                    await asyncio.sleep(1)

            job, step, figures = Ranks(2 * RANKS_A_NODE, at=time.time_ns()), SECOND // rate, []
            poller, began, (cpu, _) = asyncio.create_task(poll()), time.monotonic(), usage(viewer.pid)
            while (seconds := time.monotonic() - began) < SECONDS:
                job.train(rate // 2, [LATE], step // 4, step // 2, step // 4)
                await asyncio.sleep((job.now[0] - time.time_ns()) / 1e9)
                await feed([*job.take(), *(outside(rank, job.size, job.now[0]) for rank in range(job.size))])
            (used, megabytes), each = usage(viewer.pid), sum(sizes) / seconds / job.size

            since = time.time_ns()
            hanging = [asyncio.create_task(nodes[name].hang(own, job.size, LATE, since)) for name, own in SEEDS.items()]
            while [len(hang["waiting"]) for hang in (await ask(page, "status"))["hangs"]] != [size - 1]:
                await asyncio.sleep(0.05)
            named, (hang,) = (time.time_ns() - since) / 1e9, (await ask(page, "status"))["hangs"]
            for task in (poller, *hanging):
                task.cancel()
    print(f"{len(figures[1]['rows'])} ranks, {rate} collectives a second, {each:.0f} bytes a second for each rank")
    print(f"the viewer, with a page polling: {(used - cpu) / seconds:.0%} of a core, {megabytes:.0f} MB")
    print(f"planted rank {planted * RANKS_A_NODE + LATE % RANKS_A_NODE}: {figures[1]['waiting']}")
    print(f"{named:.2f} s after the hang began: {hang['text']}")


if __name__ == "__main__":
    asyncio.run(main(*(int(given or usual) for given, usual in zip([*sys.argv[1:], 0, 0], (1024, 20), strict=False))))
