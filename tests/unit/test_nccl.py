"""NCCL's operations become `Collective` events, and `Communicator` events say how far each rank has got."""

import textwrap
from itertools import pairwise

import pytest
from support import trace

from streamprof import Collective, Communicator, Kernel

START = """
from standin.nccl import Nccl
cuda, nccl = Cuda(), Nccl()
world = nccl.init(rank=1, size=4)
"""


@pytest.fixture
def run(program):
    async def run(code, **options):
        done = await trace(*program(START + textwrap.dedent(code) + "\ncuda.synchronize()"), **options)
        done.assert_whole()
        return done

    return run


@pytest.fixture
def begin():
    """Gives an obedient program its `nccl` and `world`."""
    return lambda job: job.say(f"exec({START.replace('cuda, nccl = Cuda(), ', 'nccl = ')!r}, globals())")


def in_order(events):
    return sorted(events, key=lambda event: event.launch_ns)


def numbered(events):
    return [(one.name, one.sequence) for one in in_order(events)]


async def test_every_operation_has_its_whole_size_its_kernels_times_and_its_line(run):
    done = await run("""
        for name in "all_reduce all_gather reduce_scatter all_to_all".split():
            getattr(world, name)(100)
        for name in "broadcast reduce gather scatter send recv".split():
            getattr(world, name)(100, 3)
    """)
    collectives = in_order(done.of(Collective))
    assert [(one.name, one.bytes, one.peer, one.sequence) for one in collectives] == [
        ("all_reduce", 100, -1, 0),
        ("all_gather", 400, -1, 1),
        ("reduce_scatter", 400, -1, 2),
        ("all_to_all", 400, -1, 3),
        ("broadcast", 100, 3, 4),
        ("reduce", 100, 3, 5),
        ("gather", 400, 3, 6),
        ("scatter", 400, 3, 7),
        ("send", 100, 3, 0),
        ("recv", 100, 3, 0),
    ]
    assert {(one.communicator, one.rank, one.size) for one in collectives} == {("0000000000000abc", 1, 4)}
    for one, kernel in zip(collectives, in_order(done.of(Kernel)), strict=True):
        fields = ("start_ns", "end_ns", "gpu", "stream", "correlation_id", "tid", "stack", "site")
        assert [getattr(one, name) for name in fields] == [getattr(kernel, name) for name in fields]
        assert one.stack
        assert one.launch_ns <= kernel.launch_ns


async def test_a_group_spans_all_of_its_kernels_and_pairs_count_apart(run):
    done = await run("""
        other = nccl.init(rank=0, size=2, id=5)
        for _ in range(2):
            with nccl.group():
                world.send(8, 2)
                with nccl.group():
                    world.recv(8, 0, kernels=2)
                cuda.launch("between")
                world.send(8, 0)
                other.all_reduce(8, ns=3e6)
    """)
    collectives, kernels = in_order(done.of(Collective)), in_order(done.of(Kernel, "nccl"))
    calls = [("send", 2), ("recv", 0), ("send", 0), ("all_reduce", -1)]
    assert [(one.name, one.peer, one.sequence) for one in collectives] == [(*c, n) for n in (0, 1) for c in calls]
    span = min(kernel.start_ns for kernel in kernels[:3]), max(kernel.end_ns for kernel in kernels[:3])
    assert {(one.start_ns, one.end_ns) for one in collectives[:4]} == {span}
    assert len({one.stack for one in collectives[:4]}) == 4


@pytest.mark.parametrize("readable", [True, False])
async def test_split_and_non_blocking_communicators_never_get_anothers_rank(run, monkeypatch, readable):
    monkeypatch.setenv("STANDIN_NCCL_MAGIC", str(int(readable)))
    done = await run("""
        late = nccl.init(rank=2, size=3, id=2, blocking=False)
        for comm in [world.split(0, 2, id=1), late, world.split(1, 2, id=3, blocking=False)] * 2:
            comm.all_gather(10, kernels=2)
    """)
    places = [(0, 2, 20), (2, 3, 30), (1, 2, 20)] if readable else [(-1, -1, 0)] * 3
    collectives, kernels = in_order(done.of(Collective)), in_order(done.of(Kernel))
    assert [(one.rank, one.size, one.bytes) for one in collectives] == places * 2
    assert [(int(one.communicator, 16), one.sequence) for one in collectives] == [
        (id, sequence) for sequence in (0, 1) for id in (1, 2, 3)
    ]
    assert [(one.start_ns, one.end_ns) for one in collectives] == [
        (first.start_ns, second.end_ns) for first, second in zip(kernels[::2], kernels[1::2], strict=True)
    ]


async def test_several_ranks_in_one_process_have_no_rank_or_sequence(run):
    done = await run("""
        second = nccl.init(rank=2, size=4, device=1)
        with nccl.group():
            world.all_gather(8)
            second.all_gather(8)
    """)
    assert [(one.rank, one.size, one.sequence, one.bytes) for one in done.of(Collective)] == [(-1, 4, -1, 32)] * 2


async def test_an_nccl_that_names_no_communicator_gives_only_what_is_known(run, monkeypatch):
    monkeypatch.setenv("STANDIN_NCCL", "221")
    done = await run("world.all_reduce(8)")
    assert [(c.communicator, c.rank, c.sequence, c.bytes, c.timed) for c in done.of(Collective)] == [("", -1, -1, 8, 1)]
    assert done.of(Communicator) == []


async def test_calls_without_a_kernel_are_untimed_and_simulated_ones_do_not_count(run):
    done = await run("""
        nccl.init(rank=0, size=1, id=1).broadcast(8)
        world.all_reduce(0)
        with nccl.group(simulate=True):
            world.all_gather(8)
        world.all_reduce(8, kernels=0)
        world.reduce(8)
    """)
    assert [(one.name, one.sequence, one.timed) for one in in_order(done.of(Collective))] == [
        ("broadcast", 0, False),
        ("all_reduce", 0, False),
        ("all_reduce", 1, False),
        ("reduce", 2, True),
    ]


CAPTURE = """
def step():
    cuda.launch()
    world.all_reduce(8)
    with nccl.group():
        world.send(8, 0, kernels=2)
        world.all_gather(8)
graph = cuda.capture(step)
executable = cuda.instantiate(graph)
"""


@pytest.mark.parametrize("options", [{}, {"calls": "driver,runtime", "capture": "collectives,pending"}])
async def test_captured_calls_count_at_each_replay(run, options):
    replays = "cuda.destroy_graph(graph)\ncuda.replay(executable)\ncuda.replay(executable)\nworld.reduce(8)"
    done = await run("world.broadcast(8)" + CAPTURE + replays, **options)
    collectives, kernels = in_order(done.of(Collective)), sorted(done.of(Kernel, "nccl"), key=lambda k: k.start_ns)
    assert numbered(collectives) == [
        ("broadcast", 0),
        *[("all_reduce", 1), ("send", 0), ("all_gather", 2)],
        *[("all_reduce", 3), ("send", 1), ("all_gather", 4)],
        ("reduce", 5),
    ]
    assert [bool(one.graph_id) for one in collectives] == [False, *[True] * 6, False]
    assert (collectives[1].start_ns, collectives[1].stack) == (kernels[1].start_ns, kernels[1].stack)
    assert (collectives[2].start_ns, collectives[2].end_ns) == (kernels[2].start_ns, kernels[3].end_ns)


async def test_an_updated_graph_is_not_reported_with_its_old_sizes(run):
    done = await run(CAPTURE + "cuda.update(executable, graph)\ncuda.replay(executable)\nworld.reduce(8)")
    assert numbered(done.of(Collective)) == [("reduce", -1)]


async def test_counting_goes_on_before_tracing_and_through_a_pause(launched, begin):
    async with launched(paused=True) as (profiler, job):
        events = profiler.events(Collective)
        await begin(job)
        for _ in range(2):
            await job.say("world.all_reduce(8)")
            await profiler.resume()
            await job.say("world.all_gather(8)")
            await profiler.pause()
    assert [(one.name, one.sequence, one.rank) for one in events.drain()] == [("all_gather", n, 1) for n in (1, 3)]


@pytest.mark.parametrize("capture_is_traced", [True, False])
async def test_but_not_once_replays_may_have_been_missed(launched, begin, capture_is_traced):
    async with launched(paused=not capture_is_traced) as (profiler, job):
        events = profiler.events(Collective)
        await begin(job)
        await job.say(f"exec({CAPTURE!r}, globals())")
        await profiler.pause()
        await job.say("cuda.replay(executable)")
        await profiler.resume()
        await job.say("cuda.replay(executable)")
        await profiler.flush()
        await job.say("world.reduce(8)")
    replayed = ["all_reduce", "send", "all_gather"] if capture_is_traced else []
    assert numbered(events.drain()) == [(name, -1) for name in [*replayed, "reduce"]]


async def test_a_stuck_rank_is_reported_while_its_thread_is_blocked(run):
    done = await run("""
        idle = nccl.init(rank=0, size=2, id=1)
        world.all_reduce(8)
        world.broadcast(64, 2, ns=2.3e9)
        world.all_reduce(8)
        cuda.synchronize()
        idle.destroy()
    """)
    (broadcast,) = done.of(Collective, "broadcast")
    world, idle = ([one for one in done.of(Communicator) if one.size == size] for size in (4, 2))
    stuck = [one for one in world if one.name == "broadcast" and one.entered == 3]
    assert len(stuck) >= 2
    assert {(one.sequence, one.bytes, one.peer, one.rank, one.start_ns, one.stack, one.gpu) for one in stuck} == {
        (1, 64, 2, 1, broadcast.launch_ns, broadcast.stack, broadcast.gpu)
    }
    assert all(later.end_ns - earlier.end_ns > 4e8 for earlier, later in pairwise(stuck))
    assert (world[-1].name, world[-1].sequence, world[-1].entered, world[-1].destroyed) == ("", 3, 3, False)
    assert [one.destroyed for one in idle] in ([False, True], [False, False, True])
    assert {(one.name, one.sequence, one.entered) for one in idle} == {("", 0, 0)}


async def test_the_last_state_of_a_job_that_exits_while_stuck_says_so(program):
    done = await trace(*program(START + "world.all_reduce(8, ns=6e10)"))
    assert done.of(Communicator)[-1].name == "all_reduce"
    assert [one.timed for one in done.of(Collective)] == [False]


async def test_a_long_queue_is_bounded_and_keeps_its_oldest(program):
    code = "world.broadcast(8, ns=6e10)\nfor _ in range(66_000): world.all_reduce(8)"
    done = await trace(*program(START + code), calls="none", capture="collectives,pending")
    last = done.of(Communicator)[-1]
    assert (last.name, last.entered, len(done.of(Collective))) == ("broadcast", 66_001, 66_001)


async def test_it_can_be_turned_off_and_needs_nothing_else(run, launched, begin):
    done = await run("world.all_reduce(8)", capture="-collectives")
    assert done.of(Collective) == done.of(Communicator) == []
    async with launched(calls="none", capture="collectives") as (profiler, job):
        events = profiler.events(Collective)
        await begin(job)
        await profiler.flush()
        await job.say("world.all_reduce(8)")
    assert [one.timed for one in events.drain()] == [True]
