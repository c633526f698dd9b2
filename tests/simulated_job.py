"""The events of a made-up job whose lines and times are known exactly."""

import random
from collections import Counter
from itertools import groupby

from msgspec.structs import replace

from streamprof import ApiCall, Batch, Frame, HostSample, Kernel, Memcpy, Resource
from streamprof.analysis.analysis import Analysis
from streamprof.model import stacks
from streamprof.model.batch import merge_by_kind

US, MS = 10**3, 10**6
FILE = "/home/me/job.py"
TORCH = "/env/lib/python3.12/site-packages/torch"


def site(line):
    return f"{FILE}:{line}"


def origin(line, *inner):
    stack = (Frame(FILE, 1, "<module>"), Frame(FILE, line, "main"), *inner)
    return {"stack": stack, "site": stacks.locate(stack).site}


class Job:
    """One host thread and one GPU stream. `idle` is the true idle time of each line."""

    def __init__(self, pid=7):
        self.now = self.gpu_free = 10**18
        self.pid, self.events, self.idle = pid, [], Counter()
        self._host = []
        self._launches = 0

    def run(self, line, length, *inner, state="", gil_site=""):
        """The host spends some time at a line."""
        start, self.now = self.now, self.now + length
        self._host.append((self.now, (line, inner, state, gil_site)))
        self.idle[site(line)] += max(self.now - max(start, self.gpu_free), 0) * bool(self._launches)

    def launch(self, line, length, name="kernel", tid=None, **fields):
        self._work(Kernel, self._call("cudaLaunchKernel", line, 5 * US, tid), line, length, name, **fields)

    def copy(self, line, length, direction, size, memory="pinned"):
        call = self._call("cudaMemcpyAsync", line, 5 * US)
        self._work(Memcpy, call, line, length, "Memcpy", direction=direction, bytes=size, src_memory=memory)

    def replay(self, line, lengths, call_ns=10 * US):
        call = self._call("cudaGraphLaunch", line, call_ns)
        for node, length in enumerate(lengths):
            self._work(Kernel, call, 90, length, f"node {node % 7}", graph_id=1)

    def load_module(self):
        self.events.append(Resource("module", self.now, self.now, self.pid, action="created"))

    def _work(self, kind, call, line, length, name, **fields):
        start = max(self.now, self.gpu_free)
        self.gpu_free, self._launches = start + length, self._launches + 1
        fields = origin(line) | {"gpu": "gpu", "launch_ns": call.start_ns, "tid": call.tid} | fields
        self.events.append(kind(name, start, self.gpu_free, self.pid, **fields))

    def synchronize(self, line):
        self._call("cudaStreamSynchronize", line, max(self.gpu_free - self.now, 0) + 3 * US)

    def _call(self, name, line, length, tid=None):
        call = ApiCall(name, self.now, self.now + length, self.pid, tid=tid or self.pid, **origin(line))
        self.events.append(call)
        self.run(line, length)
        return call

    def samples(self, interval=10 * MS):
        seen, time, jitter = [], 10**18, random.Random(0)
        for end, doing in self._host:
            while time < end:
                seen.append((time, doing))
                time += interval + jitter.randrange(-interval // 20, interval // 20)
        runs = [(doing, [at for at, _ in group]) for doing, group in groupby(seen, key=lambda sample: sample[1])]
        ends = [times[0] for _, times in runs[1:]] + [time]
        for ((line, inner, state, gil_site), times), end in zip(runs, ends, strict=True):
            fields = origin(line, *inner) | {"samples": len(times), "tid": self.pid, "gil_site": gil_site}
            yield HostSample("main", times[0], end, self.pid, reason=stacks.reason_of(fields["stack"], state), **fields)

    def forget_stacks(self):
        """Leaves what a recording without stacks would have. Its batches must then not be `sampled`."""
        blank = {"stack": (), "site": "", "stage": "", "operator": ""}
        self.events = [replace(one, **blank) if hasattr(one, "stack") else one for one in self.events]

    def analysed(self, *more, stacks=True, **options):
        if not stacks:
            self.forget_stacks()
        analysis = Analysis(**options)
        for batch in self.batches(*more, sampled=stacks):
            analysis.add(batch)
        return analysis

    def batches(self, *more, sampled=True, rows=1000):
        events = sorted([*self.events, *(self.samples() if sampled else ()), *more], key=lambda event: event.end_ns)
        for start in range(0, len(events), rows):
            kinds = groupby(
                sorted(events[start : start + rows], key=lambda event: event.kind), lambda event: event.kind
            )
            yield from merge_by_kind(Batch.of(list(group)) for _, group in kinds)
