import pytest
from support import printed, trace

from streamprof import Graph, Kernel, Pending, Range


async def test_each_replay_is_one_event_with_its_nodes(python):
    run = await trace(*python("whole_graphs"), graphs="whole")
    graphs = sorted(run.of(Graph), key=lambda graph: graph.launch_ns)
    print(len(graphs), graphs[:1], graphs[-1:], run.of(Pending)[:3], run.of(Range), sep="\n")
    run.assert_whole()
    *replays, slow = graphs
    assert len(replays) == 1000
    assert [kernel for kernel in run.of(Kernel) if kernel.graph_id] == []
    assert {(one.stack[-2].function, one.range, one.gpu) for one in replays} == {
        ("traced_from_outside", "replays", run.of(Kernel)[0].gpu)
    }
    (nodes,) = {one.nodes for one in replays}
    assert [(node.operator, node.count) for node in nodes] == [("aten::sin_", 5), ("aten::copy_", 1), ("aten::cos_", 1)]
    assert "sin_kernel" in nodes[0].name
    assert len({node.site for node in nodes}) == 3
    assert [(one.kernels, one.gpu_ns) for one in run.of(Range, "replays")] == [
        (6000, sum(one.duration_ns for one in replays))
    ]
    assert {one.name for one in run.of(Pending) if one.what == "graph"} == {slow.name}


@pytest.mark.parametrize(("when", "counts"), [("early", [(1, 0), (2, 0)]), ("late", [(0, 10), (0, 15)])])
def test_profile_misses_no_graph(python, when, counts):
    seen = printed(python("whole_graphs", when))
    print(seen)
    assert [(capture["graphs"], capture["kernels"]) for capture in seen] == counts
    assert [len(capture["notices"]) for capture in seen] == [int(when == "late"), 1]
