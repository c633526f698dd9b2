"""How much of a killed program's work its recording lacks, with the real collector driven by the stand-in.

python tests/benchmarks/killed.py
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from standin.build import build, environment
from support import ROOT, STREAMPROF, read_all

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


async def missing_ms(path, inside):
    job = [sys.executable, "-P", "-c", KILLED]
    words = [*job, path] if inside else [*STREAMPROF, "run", "--no-serve", "--record", path, *job]
    killed_ns = int(subprocess.run(words, capture_output=True).stdout)
    return (killed_ns - max(kernel.end_ns for kernel in await read_all(path, Kernel))) / 1e6


async def main(folder):
    for inside in (False, True):
        missing = [await missing_ms(f"{folder}/{inside}{turn}.arrows", inside) for turn in range(KILLS)]
        print(f"killed under {'profile()' if inside else 'run'}: the recording lacks at most {max(missing):.0f} ms")


if __name__ == "__main__":
    os.environ |= environment(build("c++", ROOT / "build/standin"))
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
