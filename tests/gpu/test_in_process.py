import subprocess
from collections import Counter
from statistics import median

import pytest
from support import printed


@pytest.fixture(scope="module")
def seen(python):
    return printed(python("in_process"))


def test_started_before_cuda(seen):
    assert seen["before_cuda"] == [True] * 100


def test_started_again_and_again_after_cuda(seen):
    assert seen["again"] == [10 * replays for replays in range(1, 21)]


def test_flush_waits_for_submitted_work(seen):
    assert len(seen["flushed"]) == 12
    assert min(seen["flushed"]) > 0
    assert max(seen["flushed"]) > 2e8


def test_leaving_the_block_waits_for_running_work(seen):
    (duration,) = seen["left_running"]
    assert duration > 2e8


def test_the_choice_of_calls_changes_while_running(seen):
    assert seen["chosen"] == [
        ["cudaLaunchKernel", "call"],
        ["cudaDeviceSynchronize", "enter"],
        ["cudaDeviceSynchronize", "exit"],
    ]


def test_existing_contexts_and_streams_are_found(seen):
    assert seen["found"].count("context") == 1
    assert "stream" in seen["found"]


def test_a_recording_is_thirty_times_smaller_than_torch_profilers_json(python, tmp_path):
    for tool, name in (("torch", "a.json"), ("streamprof", "a.arrows")):
        subprocess.run(python("train", "--save", tmp_path / name, "--compare", tool), check=True, capture_output=True)
    theirs, ours = ((tmp_path / name).stat().st_size for name in ("a.json", "a.arrows"))
    print(f"{theirs:,} against {ours:,} bytes: {theirs / ours:.0f}x")
    assert theirs >= 30 * ours


def test_names_counts_and_durations_match_torch_profiler(python):
    theirs, ours = (printed(python("train", "--compare", tool)) for tool in ("torch", "streamprof"))
    assert Counter(name for name, _ in ours) == Counter(name for name, _ in theirs)
    print(f"{len(ours)} kernels of {len({name for name, _ in ours})} names")
    for long in ("spin_kernel", "bitwise_not"):
        expected, measured = (median(ns for name, ns in kernels if long in name) for kernels in (theirs, ours))
        print(f"{long}: {measured / 1e6:.3f} ms, {measured / expected:.4f} of torch.profiler's")
        assert measured == pytest.approx(expected, rel=0.02)
