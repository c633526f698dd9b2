"""What the HTML file holds, and its size. tests/browser/test_html_file.py opens it."""

import random
from itertools import pairwise

import numpy as np
from saved_pages import data_of
from simulated_ranks import Ranks
from support import exported, write_recording

from streamprof import Batch, Kernel, Loss, Range
from streamprof.net.dashboard import html_file, html_writer
from streamprof.net.dashboard.views import saved as saved_run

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


def test_a_long_run_with_large_steps_and_many_names_is_under_5_mb(tmp_path):
    """A day of 100 steps, each of 20,000 kernels on 16 streams, with names and times that do not compress."""
    noise, random_times, steps, kernels = random.Random(0), np.random.default_rng(0), 100, 20_000
    names = [noise.randbytes(1000).hex() for _ in range(2000)]
    batch = Batch.of([Kernel(noise.choice(names), pid=1, gpu="x", stream=at % 16) for at in range(kernels)])
    writer, now = html_writer.HtmlWriter((tmp_path / "a.html").open("wb")), EPOCH
    for _ in range(steps):
        ends = now + np.cumsum(lengths := random_times.integers(1000, 90_000_000, kernels))
        writer.write([batch.replace(start_ns=ends - lengths, end_ns=ends)])
        now = int(ends[-1])
    writer.close()

    assert (tmp_path / "a.html").stat().st_size < 5_000_000
    saved = data_of(tmp_path / "a.html")
    assert saved["statistics"]["end_ns"] == now - EPOCH > 24 * 3600 * 10**9
    assert [one["title"] for one in saved["timelines"]] == ["Typical step", "Slowest step", "Whole run"]
    assert sum(sum(lane["count"]) for lane in saved["timelines"][-1]["timeline"]["lanes"]) == steps * kernels


async def test_the_typical_step_is_not_the_last_even_if_that_is_the_median(tmp_path):
    lengths = [*range(8000, 10_000, 200), *range(12_000, 10_000, -200), 10_000]
    edges = (EPOCH + np.cumsum([0, *lengths])).tolist()
    steps = [Range("step", start, end, 1, tid=1) for start, end in pairwise(edges)]
    kernels = [Kernel("k", start, end, 1, gpu="x", tid=1, launch_ns=start + 1) for start, end in pairwise(edges)]
    await exported(write_recording(tmp_path / "a.arrows", steps, kernels), tmp_path / "a.html")
    start, end = data_of(tmp_path / "a.html")["timelines"][0]["span"]
    assert end - start in (9800, 10_200)


async def test_a_job_with_too_many_ranks_for_the_file_keeps_its_straggler(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_run, "_RANKS", 3)
    await exported(write_recording(tmp_path / "a.arrows", Ranks(8).train(20, late=[6]).events), tmp_path / "a.html")
    ranks = data_of(tmp_path / "a.html")["ranks"][""]
    assert ([row["rank"] for row in ranks["rows"]], ranks["rank_count"]) == ([0, 1, 6], 8)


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
