"""What each command, each part of the Python API and each of the dashboard's questions costs on a recording.

    python tests/benchmarks/interfaces.py [MILLIONS [commands] [python] [dashboard]]

The recording is that of recordings.py. Times are CPU time, and a command's includes starting Python.
"""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import contextmanager

from recordings import record, timed
from websockets.asyncio.client import connect

import streamprof
from streamprof import Kernel, Step
from streamprof.cli.allocator import keep_freed_memory


@contextmanager
def timing(title):
    began = time.process_time()
    yield
    print(f"{title}: {time.process_time() - began:.2f} s of CPU", flush=True)


def commands(folder, path, seconds):
    timed("report", "report", path)
    timed("report of half the run", "report", path, "--from", f"{seconds / 4}s", "--to", f"{seconds * 3 / 4}s")
    timed("diff", "diff", path, path)
    timed("top", "top", path)
    timed("tail", "tail", path)
    timed("tail of one line's kernels", "tail", path, "--kind", "kernel", "--site", "layer_12.py:101")
    for extension in (".arrows", ".parquet", ".pprof", ".html"):
        timed(f"export to {extension}", "export", path, "-o", f"{folder}/out{extension}")
    timed("report of the Parquet file", "report", f"{folder}/out.parquet")
    timed("report of the recording and its copy", "report", path, f"{folder}/out.arrows")


def python(folder, path, seconds):
    async def drain(title, subscribe):
        with timing(title):
            async with streamprof.open(path) as profiler:
                async for _ in subscribe(profiler):
                    pass

    async def through_a_server():
        async with streamprof.open(path) as profiler:
            url = await profiler.serve()
            await profiler.wait()
            await profiler.analyze().report()
            with timing("batches() from a server, with the server's part"):
                async with streamprof.open(url) as client:
                    async for _ in client.batches():
                        pass

    async def handle():
        with timing("on(Kernel)"):
            async with streamprof.open(path) as profiler:
                profiler.on(Kernel, lambda _: None)

    asyncio.run(drain("batches()", lambda profiler: profiler.batches()))
    asyncio.run(drain("events()", lambda profiler: profiler.events()))
    asyncio.run(drain("events(Step)", lambda profiler: profiler.events(Step)))
    asyncio.run(drain("windows(1)", lambda profiler: profiler.windows(1)))
    asyncio.run(handle())
    asyncio.run(through_a_server())


def dashboard(folder, path, seconds):
    def part(since, until):
        return [seconds * since * 1e9, seconds * until * 1e9]

    middle = seconds * 0.5e9
    moment = [middle, middle + 1e7]
    questions = {
        "status": {},
        "overview": {"width": 700},
        "timeline, of all": {"width": 1400},
        "timeline, of 10 ms": {"width": 1400, "span": 1e7, "end": middle},
        "timeline, of all, with a search": {"width": 1400, "search": "nvjet"},
        "figures, of all": {},
        "figures, of 10 ms": {"span": moment},
        "figures, of half": {"span": part(0.25, 0.75)},
        "steps, of all": {},
        "lines, of all": {},
        "flames, of all": {"width": 1400},
        "flames, of half": {"width": 1400, "span": part(0.2, 0.7)},
        "ranks, of all": {},
        "compare, a half with the last": {"baseline": part(0.01, 0.5)},
        "search": {"text": "nvjet", "after": middle},
        "search, for the next": {"text": "nvjet", "after": middle + 1e8},
        "locate": {"subject": "kernels", "span": moment},
        "download, of 10 ms": {"span": moment, "format": ".json.gz"},
        "download, of all as HTML": {"span": None, "format": ".html"},
    }

    async def run():
        async with streamprof.open(path) as profiler:
            with timing("view, until every event has been read"):
                url = (await profiler.serve()).replace("http", "ws").replace("/?", "/view?")
                await profiler.wait()
                await profiler.analyze().report()
            async with connect(url, max_size=None) as page:
                for title, fields in questions.items():
                    with timing(title):
                        await page.send(json.dumps({"ask": title.partition(",")[0], **fields}))
                        reply = await page.recv()
                    assert isinstance(reply, bytes) or "answer" in json.loads(reply), reply

    asyncio.run(run())


CASES = {case.__name__: case for case in (commands, python, dashboard)}

if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        length = record(recording := f"{scratch}/run.arrows", float([*sys.argv, 10][1]) * 1e6)
        for name in sys.argv[2:] or CASES:
            CASES[name](scratch, recording, length)
