"""Programs that call the stand-in NCCL are followed from the collector to the report."""

import signal
import sys

import anyio
import pytest
from support import Conversation

import streamprof

# The stand-in's ranks do not wait for one another, so rank 0's wait is a long kernel.
RANK = """
    from standin.nccl import Nccl
    rank = int(os.environ["RANK"])
    cuda, world = Cuda(), Nccl().init(rank=rank, size=2)
    for _ in range(3):
        world.all_reduce(1000)
    cuda.synchronize()
    if rank == 0:
        world.all_reduce(1000, ns=60e9)
    else:
        {rank_1}
    time.sleep(60)
"""
LAUNCHER = """
import os, subprocess, sys
ranks = [subprocess.Popen(sys.argv[1:], env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"}) for rank in "01"]
sys.stdin.read()
for rank in ranks:
    rank.kill()
    rank.wait()
"""


@pytest.mark.parametrize(
    ("rank_1", "state", "words"),
    [
        ("time.sleep(60)", "absent", ", sleeping."),
        ("world.broadcast(8, ns=60e9)", "mismatch", "Rank 1 entered broadcast number 3 of 8 B instead, at "),
        (f"time.sleep(0.2); os.kill(os.getpid(), {signal.SIGKILL:d})", "dead", "Rank 1 has died."),
    ],
    ids=["absent", "mismatch", "dead"],
)
async def test_the_other_rank_is_named_while_one_waits(program, rank_1, state, words):
    command = [sys.executable, "-c", LAUNCHER, *program(RANK.format(rank_1=rank_1))]
    with Conversation() as launcher:
        async with streamprof.launch(command, stdin=launcher.theirs) as profiler:
            analyzer = profiler.analyze()
            while not (hangs := [one for one in (await analyzer.report(flush=False)).hangs if words in one.text]):
                await anyio.sleep(0.05)
            launcher.end()
    for (hang,) in (hangs, (await analyzer.report()).hangs):
        assert (hang.name, hang.sequence, hang.bytes, hang.reason) == ("all_reduce", 3, 1000, state)
        assert (hang.waiting, hang.absent, words in hang.text) == ([0], [1], True)
