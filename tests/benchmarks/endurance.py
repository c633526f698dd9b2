"""What a long or an unlucky run comes to, with the real collector driven by the stand-in.

    python tests/benchmarks/endurance.py

It prints how much of a killed program's work its recording lacks, and the memory taken by a million range names.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from standin.build import build, environment
from support import ROOT, STREAMPROF, command, read_all, report_on, usage

from streamprof import Kernel

KILLS = 20

KILLED = """
import contextlib, os, random, sys, time, streamprof
from standin.cuda import Cuda
with streamprof.capture(record=sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
    cuda, until = Cuda(), time.monotonic() + 1 + random.random() / 4
    while time.monotonic() < until:
        cuda.launch(count=10)
        time.sleep(0.001)
    print(time.time_ns(), flush=True)
    os.kill(os.getpid(), 9)
"""

NAMES = """
import os, sys, time, streamprof
from standin.cuda import Cuda
cuda = Cuda()
for number in range(int(sys.argv[1])):
    with streamprof.range(f"request {number:x}z"):
        cuda.launch()
    if number % 100 == 0:
        time.sleep(0.002)
    if (number + 1) % (int(sys.argv[1]) // 10) == 0:
        print(os.getpid(), flush=True)
"""


async def missing_ms(path, inside):
    job = [sys.executable, "-P", "-c", KILLED]
    words = [*job, path] if inside else [*STREAMPROF, "run", "--no-serve", "--record", path, *job]
    killed_ns = int(subprocess.run(words, capture_output=True).stdout)
    return (killed_ns - max(kernel.end_ns for kernel in await read_all(path, Kernel))) / 1e6


async def many_names(path, names):
    job = [sys.executable, "-P", "-c", NAMES, names]
    async with command("run", "--port", 0, "--history", "32MB", "--record", path, *job) as process:
        sizes = [(usage(process.pid)[1], usage(int(pid))[1]) async for pid in process.stdout]
        await process.wait()
    report = await report_on(path)
    print(f"{report.counts['range']:,} ranges of distinct names, {report.lost} lost")
    for who, megabytes in zip(("streamprof", "the job"), zip(*sizes, strict=True), strict=True):
        print(f"MB of {who}: {[*map(round, megabytes)]}")


async def main(folder):
    for inside in (False, True):
        missing = [await missing_ms(f"{folder}/{inside}{turn}.arrows", inside) for turn in range(KILLS)]
        print(f"killed under {'profile()' if inside else 'run'}: the recording lacks at most {max(missing):.0f} ms")
    await many_names(f"{folder}/names.arrows", 2_000_000)


if __name__ == "__main__":
    os.environ |= environment(build("c++", ROOT / "build/standin"))
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
