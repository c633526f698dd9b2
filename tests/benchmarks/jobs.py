"""Starts worker.py, plainly or under streamprof. `--standin` on the command line chooses the stand-in for a GPU."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from standin.build import build, environment
from standin.cuda import Cuda
from support import ROOT, Conversation

import streamprof

ON_STANDIN = "--standin" in sys.argv
NAMES = ("storm", "decode", "graph", "train")

_COMMAND = [
    sys.executable,
    str(Path(__file__).with_name("worker.py")),
    "standin_workloads" if ON_STANDIN else "workloads",
]

if ON_STANDIN:
    os.environ |= environment(folder := build("c++", ROOT / "build/standin"))
    Cuda(folder / "driver/libcuda.so.1")  # This process, too, must find a driver.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))


class Job(Conversation):
    profiler = None

    async def call(self, function, *arguments):
        async with asyncio.timeout(300):
            return json.loads(await self.say(f"{function}(*{arguments!r})"))


@asynccontextmanager
async def plain():
    with Job() as job, subprocess.Popen(_COMMAND, **job.stdio):
        job.theirs.close()
        try:
            yield job
        finally:
            job.end()


@asynccontextmanager
async def dormant(**options):
    with Job() as job:
        async with streamprof.launch(_COMMAND, **job.stdio, paused=True, **options) as job.profiler:
            job.theirs.close()
            try:
                yield job
            finally:
                job.end()
        assert (job.profiler.lost, job.profiler.notices) == (0, ())
