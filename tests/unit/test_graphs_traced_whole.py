"""With `graphs="whole"` a replay is one event, and a graph from before never crashes the job or goes missing."""

import textwrap

import pytest
from support import printed, trace, write_recording

import streamprof
from streamprof import Collective, Communicator, Graph, Kernel, Pending, Range, SettingsError

START = """
import streamprof
from standin.cuda import DEVICE, DTOD
cuda = Cuda()
def built(work):
    graph = cuda.capture(work)
    executable = cuda.instantiate(graph)
    cuda.destroy_graph(graph)
    return executable
"""


@pytest.fixture
def run(program):
    async def run(code, **options):
        done = await trace(*program(START + textwrap.dedent(code) + "\ncuda.synchronize()"), graphs="whole", **options)
        assert (done.profiler.returncode, done.profiler.lost) == (0, 0), done.output
        return done

    return run


@pytest.mark.parametrize("on_host", ["0", "1"])
async def test_a_replay_is_one_event_with_its_launch_and_its_nodes(run, monkeypatch, on_host):
    monkeypatch.setenv("STANDIN_HOST_NODES", on_host)
    done = await run("""
        def step():
            cuda.launch("_Z5firstv", count=3)
            cuda.copy(DTOD, DEVICE, DEVICE, 8)
            cuda.set(0, 8)
        executable = built(step)
        cuda.launch("eager")
        with streamprof.range("replays"):
            for _ in range(2):
                cuda.replay(executable)
    """)
    done.assert_whole()
    (eager,), graphs, (replays,) = done.of(Kernel), done.of(Graph), done.of(Range)
    assert [call.name for call in done.callers(graphs)] == ["cudaGraphLaunch"] * 2
    assert {(one.stack[-1].function, one.range, one.gpu, one.name) for one in graphs} == {
        ("replay", "replays", eager.gpu, f"Graph {graphs[0].graph_id}")
    }
    assert [(node.name, node.count) for node in graphs[1].nodes] == [("first()", 3), ("Memcpy", 1), ("Memset", 1)]
    assert graphs[1].nodes[0].site == eager.site
    assert (replays.kernels, replays.gpu_ns) == (6, sum(one.duration_ns for one in graphs))


async def test_the_nodes_of_a_huge_graph_are_bounded_and_stored_once(run, tmp_path):
    done = await run("""
        executable = built(lambda: [cuda.launch(f"kernel{i % 1000}" + "x" * 200, ns=1) for i in range(3000)])
        for _ in range(20):
            cuda.replay(executable)
    """)
    graphs = done.of(Graph)
    assert (len(graphs), len(graphs[0].nodes), sum(node.count for node in graphs[0].nodes)) == (20, 256, 3000)
    once = write_recording(tmp_path / "a.arrows", *([one] for one in graphs)).stat().st_size
    bare = write_recording(tmp_path / "b.arrows", *([Graph(start_ns=one.start_ns)] for one in graphs)).stat().st_size
    assert once - bare < 20_000


async def test_thousands_of_graphs_keep_their_own_nodes(run):
    done = await run(
        """
        executables = [built(lambda: cuda.launch(f"{i}")) for i in range(2100)]
        for i, executable in enumerate(executables * 2):
            cuda.replay(executable)
            if i % 200 == 0:
                time.sleep(0.05)
        """,
        calls="none",
        capture="none",
    )
    named = [(one.graph_id - done.of(Graph)[0].graph_id, one.nodes[0].name) for one in done.of(Graph) if one.nodes]
    assert len(done.of(Graph)) == 4200
    assert len(named) > 2100
    assert [pair for pair in named if pair[0] != 2 * int(pair[1])] == []


async def test_a_long_replay_is_pending_and_its_collectives_are_counted_but_not_timed(run):
    done = await run("""
        from standin.nccl import Nccl
        world = Nccl().init(rank=0, size=2)
        cuda.replay(built(lambda: [world.all_reduce(8, ns=1.2e9), world.broadcast(8)]))
        world.reduce(8)
    """)
    (graph,) = done.of(Graph)
    assert {(one.name, one.stack) for one in done.of(Pending) if one.what == "graph"} == {(graph.name, graph.stack)}
    assert [(one.name, one.sequence) for one in done.of(Collective)] == [("reduce", 2)]
    states = [(one.name, one.sequence, one.entered) for one in done.of(Communicator)]
    assert ("all_reduce", 0, 3) in states
    assert states[-1] == ("", 3, 3)


async def test_flush_waits_for_a_replay_and_a_pause_is_refused(launched):
    async with launched(graphs="whole") as (profiler, job):
        graphs = profiler.events(Graph)
        await job.say("cuda.replay(cuda.instantiate(cuda.capture(lambda: cuda.launch(ns=1e8))))")
        with pytest.raises(SettingsError, match="whole graphs cannot be paused"):
            await profiler.pause()
        await profiler.flush()
        assert [one.duration_ns for one in graphs.drain()] == [10**8]


@pytest.mark.parametrize("options", [{"paused": True}, {"detach": True}, {"budget": 0.01}, {"graphs": "hole"}])
async def test_settings_that_would_turn_it_off_are_refused(options):
    with pytest.raises(SettingsError, match="whole"):
        async with streamprof.profile(**{"graphs": "whole"} | options):
            pass


async def test_a_cupti_that_cannot_do_it_traces_nodes(run, monkeypatch):
    monkeypatch.setenv("STANDIN_CUPTI", "22")
    done = await run("cuda.replay(built(cuda.launch))")
    assert (len(done.of(Kernel)), len(done.of(Graph))) == (1, 0)
    assert ["not whole: CUPTI 12.4" in notice for notice in done.profiler.notices] == [True]


IN_PROCESS = """
import asyncio, json, streamprof
seen, executables = [], []
def build():
    cuda = Cuda()
    cuda.create_context()
    executables.append(cuda.instantiate(cuda.capture(cuda.launch)))
def replay():
    for executable in executables:
        Cuda().replay(executable)
async def profiled(*actions, graphs="whole"):
    async with streamprof.profile(graphs=graphs) as profiler:
        events = profiler.events(streamprof.GpuWork)
        for action in actions:
            action()
    notices = [notice for notice in profiler.notices if "raphs are" in notice]
    seen.append([[event.kind for event in events.drain()], [notice.split(":")[0][:30] for notice in notices]])
def profile(*actions, **options):
    asyncio.run(profiled(*actions, **options))
"""
NOT_WHOLE, AGAIN = "graphs are traced by their nod", "this process has traced whole "


@pytest.mark.parametrize(
    ("version", "code", "expected"),
    [
        (130001, "profile(build, replay)", [[["graph"], []]]),
        (130501, "Cuda(); profile(build, replay)", [[["graph"], []]]),
        (130001, "build(); profile(build, replay)", [[["kernel"] * 2, [NOT_WHOLE]]]),
        (130501, "os.environ['STANDIN_OWN_CONTEXT'] = '1'; build(); profile(replay)", [[["kernel"], [NOT_WHOLE]]]),
        (130001, "profile(build); build(); replay(); profile(replay)", [[[], []], [["kernel"] * 2, [AGAIN]]]),
        (130501, "profile(build); profile(build, replay, graphs='nodes')", [[[], []], [["graph"] * 2, [AGAIN]]]),
    ],
    ids=["before CUDA", "before a context", "late", "late in its own context", "twice on 13.0", "twice on 13.5"],
)
def test_profile_traces_them_whole_only_if_no_graph_can_exist(program, monkeypatch, version, code, expected):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    monkeypatch.setenv("STANDIN_NO_CONTEXT", "1")
    assert printed(program(IN_PROCESS + code + "\nprint(json.dumps(seen))")) == expected


@pytest.mark.parametrize(("version", "status"), [(130001, -11), (130501, 0)])
async def test_the_stand_in_treats_an_earlier_graph_as_cupti_does(program, monkeypatch, version, status):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    enable = "import ctypes; ctypes.CDLL(os.environ['STREAMPROF_CUPTI']).cuptiActivityEnable(51)"
    done = await trace(*program(f"{START}early = built(cuda.launch)\n{enable}\ncuda.replay(early)"))
    assert (done.profiler.returncode, done.of(streamprof.GpuWork)) == (status, [])
