"""Runs a program and prints each kernel over a millisecond, as it ends.

python examples/watch_kernels.py python train.py
"""

import asyncio
import sys

import streamprof
from streamprof import Kernel


async def main(command: list[str]) -> int | None:
    async with streamprof.launch(command) as prof:
        async for kernel in prof.events(Kernel, min_duration_ns=1_000_000):
            print(f"{kernel.duration_ns / 1e6:8.2f} ms  grid {kernel.grid}  {kernel.name!r}")
    return prof.exit_status


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
