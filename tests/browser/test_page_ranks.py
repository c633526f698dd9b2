"""What the page says of stragglers and hangs."""

import asyncio
import re
import time

from pages import details, lanes, offline, open_tab, showing
from playwright.async_api import expect
from simulated_ranks import EPOCH, MS, SECOND, Ranks, fed, inside, outside, pid_of, sample
from support import exported, shared, write_recording

from streamprof import HostSample, Range


async def test_it_says_who_waits_for_whom_and_compares_the_same_steps(page, tmp_path):
    """Rank 1's ranges begin after its sleep, and its first five are missing."""
    job = Ranks(2)
    for step in range(40):
        start = job.train(1, late=[1], compute=10 * MS).now[0] - 65 * MS
        job.events += [Range("step", start, job.now[0], pid_of(0), kernels=2)]
        job.events += [Range("step", start + 50 * MS, job.now[1], pid_of(1), kernels=2)] * (step >= 5)
    async with showing(page, write_recording(tmp_path / "a.arrows", job.events), view="tab=ranks&step=step"):
        await expect(page.get_by_test_id("waiting")).to_contain_text("Rank 0 waits 1.85 s for rank 1.")
        await expect(page.get_by_test_id("waiting")).to_contain_text("at train.py:16, sleeping")
        await expect(page.get_by_test_id("worst-rank")).to_have_text(
            "Rank 1 has the most: 38.5% of the time above the median"
        )
        await expect(page.get_by_role("table", name="Collectives")).to_contain_text("5.00 GB/s")


async def test_a_real_job_without_ranges_is_compared_by_its_detected_steps(page):
    async with showing(page, shared("recordings/ddp.arrows"), view="tab=ranks"):
        await page.get_by_label("Columns").select_option(label="by detected step")
        await expect(page.get_by_test_id("worst-rank")).to_contain_text(re.compile(r"Rank 1 has the most: 3\d"))


async def test_a_launchers_lane_follows_the_ranks(page, tmp_path):
    launcher = HostSample("main", EPOCH, EPOCH + 100 * MS, 7, tid=7, reason="sleep")
    async with showing(page, write_recording(tmp_path / "a.arrows", Ranks(2).train(3).events, [launcher])):
        await expect(lanes(page)).to_have_accessible_name(re.compile("Thread 1000 .*Thread 1001 .*Thread 7 python"))


async def test_a_communication_kernels_details_name_its_own_collective(page, tmp_path):
    async with showing(page, write_recording(tmp_path / "a.arrows", Ranks(2).train(3).events)):
        await page.get_by_label("Search the timeline").fill("nccl")
        for number, rank in ((0, 0), (0, 1), (1, 0)):
            await page.keyboard.press("Enter")
            await expect(details(page).get_by_label("Collectives")).to_have_text(
                f"all_reduce number {number} (25.0 MB), as rank {rank} of 2, on communicator world"
            )


async def test_a_hang_is_named_on_every_tab_and_listed_in_now(page, tmp_path):
    job = Ranks(8).train(3)
    since, now = job.now[0], EPOCH + 4 * SECOND
    states = [*(inside(rank, 8, since, now) for rank in range(7)), outside(7, 8, now)]
    path = write_recording(tmp_path / "a.arrows", job.events, states, [sample(7, since, now, "/job/<b>.py:16")])
    async with showing(page, path):
        await expect(page.get_by_test_id("hang")).to_contain_text("Hang for 3.")
        await expect(page.get_by_role("alert")).to_contain_text("Rank 7 has not entered it, and is at <b>.py:16")
        await open_tab(page, "Now")
        await expect(page.get_by_role("region", name="Hangs")).to_contain_text("Rank 7: pid 1007 on host, at /job/<b>")
    await exported(path, tmp_path / "a.html")
    async with offline(page, tmp_path / "a.html"):
        await expect(page.get_by_role("alert")).to_contain_text("Rank 7 has not entered it, and is at <b>.py:16")


async def test_a_live_hang_is_shown_until_the_ranks_go_on(page):
    async with fed() as (profiler, source):
        await page.goto(await profiler.serve())
        job = Ranks(4, at=time.time_ns() - 3 * SECOND).train(3)
        await source.send(job.events)
        await expect(page.get_by_test_id("busy")).to_contain_text("busy")
        await expect(page.get_by_test_id("hang")).to_have_count(0)
        hanging = asyncio.create_task(source.hang(range(4), 4, 3, job.now[0]))
        try:
            await expect(page.get_by_role("alert")).to_contain_text("Ranks 0 to 2 are in all-reduce number 1,042")
            await expect(page.get_by_role("alert")).to_contain_text("Rank 3 has not entered it, and is at train.py:16")
        finally:
            hanging.cancel()
        await source.send([outside(rank, 4, time.time_ns(), sequence=1043, entered=1043) for rank in range(4)])
        await expect(page.get_by_test_id("hang")).to_have_count(0)
        await page.goto("about:blank")
