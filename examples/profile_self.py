"""Profiles ten frames of the frame loop from inside its own process, and checks what they cost.

python examples/profile_self.py
"""

import asyncio
from collections import Counter

from frame_loop import Renderer

import streamprof
from streamprof import ApiCall, Kernel


async def main() -> None:
    renderer = Renderer()
    async with streamprof.profile() as prof:
        kernels, calls = prof.events(Kernel), prof.events(ApiCall)
        for frame in range(10):
            renderer.draw(frame)
        await prof.flush()
        durations = [kernel.duration_ns for kernel in kernels.drain()]
        print(f"{len(durations)} kernels took {sum(durations) / 1e3:.0f} us")
        for group, count in Counter(call.group for call in calls.drain()).items():
            print(f"{count} {group}")


if __name__ == "__main__":
    asyncio.run(main())
