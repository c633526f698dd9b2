"""Real NCCL gives exact operations, sizes and sequence numbers. One job serves all the tests."""

import asyncio
import sys
from pathlib import Path

import pytest
from support import TORCHRUN, trace

from streamprof import Collective, Communicator, Kernel

LINEAR_BYTES = (256 * 256 + 256) * 4
PARTS = ("ddp", "fsdp", "pairs", "replays", "late", "non_blocking")


@pytest.fixture(scope="module")
def job():
    program = Path(__file__).parent / "programs/collectives.py"
    command = ["timeout", "-k", 5, 90, *TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", program]
    return asyncio.run(trace(*command))


def part_of(event):
    return next((frame.function for frame in event.stack if frame.function in PARTS), "")


@pytest.fixture
def calls(job):
    """Gives a rank's collectives in one part of the program. What the job gave is printed if the test fails."""
    collectives = sorted(job.of(Collective), key=lambda one: (one.pid, one.launch_ns))
    print(job.output[-3000:], job.profiler.notices, file=sys.stderr)

    def calls(part, rank):
        print(part, "of", len(collectives), "in all, with", len(job.of(Kernel, "nccl")), "kernels")
        ids = {one.communicator for one in collectives if part_of(one) == part}
        (pid,) = (process.pid for process in job.profiler.processes if process.rank == rank)
        found = [one for one in collectives if one.pid == pid and one.communicator in ids]
        for c in found or collectives[:20]:
            print(
                c.communicator, c.rank, c.size, c.name, c.sequence, c.bytes, c.peer, c.duration_ns, c.graph_id, c.site
            )
        assert len(ids) == 1
        assert {(one.rank, one.size, one.timed) for one in found} == {(rank, 2, True)}
        return found

    return calls


def described(collectives):
    return [(one.name, one.bytes, one.sequence) for one in collectives]


def test_every_kernel_of_nccls_is_in_a_collective(job):
    job.assert_whole()
    spans = {(one.pid, one.start_ns, one.end_ns) for one in job.of(Collective)}
    assert spans == {(kernel.pid, kernel.start_ns, kernel.end_ns) for kernel in job.of(Kernel, "ncclDevKernel")}


def test_ddp(calls):
    first, second = calls("ddp", 0), calls("ddp", 1)
    assert described(first) == described(second)
    assert [one.sequence for one in first] == list(range(len(first)))
    assert [one.bytes for one in first if one.name == "all_reduce"] == [LINEAR_BYTES] * 3
    assert ("broadcast", LINEAR_BYTES, 0) in [(one.name, one.bytes, one.peer) for one in first]


@pytest.mark.parametrize("rank", [0, 1])
def test_fsdp(calls, rank):
    assert described(calls("fsdp", rank)) == [
        (name, LINEAR_BYTES, sequence) for sequence, name in enumerate(["all_gather", "reduce_scatter"] * 3)
    ]


@pytest.mark.parametrize("rank", [0, 1])
def test_sends_and_receives_in_a_group(calls, rank):
    found = calls("pairs", rank)
    sizes = {"send": 4 * (100 + rank), "recv": 4 * (101 - rank)}
    assert described(found) == [(name, size, turn) for turn in range(3) for name, size in sizes.items()]
    assert {one.peer for one in found} == {1 - rank}
    assert [one.end_ns for one in found[::2]] == [one.end_ns for one in found[1::2]]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_captured_all_reduce(calls, rank):
    found = calls("replays", rank)
    assert described(found) == [("all_reduce", size, n) for n, size in enumerate([40, 4000, 4000, 4000, 40])]
    assert [bool(one.graph_id) for one in found] == [False, True, True, True, False]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_non_blocking_communicator(calls, rank):
    assert described(calls("non_blocking", rank)) == [("all_gather", 40, sequence) for sequence in range(3)]


def test_a_rank_that_waits_is_seen_waiting(job, calls):
    waiting = calls("late", 0)[1]
    during = [
        one
        for one in job.of(Communicator)
        if one.communicator == waiting.communicator and waiting.launch_ns + 2e8 < one.end_ns < waiting.end_ns - 2e8
    ]
    states = [(one.rank, one.name, one.sequence, one.entered, one.site) for one in during]
    print(*states, sep="\n")
    assert states.count((0, "all_reduce", 1, 2, waiting.site)) >= 2
    assert set(states) <= {(0, "all_reduce", 1, 2, waiting.site), (1, "", 1, 1, "")}
