"""Fifty clients on one server for four minutes, of which ten stall and ten keep reconnecting.

python tests/benchmarks/clients.py
"""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import DECODE, stream_url, usage

from streamprof.net.wire import from_arrow_message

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
    asyncio.run(many_clients())
