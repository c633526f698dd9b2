"""Reading an export of Nsight Systems, side by side with a Kineto trace of the same work.

    python tests/benchmarks/nsight.py [EVENTS]

The work is steps of 1,000 launches, each in a range. The trace has only the fields that the export has, and no flow
events or operators, so it is quicker to read than a real one. Both run `streamprof report`, whose results must agree.
"""

import json
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from made_up_exports import CALLS, KERNELS, NVTX, START, NsightExport
from made_up_traces import complete
from support import STREAMPROF

LAUNCHES, STEP_US = 1000, 11_000
NAMES = [f"void at::native::vectorized_elementwise_kernel<4, Functor{n}<float> >(int, char*)" for n in range(40)]
# Each launch's number, start, length and name. Times are in microseconds.
STEP = [(n + 1, 100 + 10 * n, 1 + n % 7, NAMES[n % len(NAMES)]) for n in range(LAUNCHES)]


def write_export(path, steps):
    export = NsightExport()
    export.range("step", 50_000, (STEP_US - 50) * 1000)
    for number, start, length, name in STEP:
        export.call("cudaLaunchKernel_v7000", (start - 8) * 1000, (start - 3) * 1000, number)
        export.kernel(start * 1000, (start + length) * 1000, number, name)
    shifts = {"start": STEP_US * 1000, "end": STEP_US * 1000, "correlationId": LAUNCHES}
    with closing(sqlite3.connect(export.write(path))) as connection, connection:
        for table in (CALLS, KERNELS, NVTX):
            rows = export.tables[table]
            columns = ", ".join(f"{name} + ?1 * {shifts[name]}" if name in shifts else name for name in rows[0])
            repeat = f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE rowid <= {len(rows)}"
            connection.executemany(repeat, ([step] for step in range(1, steps)))


def write_trace(path, steps):
    shape = {"grid": [2, 3, 4], "block": [128, 1, 1], "registers per thread": 32, "shared memory": 80}
    place = {"device": 0, "context": 1, "stream": 7}
    with open(path, "w") as file:
        file.write(f'{{"baseTimeNanoseconds": {START}, "traceEvents": [')
        for step in range(steps):
            events = [complete("user_annotation", "step", step * STEP_US + 50, STEP_US - 100)]
            for number, start, length, name in STEP:
                at, id = step * STEP_US + start, step * LAUNCHES + number
                events.append(complete("cuda_runtime", "cudaLaunchKernel", at - 8, 5, correlation=id))
                events.append(complete("kernel", name, at, length, 0, 7, correlation=id, **place, **shape))
            file.write("," * (step > 0) + json.dumps(events)[1:-1])
        file.write("]}")


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def report(title, path):
    cpu, began = cpu_seconds(), time.perf_counter()
    # Through GNU time, or the peak would start from this process's.
    command = ["/usr/bin/time", "-f", "%M", *STREAMPROF, "report", "--json", path]
    done = subprocess.run(command, capture_output=True, check=True)
    cells = [path.stat().st_size / 1e6, cpu_seconds() - cpu, time.perf_counter() - began]
    print(f"| {title} |", "{:,.0f} | {:.1f} | {:.1f} |".format(*cells), int(done.stderr.split()[-1]) // 1000, "|")
    figures = json.loads(done.stdout)
    return [figures[key] for key in ("counts", "total_ns", "kernels", "ranges")], figures["devices"][0]["idle_causes"]


if __name__ == "__main__":
    steps = int(float(sys.argv[1]) if sys.argv[1:] else 1e7) // (2 * LAUNCHES)
    with tempfile.TemporaryDirectory() as folder:
        write_export(export := Path(folder, "a.sqlite"), steps)
        write_trace(trace := Path(folder, "a.json"), steps)
        print(f"| {steps * (2 * LAUNCHES + 1):,} events | File, MB | CPU seconds | Seconds | Peak memory, MB |")
        assert report("Nsight Systems", export) == report("Kineto", trace)
