"""What streamprof costs beside a bare CUPTI client, torch.profiler and Nsight Systems, and how soon its events arrive.

    python tests/benchmarks/peers.py [--tools streamprof,floor] [--workloads storm,resnet] [--seconds 60] [--standin]

Each tool has a process, and they take short turns on one pinned core. A slowdown is the median step over an unprofiled
process's in the same round, and then the median of the rounds. Processes differ even untraced, so the figure in
brackets is that slowdown over the same process's before tracing began. Tools that trace from the start have none.
"""

import asyncio
import math
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
import numpy as np
from jobs import ON_STANDIN, add_list, parser_for
from turns import Floor, Nsight, Streamprof, Tool, TorchProfiler, figure, heading, ratio, row, running, take_turns

BEGAN = time.monotonic()
TOOLS = {
    "floor": Floor(),
    "streamprof": Streamprof(),
    "no_stacks": Streamprof(capture="-stacks,-operators,-host_samples"),
    "whole_graphs": Streamprof(starts_late=False, graphs="whole"),
    "torch": TorchProfiler(),
    "torch_stacks": TorchProfiler(with_stack=True),
    "nsys": Nsight(),
}
NEED_A_GPU = ("torch", "torch_stacks", "nsys")
# How the time is shared. The workloads that are bound by the host are the noisiest.
WEIGHTS = {"storm": 4, "eager_llm": 5, "resnet": 6, "llm_graph": 1.5, "queued": 1.5, "tiny_graph": 1, "train": 3}
UNTRACED_SHARE = 0.36
SECONDS_FOR_DELAYS, SECONDS_TO_STOP, SECONDS_TO_CLOSE = 10, 2, 3


async def rounds(tools, names, deadline):
    """Yields each workload's name, its cell for the unprofiled job, and the other tools' slowdowns."""
    for index, name in enumerate(names):
        if name in tools["unprofiled"].workloads:
            share = WEIGHTS[name] / sum(WEIGHTS[later] for later in names[index:])
            turns = await take_turns(tools, name, (deadline - time.monotonic()) * share)
            unprofiled = turns.pop("unprofiled")
            cell = f"{figure(np.median(unprofiled) / 1e6, '.2f')} ({len(unprofiled)})"
            yield name, cell, {title: ratio(steps, unprofiled) for title, steps in turns.items()}


async def slowdowns(tools, names, deadline):
    """Returns the megabytes that each job had before tracing."""
    late, before = {title: tool for title, tool in tools.items() if tool.starts_late}, {}
    heading("Before tracing, over unprofiled", ["ms (rounds)", *list(late)[1:]])
    now = time.monotonic()
    async for name, cell, before[name] in rounds(late, names, now + (deadline - now) * UNTRACED_SHARE):
        row(name, [cell, *map(figure, before[name].values())])

    megabytes = {title: await tool.attempt(tool.job.call("megabytes")) for title, tool in late.items()}
    await asyncio.gather(*(tool.attempt(tool.start(), timeout=20) for tool in tools.values()))
    heading("Slowdown (over its own before tracing)", ["ms (rounds)", *list(tools)[1:]])
    async for name, cell, after in rounds(tools, names, deadline):
        own = {title: after[title] / before[name].get(title, math.nan) for title in after}
        row(name, [cell, *(f"{figure(after[title])} ({figure(own[title])})" for title in after)])
    return megabytes


async def recordings(tools):
    ours = {title: tools[title] for title in ("streamprof", "no_stacks") if title in tools}
    sizes = await asyncio.gather(*(tool.attempt(tool.recorded_bytes()) for tool in ours.values()))
    heading("Recording of the same steps", ["bytes", "over the last row"])
    for title, size in zip(ours, sizes, strict=True):
        row(title, [figure(size, ",.0f"), figure(size / sizes[-1])])


async def delays(tools, names):
    for title in tools.keys() & {"no_stacks", "whole_graphs"}:
        tools[title].close_page()
    heading("From a kernel's end to a subscriber", ["ms"])
    tool = tools["streamprof"]
    percentiles = dict.fromkeys([*(name for name in names if name in tool.workloads), "long_queue"], 99)
    for name, percentile in (percentiles | {"beside": 95}).items():
        row(f"{name}, p{percentile}", [figure(await tool.attempt(tool.delay_ms(name, percentile), name), ".0f")])


async def stop(title, tool, megabytes):
    async def timed():
        began = time.perf_counter()
        try:
            await asyncio.wait_for(tool.stop(), SECONDS_TO_STOP)
        except TimeoutError:
            return f"over {SECONDS_TO_STOP * 1000}"
        return f"{(time.perf_counter() - began) * 1000:.0f}"

    added = await tool.attempt(tool.job.call("megabytes")) - megabytes
    ms = await tool.attempt(timed()) if title != "torch_stacks" else "not tried"
    row(title, [figure(added, ".0f"), ms if tool.works else "-"])


async def main(options, folder):
    tools = {"unprofiled": Tool()} | {title: TOOLS[title] for title in options.tools}
    async with running(tools, options.workloads, folder):
        print(f"Ready after {time.monotonic() - BEGAN:.0f} s.", flush=True)
        tools = {title: tool for title, tool in tools.items() if tool.works}
        reserved = SECONDS_FOR_DELAYS * ("streamprof" in tools) + SECONDS_TO_STOP + SECONDS_TO_CLOSE
        megabytes = await slowdowns(tools, options.workloads, BEGAN + options.seconds - reserved)
        if "streamprof" in tools:
            await recordings(tools)
            await delays(tools, options.workloads)
        heading("", ["MB added to the job", "ms to stop"])
        await asyncio.gather(*(stop(title, tools[title], held) for title, held in megabytes.items()))
    print(f"\nDone after {time.monotonic() - BEGAN:.0f} s.")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    add_list(parser, "--tools", TOOLS, [title for title in TOOLS if not (ON_STANDIN and title in NEED_A_GPU)])
    parser.add_argument("--seconds", type=float, default=118, help="the time for the whole run, start-up included")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asyncio.run(main(parser.parse_args(), folder))
