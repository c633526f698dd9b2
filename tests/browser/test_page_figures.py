"""The headlines, the selection and the comparison, against the figures of `report --json`."""

import json
import re

import anyio
from pages import EPOCH, drag, nccl_ranks, report, rows, showing
from playwright.async_api import expect
from support import FRAME_LOOP, TRAIN, read_all, write_recording

import streamprof
from streamprof import Kernel, Loss
from streamprof.analysis.units import duration
from streamprof.net.dashboard.feed import Feed


async def test_headlines_findings_and_idle_time(page):
    figures = report(FRAME_LOOP)
    (device,), finding = figures["devices"], figures["findings"][0]
    async with showing(page, FRAME_LOOP):
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{figures['steady']['busy_share']:.1%} busy")
        await expect(page.get_by_test_id("busy")).to_contain_text(
            f"{device['busy_ns'] / device['span_ns']:.1%} from first work to last"
        )
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("render_julia")
        await expect(page.get_by_test_id("fix-first")).to_contain_text(
            finding["title"] + duration(finding["at_stake_ns"])
        )
        await expect(page.get_by_role("region", name="Idle time").locator("td:nth-child(2)")).to_have_text(
            [duration(cause["total_ns"]) for cause in device["idle_causes"]]
        )
        await page.get_by_role("region", name="Findings").get_by_role("button").first.click()
        await expect(page.get_by_test_id("span")).to_have_text(duration((finding["end_ns"] - finding["start_ns"]) * 10))
        gap = device["longest_gaps"][0]
        await page.get_by_role("region", name="Longest gaps").get_by_role("button").first.click()
        await expect(page.get_by_test_id("span")).to_have_text(duration((gap["end_ns"] - gap["start_ns"]) * 3))


async def test_a_selection_changes_every_view_stays_in_the_address_and_downloads(page, tmp_path):
    kernels = await read_all(FRAME_LOOP, Kernel)
    async with showing(page, FRAME_LOOP, view="tab=kernels") as profiler:
        await expect(page.get_by_test_id("selection")).not_to_contain_text("0 ns")
        await drag(page, page.get_by_label("Busy time over the whole run"), 0.4, 0.6)
        await page.wait_for_url(re.compile("selection="))
        start, end = (profiler.origin_ns + int(t) for t in re.search(r"selection=(\d+)%2C(\d+)", page.url).groups())
        await page.reload()
        await expect(rows(page).locator("td").nth(2)).to_have_text(str(sum(start <= k.start_ns < end for k in kernels)))
        await expect(page.get_by_test_id("span")).to_have_text(duration(end - start))
        async with page.expect_download() as download:
            await page.get_by_label("Download").select_option(".json.gz")
        await (await download.value).save_as(tmp_path / "span.json.gz")
        await page.keyboard.press("Escape")
        await expect(rows(page).locator("td").nth(2)).to_have_text(str(len(kernels)))
    assert await read_all(tmp_path / "span.json.gz", Kernel) == [
        k for k in kernels if k.end_ns >= start and k.start_ns <= end
    ]


async def test_ranks_of_a_kineto_trace(page):
    paths = nccl_ranks()
    devices = report(*paths)["devices"]
    async with showing(page, *paths, view="tab=ranks"):
        await page.get_by_label("Measure").select_option("Compute time")
        most = max(devices, key=lambda device: device["compute_ns"])["ranks"][0]
        await expect(page.get_by_test_id("worst-rank")).to_contain_text(f"Rank {most} has the most")
        await page.get_by_label("Columns").select_option("ProfilerStep")
        await expect(page.get_by_test_id("worst-rank")).to_contain_text("has the most")
        await page.get_by_label("Ranks against time").hover(position={"x": 100, "y": 40})
        await expect(page.get_by_test_id("worst-rank")).to_contain_text(re.compile(r"Rank 1 at .* of 6\d\d ms"))


async def test_compare_with_a_pinned_span(page, tmp_path):
    kernels = [
        Kernel("k", EPOCH + t, EPOCH + t + (100 if t < 10_000 else 150), gpu="x") for t in range(0, 20_000, 1000)
    ]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels), view="tab=compare&selection=0,4500"):
        await page.get_by_text("Pin the selection").click()
        await expect(rows(page).locator("td")).to_contain_text(["k", "+50.0%", "100 ns", "150 ns"])


async def test_losses_are_said(page, tmp_path):
    events = [Kernel("k", EPOCH, EPOCH + 50), Loss("queue", EPOCH + 10, EPOCH + 20, count=1234)]
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await expect(page.get_by_test_id("lost")).to_have_text("1,234 lost")
        await expect(page.get_by_role("alert")).to_contain_text("1,234 events were lost")
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("red stripes lost events")


async def test_compare_uses_whole_kernels_where_an_edge_cuts_one(page):
    async with showing(
        page, *nccl_ranks(), view="tab=compare&baseline=74327102,247757009&selection=656556040,829985936"
    ):
        await expect(rows(page).filter(has_text="ncclKernel_SendRecv").locator("td").nth(1)).to_have_text("+52.2%")


async def test_selecting_the_whole_run_changes_no_headline(page):
    busy = f"{report(TRAIN)['steady']['busy_share']:.1%} busy"
    async with showing(page, TRAIN):
        await expect(page.get_by_test_id("busy")).to_contain_text(busy)
        await page.get_by_role("button", name="Select shown").click()
        await expect(page.get_by_test_id("selection")).to_contain_text("Selected")
        await expect(page.get_by_test_id("busy")).to_contain_text(busy)


async def test_nothing_is_said_to_be_absent_while_the_file_is_being_read(page, monkeypatch):
    read_on, run = anyio.Event(), Feed.run

    async def run_and_wait(feed):
        await run(feed)
        feed.ended = False
        await read_on.wait()
        feed.ended = True

    monkeypatch.setattr(Feed, "run", run_and_wait)
    async with streamprof.open(TRAIN) as profiler:
        try:
            await page.goto(await profiler.serve())
            await expect(page.get_by_test_id("fix-first")).to_contain_text("Still reading", timeout=30_000)
            await expect(page.get_by_role("region", name="Findings")).to_contain_text("not been read to its end")
            await expect(page.get_by_text("No findings")).to_have_count(0)
        finally:
            read_on.set()
        await expect(page.get_by_test_id("fix-first")).to_have_text("Fix firstNothing found")
        await expect(page.get_by_role("region", name="Verdict")).to_contain_text("No findings")
        await page.goto("about:blank")


async def test_keys_on_the_download_menu_open_it_and_only_enter_downloads(page):
    asked = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: asked.append(json.loads(frame))))
    async with showing(page, FRAME_LOOP):
        await page.get_by_label("Download").focus()
        await page.keyboard.press("ArrowDown")
        await expect(page.locator("select:open")).to_have_count(1)
        await page.keyboard.press("ArrowDown")
        await page.keyboard.press("ArrowDown")
        async with page.expect_download():
            await page.keyboard.press("Enter")
    assert [question["format"] for question in asked if question["ask"] == "download"] == [".pftrace"]
