"""`capture()` in plain scripts and notebooks."""

import pytest

import streamprof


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
