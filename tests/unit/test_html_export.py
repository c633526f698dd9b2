"""What the HTML file holds, and its size. tests/browser/test_html_file.py opens it."""

import random

import numpy as np
from saved_pages import data_of
from support import exported, write_recording

from streamprof import Batch, Kernel, Loss
from streamprof.net.dashboard import html_file, html_writer

EPOCH = 1_700_000_000_000_000_000
KERNELS_A_STEP = 50


def test_the_slowest_step_is_whole_although_it_left_the_history_long_before_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(html_writer, "HISTORY_BYTES", 1_500_000)
    steps, slow = 6000, 100
    lengths = np.random.default_rng(0).integers(900, 1100, steps * KERNELS_A_STEP)
    lengths[slow * KERNELS_A_STEP + 25] = 10**6
    ends = EPOCH + np.cumsum(lengths)
    batch = Batch.of([Kernel(f"k{at}", pid=1, gpu="x") for at in range(KERNELS_A_STEP)] * 100)
    writer = html_writer.HtmlWriter((tmp_path / "a.html").open("wb"))
    for first in range(0, len(ends), len(batch)):
        part = slice(first, first + len(batch))
        writer.write([batch.replace(start_ns=ends[part] - lengths[part], end_ns=ends[part])])
    writer.close()
    assert not writer._history.holds(ends[slow * KERNELS_A_STEP], ends[slow * KERNELS_A_STEP])

    typical, slowest, whole = (saved := data_of(tmp_path / "a.html"))["timelines"]
    assert slowest["span"][1] - slowest["span"][0] == saved["statistics"]["steps"]["max_ns"] > 10**6
    assert typical["span"][1] - typical["span"][0] < 51_000
    for step in (typical, slowest):
        (lane,), (start, end) = step["timeline"]["lanes"], step["span"]
        inside = [count for at, count in zip(lane["start"], lane["count"], strict=True) if start <= at < end]
        assert inside == [1] * KERNELS_A_STEP
    assert sum(whole["timeline"]["lanes"][0]["count"]) == len(ends)


async def test_long_names_that_do_not_compress_are_cut_to_fit_and_stay_different(tmp_path, monkeypatch):
    monkeypatch.setattr(html_file, "MAX_BYTES", 500_000)
    noise = random.Random(0)
    head = noise.randbytes(3000).hex()
    names = [head + "a", head + "b", *(noise.randbytes(3000).hex() for _ in range(398))]
    events = [Kernel(name, EPOCH + at * 1000, EPOCH + at * 999 + 900, gpu="x") for at, name in enumerate(names)]
    await exported(write_recording(tmp_path / "a.arrows", events), tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size <= 500_000
    kernels = data_of(tmp_path / "a.html")["statistics"]["kernels"]
    assert kernels["names"] == 400
    assert 10 <= len({row["name"] for row in kernels["rows"]}) == len(kernels["rows"]) < 300


async def test_lost_events_are_noted_and_marked(tmp_path):
    events = [Kernel("k", EPOCH, EPOCH + 50), Loss("queue", EPOCH + 10, EPOCH + 20, count=7)]
    await exported(write_recording(tmp_path / "a.arrows", events), tmp_path / "a.html")
    saved = data_of(tmp_path / "a.html")
    assert "7 events were lost" in saved["statistics"]["notes"][0]
    assert [one["timeline"]["lost"] for one in saved["timelines"]] == [[[10, 20]]]
