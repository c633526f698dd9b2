"""Reading a large Kineto trace, side by side with HolisticTraceAnalysis.

    python tests/benchmarks/traces.py TRACE.json.gz

The trace is repeated end to end to pass 200 MB and, for streamprof alone, 2 GB.
Each tool runs in a process of its own, from its start; the best of three counts.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STREAMPROF = [sys.executable, "-P", "-m", "streamprof"]
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""


def repeat(text, times, folder):
    """Writes the trace with its events repeated, each time later and with other ids, but spelt as they were."""
    start = text.index("[", text.index('"traceEvents"')) + 1
    end = json.JSONDecoder().raw_decode(text, start - 1)[1] - 1
    stamps = [int(stamp) for stamp in re.findall(r'"ts": (\d+)', text)]
    steps = {"ts": max(stamps) - min(stamps) + 1000, "correlation": 10**6, "id": 10**6}
    folder.mkdir()
    with open(folder / "trace.json", "w") as file:
        file.write(text[:start])
        for n in range(times):
            shifted = re.sub(
                r'"(ts|correlation|id)": (\d+)',
                lambda m, n=n: f'"{m[1]}": {int(m[2]) + n * steps[m[1]]}',
                text[start:end],
            )
            file.write("," * (n > 0) + shifted)
        file.write(text[end:])
    return folder


def cost(*command, runs=3):
    """Seconds and peak bytes."""
    costs = []
    for _ in range(runs):
        began = time.perf_counter()
        # Through GNU time, or the peak would start from this process's.
        timed = ["/usr/bin/time", "-f", "%M", *map(os.fspath, command)]
        done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        costs.append((time.perf_counter() - began, int(done.stderr.split()[-1]) * 1024))
    return min(costs)


if __name__ == "__main__":
    with gzip.open(sys.argv[1], "rt") as source, tempfile.TemporaryDirectory() as scratch:
        text = source.read()
        tenth = -(-20_000_000 // len(text))
        small, large = (repeat(text, times, Path(scratch) / str(times)) for times in (tenth, tenth * 10))
        size = (large / "trace.json").stat().st_size
        ours, theirs = cost(*STREAMPROF, "report", large), cost(sys.executable, "-c", HTA, large)
        print(f"{size / 1e6:.0f} MB: streamprof {ours[0]:.1f} s and {ours[1] / 1e6:.0f} MB", end="; ")
        print(f"HolisticTraceAnalysis {theirs[0]:.1f} s and {theirs[1] / 1e6:.0f} MB")
        print(f"{theirs[0] / ours[0]:.1f}x as fast, in {ours[1] / theirs[1]:.2f} of the memory")
        print(f"ten times the events take {ours[0] / cost(*STREAMPROF, 'report', small)[0]:.1f}x the time")
        huge = repeat(text, -(-2_000_000_000 // len(text)), Path(scratch) / "huge")
        seconds, peak = cost(*STREAMPROF, "report", huge, runs=1)
        print(f"{(huge / 'trace.json').stat().st_size / 1e9:.1f} GB: {seconds:.0f} s and {peak / 1e6:.0f} MB")
