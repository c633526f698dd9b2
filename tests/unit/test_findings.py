import pytest
from support import DECODE, FRAME_LOOP, TRAIN, report_on, write_recording

import streamprof
from streamprof import ApiCall, Gpu, Kernel, Memcpy, Process, Range

MS = 1_000_000


@pytest.mark.parametrize(
    ("recording", "found"),
    [(FRAME_LOOP, ["sync_after_launch", "allocation_in_loop"]), (DECODE, ["launch_bound"]), (TRAIN, [])],
)
async def test_real_recordings(recording, found):
    assert [finding.id for finding in (await report_on(recording)).findings] == found


def steps(one, count=40, every=10 * MS):
    """The events of `one(start)`, again and again."""
    return [event for step in range(1, count + 1) for event in one(step * every)]


def kernel(start, length, name="k", **fields):
    return Kernel(name, start, start + length, **{"gpu": "x", "launch_ns": start - 1000, "tid": 1} | fields)


def rank(number, compute):
    def step(start):
        own = {"pid": number, "gpu": str(number)}
        return [kernel(start, compute, **own), kernel(start + compute, 10 * MS - compute, "ncclAllReduce", **own)]

    return [Process(pid=number, rank=number, gpus=(Gpu(0, str(number), "GPU"),)), *steps(step)]


CASES = {
    "host_stalls": (steps(lambda t: [kernel(t, 6 * MS), Range("load", t + 6 * MS, t + 10 * MS, tid=1)]), "inside load"),
    "pageable_copies": (
        steps(lambda t: [Memcpy("", t, t + 10 * MS, gpu="x", bytes=1 << 20, src_memory="pageable")]),
        "40 of 40",
    ),
    "tiny_copies": (steps(lambda t: [Memcpy("", t, t + 10 * MS, gpu="x", bytes=8)]), "40 of 40"),
    "communication_not_overlapped": (rank(0, 7 * MS), "100% had no compute"),
    "straggler": ([*rank(0, 6 * MS), *rank(1, 9 * MS + 500_000), *rank(2, 6 * MS)], "Rank 1"),
    "failed_calls": (
        [
            ApiCall("cudaMalloc", 5, 9, result=2, error="cudaErrorMemoryAllocation"),
            ApiCall("cudaEventQuery", 1, 2, result=600),
        ],
        "1 CUDA call failed",
    ),
    "slow_step": (
        steps(lambda t: [Range("step", t, t + {100: 90, 2000: 50}.get(t // MS, 9) * MS, kernels=1)], every=100 * MS),
        "It took 50.0 ms",
    ),
}


@pytest.mark.parametrize("id", CASES)
async def test_each_finding(tmp_path, id):
    events, words = CASES[id]
    findings = (await report_on(write_recording(tmp_path / "a.arrows", events))).findings
    assert words in str([finding for finding in findings if finding.id == id])
    assert {finding.id for finding in findings} - {"communication_not_overlapped"} <= {id}
    assert [finding.at_stake_ns for finding in findings] == sorted((f.at_stake_ns for f in findings), reverse=True)


def test_capture_in_a_plain_script(cuda, tmp_path):
    with streamprof.capture(record=tmp_path / "a.arrows") as captured:
        with streamprof.range("step"):
            cuda.launch("<b>", count=3, ns=5e6)
        assert captured.summary().counts["kernel"] == 3
        cuda.launch("more")
    summary = captured.summary()
    assert [(row.name, row.count) for row in summary.kernels] == [("<b>", 3), ("more", 1)]
    assert summary.ranges[0].gpu_ns == 15e6
    assert "&lt;b&gt;" in summary._repr_html_()


async def test_capture_where_a_loop_already_runs_and_the_block_fails(cuda):
    with pytest.raises(ZeroDivisionError), streamprof.capture() as captured:  # noqa: PT012
        cuda.launch()
        raise ZeroDivisionError
    assert captured.summary().counts["kernel"] == 1


def test_capture_raises_the_reason_that_it_cannot_start(cuda, monkeypatch):
    monkeypatch.setenv("STANDIN_SUBSCRIBE_ERROR", "39")
    with pytest.raises(streamprof.CaptureError, match="another profiler"), streamprof.capture():
        pass
