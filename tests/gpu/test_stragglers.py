"""With real NCCL, the rank that the others wait for is named, with its line."""

import anyio
from support import TORCHRUN, shared

import streamprof

LAUNCHER = [*map(str, TORCHRUN), "--standalone", "--local-addr", "127.0.0.1"]


def cause_in(path):
    """The end of the site of the line that is marked as the cause."""
    with open(path) as source:
        (line,) = (number for number, text in enumerate(source, 1) if text.rstrip().endswith("# cause"))
    return f"/{str(path).rpartition('/')[2]}:{line}"


async def test_the_first_finding_names_the_sleeping_rank_and_its_line():
    job = shared("jobs/ddp.py")
    async with streamprof.launch([*LAUNCHER, str(job)]) as profiler:
        analyzer = profiler.analyze()
    report = await analyzer.report()
    print(report)
    assert profiler.returncode == 0
    first = report.findings[0]
    assert (first.id, first.title) == ("straggler", "Rank 1 holds the others up")
    assert first.sites[0].endswith(cause_in(job))
    # It sleeps for 50 ms in each of 30 steps, of which the first few are start-up.
    assert 1.2e9 < first.at_stake_ns < 1.8e9
    assert all(one.at_stake_ns < first.at_stake_ns / 2 for one in report.findings if one.id.startswith("communication"))
    assert [row.rank for row in report.ranks] == [0, 1]
    assert {(row.size, row.matched == row.count) for row in report.collectives} == {(2, True)}
    assert report.hangs == []


async def test_a_rank_that_is_five_seconds_late_is_named_while_it_is_late(python):
    _, job = python("late_rank")
    seen = []
    async with streamprof.launch([*LAUNCHER, job]) as profiler:
        analyzer = profiler.analyze()

        async def watch():
            while True:
                # A flush would wait for the all-reduce.
                seen.extend(one for one in (await analyzer.report(flush=False)).hangs if one.bytes == 25_000_000)
                await anyio.sleep(0.1)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            await profiler.wait()
            tasks.cancel_scope.cancel()
    report = await analyzer.report()
    print(*(hang.text for hang in seen), report, sep="\n")
    assert profiler.returncode == 0
    named = [hang for hang in seen if hang.culprits and hang.culprits[0].site.endswith(cause_in(job))]
    first = named[0]
    assert (first.name, first.sequence, first.reason) == ("all_reduce", 10, "absent")
    assert (first.waiting, first.absent) == ([0], [1])
    assert first.duration_ns < 2e9
    assert report.hangs == []
    assert report.findings[0].title == "Rank 1 holds the others up"
    assert report.findings[0].sites[0].endswith(cause_in(job))
