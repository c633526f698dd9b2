"""What the commands cost on a large recording with stacks, and how large a quiet job's recording is.

    python tests/benchmarks/recordings.py [MILLIONS [CASE...]]

The recording is a real one, repeated, with 300 stacks of 40 frames. A command's time includes starting Python.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from unittest import mock

import numpy as np
from synthetic import model_stacks, repeated, steady_state, with_stacks
from websockets.asyncio.client import connect

import streamprof
from streamprof import ApiCall, Batch, HostSample, Kernel, Process
from streamprof.formats import recording_writer
from streamprof.formats.export import Export
from streamprof.formats.files import Files

STACKS = 300
EXPORTED_EVENTS = 1_000_000


def record(path, events):
    """Returns the recording's length in seconds."""
    located, writer, first, last = model_stacks(STACKS), recording_writer.create_recording(path), 0, 0
    tenths = repeated(events)
    # Each write has about a quarter of a second, as under `run`.
    while batches := [batch for tenth in islice(tenths, 3) for batch in tenth]:
        first, last = first or min(batch.span()[0] for batch in batches), max(batch.span()[1] for batch in batches)
        writer.write(list(with_stacks(batches, located)))
    writer.close()
    return (last - first) / 1e9


def timed(title, *arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "streamprof", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{title}: {cpu:.1f} s of CPU, {wall:.1f} s in all", flush=True)


def exports(folder, *_):
    record(path := f"{folder}/small.arrows", EXPORTED_EVENTS)
    for extension in (".pftrace", ".json", ".json.gz", ".parquet", ".arrows"):
        timed(f"export of a million events to {extension}", "export", path, "-o", output := f"{folder}/out{extension}")
        print(f"  {(size := os.path.getsize(output)) / 1e6:.0f} MB, {size / os.path.getsize(path):.1f}x the recording")
        os.unlink(output)
    timed("tail of a million events", "tail", path)


def ranks(folder, *_):
    kernels = next(batch for batch in steady_state()[0] if batch.type is Kernel)
    for count in (250, 500, 1000):
        processes = Batch.of([Process(pid=rank + 1, rank=rank) for rank in range(count)])
        work = kernels.select(np.arange(100 * count) % len(kernels)).replace(pid=np.arange(100 * count) % count + 1)
        export = Export(f"{folder}/{count}-{{rank}}.json", overwrite=False, is_input=lambda _: False)
        export.write([processes])
        began = time.process_time()
        export.write([work])
        print(f"a write of 100 kernels to each of {count} ranks: {time.process_time() - began:.2f} s of CPU")
        export.abandon()


def span(folder, path, seconds):
    options = "--from", f"{seconds / 2:.3f}s", "--to", f"{seconds / 2 + 0.1:.3f}s"
    timed("export of 0.1 s", "export", path, "-o", f"{folder}/span.json", *options)
    timed("tail of 0.1 s", "tail", path, *options)
    timed("report of 0.1 s", "report", path, *options)


def read_seconds(path):
    began = time.process_time()
    with closing(Files([path])) as files:
        events = sum(map(len, files))
    return events, time.process_time() - began


def report(folder, path, seconds):
    print("decoding {:,} events: {:.1f} s of CPU".format(*read_seconds(path)))
    timed("report", "report", path)


def view(folder, path, seconds):
    async def run():
        began = time.perf_counter()
        async with streamprof.open(path) as profiler:
            url = (await profiler.serve()).replace("http", "ws").replace("/?", "/view?")
            async with connect(url, max_size=None) as page:

                async def ask(question, **fields):
                    await page.send(json.dumps({"ask": question, **fields}))
                    return json.loads(await page.recv())["answer"]

                while not (overview := await ask("overview", width=700)) or overview["end"] < 0.99 * seconds * 1e9:
                    await asyncio.sleep(0.1)
                print(f"view: a whole overview after {time.perf_counter() - began:.1f} s")
                while not (await ask("status"))["ended"]:
                    await asyncio.sleep(0.1)
                await profiler.analyze().report()
                print(
                    f"view: all read after {time.perf_counter() - began:.1f} s, {time.process_time() - cpu:.1f} of CPU"
                )
                began = time.process_time()
                await ask("figures", span=[seconds * 0.25e9, seconds * 0.75e9])
                print(f"view: figures for half the run in {time.process_time() - began:.1f} s of CPU")

    cpu = time.process_time()
    asyncio.run(run())


def quiet_writes(seconds, interval, samples_a_second):
    """Yields the time and the batches of each write, for 20 launches a second and runs of equal host samples."""
    batches, start, _ = steady_state()
    located, choose = model_stacks(STACKS), random.Random(0)
    kernels, calls = (next(batch for batch in batches if batch.type is kind) for kind in (Kernel, ApiCall))
    step, events = 10**9 // samples_a_second, {Kernel: [], ApiCall: [], HostSample: []}
    for number in range(20 * seconds):
        at, row = start + number * 50_000_000 + choose.randrange(10**6), np.array([number % 20])
        call = calls.select(row).replace(start_ns=at, end_ns=at + choose.randrange(9999), correlation_id=number)
        kernel = kernels.select(row).replace(launch_ns=at, correlation_id=number)
        at += choose.randrange(9999)
        for batch in with_stacks([call, kernel.replace(start_ns=at, end_ns=at + choose.randrange(9999))], located[:20]):
            events[batch.type].append(batch)
    for at in range(start, start + seconds * 10**9, step):
        text, site, _ = located[min(int(choose.expovariate(1 / 30)), STACKS - 1)]
        fields = {"start_ns": at, "end_ns": at + step, "pid": 1, "tid": 1, "samples": 100 // samples_a_second}
        events[HostSample].append(Batch(HostSample, 1, fields | {"stack": text, "site": site, "reason": "python"}))
    whole = [Batch.concat(own) for own in events.values()]
    for turn in range(round(seconds / interval)):
        yield turn * interval, [b.select((b["start_ns"] - start) // round(interval * 1e9) == turn) for b in whole]


def quiet(folder, *_):
    seconds = 100
    for samples, host in ((4, "mostly asleep"), (100, "at a new line for every sample")):
        for interval, mode in ((0.25, "under run"), (0.06, "in process")):
            with mock.patch.object(recording_writer, "time") as clock:
                clock.monotonic.return_value = 0
                writer = recording_writer.create_recording(path := f"{folder}/{samples}{mode}.arrows", journal=True)
                for clock.monotonic.return_value, batches in quiet_writes(seconds, interval, samples):
                    writer.write(batches)
                writer.close()
            print(
                f"quiet, host {host}, {mode}: {os.path.getsize(path) * 3600 / seconds / 1e6:.1f} MB an hour;", end=" "
            )
            print("{:,} events read in {:.2f} s of CPU".format(*read_seconds(path)))


CASES = {case.__name__: case for case in (exports, ranks, quiet, span, report, view)}

if __name__ == "__main__":
    chosen = sys.argv[2:] or list(CASES)
    with tempfile.TemporaryDirectory() as scratch:
        large, length = f"{scratch}/large.arrows", 0
        if {"span", "report", "view"}.intersection(chosen):
            length = record(large, float([*sys.argv, 50][1]) * 1e6)
            print(f"the recording has {length:.0f} s in {os.path.getsize(large) / 1e6:.0f} MB")
        for name in chosen:
            CASES[name](scratch, large, length)
