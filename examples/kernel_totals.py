"""Sums a recording's kernel time by name, in numpy columns, with no object for each event.

python examples/kernel_totals.py run.arrows
"""

import asyncio
import sys
from collections import Counter

import numpy as np

import streamprof
from streamprof import Kernel


async def main(path: str) -> None:
    totals: Counter[str] = Counter()
    async with streamprof.open(path) as prof:
        async for batch in prof.batches(Kernel):
            codes, names = batch.texts("name")
            for name, total in zip(names, np.bincount(codes, batch.duration_ns, len(names)), strict=True):
                totals[name] += int(total)
    for name, total in totals.most_common(10):
        print(f"{total:>15,} ns  {name!r}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
