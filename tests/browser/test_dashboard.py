"""Each view in a real Chromium, on real recordings, against the figures of `report --json`."""

import json
import re
import signal
from contextlib import asynccontextmanager

from playwright.async_api import expect
from support import DECODE, FRAME_LOOP, TRAIN, cli, command, printed_url, read_all, report_on, shared, write_recording

import streamprof
from streamprof import Kernel, Loss
from streamprof.analysis.units import duration

EPOCH = 1_700_000_000_000_000_000


@asynccontextmanager
async def showing(page, *paths, view=""):
    async with streamprof.open(*paths) as profiler:
        await page.goto(f"{await profiler.serve()}#{view}")
        await expect(page.get_by_role("status")).to_have_text("Recording", timeout=30_000)
        yield profiler
        await page.goto("about:blank")


def report(*paths):
    return json.loads(cli("report", "--json", *paths).stdout)


def rows(page):
    return page.get_by_role("tabpanel").locator("tr.row")


async def open_tab(page, name):
    await page.get_by_role("tab", name=name).click()


async def drag(page, target, start, end):
    box = await target.bounding_box()
    await page.mouse.move(box["x"] + box["width"] * start, box["y"] + 10)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] * end, box["y"] + 10, steps=3)
    await page.mouse.up()


async def test_headlines_findings_and_idle_time(page):
    figures = report(FRAME_LOOP)
    (device,), finding = figures["devices"], figures["findings"][0]
    async with showing(page, FRAME_LOOP):
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{device['busy_ns'] / device['span_ns']:.1%} busy")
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


async def test_each_table(page):
    figures = report(TRAIN)
    async with showing(page, TRAIN):
        for tab, table in {"Kernels": "kernels", "API calls": "api", "Copies": "copies", "Ranges": "ranges"}.items():
            await open_tab(page, tab)
            await expect(rows(page).locator("td:nth-child(3)")).to_have_text(
                [f"{row['count']:,}" for row in figures[table]]
            )
            first = figures[table][0]
            await expect(rows(page).first.locator("td")).to_contain_text(
                [duration(first[key]) for key in ("total_ns", "mean_ns", "p50_ns", "p99_ns", "max_ns")]
            )
        await open_tab(page, "Kernels")
        await page.get_by_role("button", name="Count").click()
        await expect(rows(page).first.locator("td").nth(2)).to_have_text(
            f"{max(row['count'] for row in figures['kernels']):,}"
        )
        await page.get_by_label("Filter by name").fill("NVJET")
        await expect(rows(page)).to_have_count(sum("nvjet" in row["name"] for row in figures["kernels"]))


async def test_a_row_opens_and_leads_to_its_slowest_and_that_to_its_launch(page):
    row = report(DECODE)["kernels"][1]
    async with showing(page, DECODE, view="tab=kernels"):
        await rows(page).nth(1).get_by_role("button").click()
        await expect(page.locator(".more code")).to_have_text(row["name"])
        await expect(page.get_by_label("Launch shapes").locator("li")).to_have_count(len(row["shapes"]))
        bars = await page.get_by_label("Histogram of durations").locator("title").all_text_contents()
        assert sum(int(bar.split()[0].replace(",", "")) for bar in bars) == row["count"]
        await page.get_by_text("Go to the slowest").click()
        details = page.get_by_label("Details")
        await expect(details).to_contain_text(f"duration{row['max_ns']:,} ns")
        await expect(details).to_contain_text(f"start_ns{row['max_at_ns']}")
        await details.get_by_text("Launched by").click()
        await expect(details.locator("strong")).to_contain_text("LaunchKernel")
        await expect(details).to_contain_text("Launched ")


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


async def test_the_timeline_by_pointer_and_keyboard_to_the_nanosecond(page, tmp_path):
    kernels = [Kernel("a", EPOCH + 101, EPOCH + 301, 1, 0, 7), Kernel("b", EPOCH + 402, EPOCH + 602, 1, 0, 7)]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels)):
        span, lanes = page.get_by_test_id("span"), page.locator("canvas.lanes")
        await expect(span).to_have_text("501 ns")
        await lanes.hover(position={"x": 1100, "y": 30})
        await expect(page.get_by_role("tooltip")).to_have_text("b200 ns, at 0.000 000 301 s")
        await lanes.click(position={"x": 200, "y": 30})
        await expect(page.get_by_label("Details")).to_contain_text(f"start_ns{EPOCH + 101}")
        await page.keyboard.press("Escape")
        await page.keyboard.press("w")
        await expect(span).to_have_text("334 ns")
        await page.mouse.wheel(0, 400)
        await expect(span).to_have_text("908 ns")
        await page.keyboard.press("r")
        await drag(page, lanes, 0.9, 0.5)
        await page.wait_for_url(re.compile(r"span=501&end=7\d\d"))
        await page.keyboard.press("?")
        await expect(page.get_by_role("dialog")).to_contain_text("Zoom in and out")
        await page.keyboard.press("Escape")
        await page.keyboard.press("t")
        await expect(page.locator("html")).to_have_attribute("data-theme", "dark")


async def test_search_steps_through_matches(page):
    kernels = await read_all(FRAME_LOOP, Kernel)
    async with showing(page, FRAME_LOOP):
        await expect(page.locator("canvas.lanes")).to_be_visible()
        await page.keyboard.press("/")
        await page.keyboard.type("JULIA")
        for key, number in [("Enter", 1), ("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", len(kernels))]:
            await page.keyboard.press(key)
            await expect(page.get_by_test_id("matches")).to_have_text(f"{number} of {len(kernels)}")
            await expect(page.get_by_label("Details")).to_contain_text(f"start_ns{kernels[number - 1].start_ns}")


async def test_ranks_of_a_kineto_trace(page):
    paths = [shared(f"traces/nccl_rank{rank}.json.gz") for rank in (0, 1)]
    devices = report(*paths)["devices"]
    async with showing(page, *paths, view="tab=ranks"):
        await page.get_by_label("Measure").select_option("Compute time")
        most = max(devices, key=lambda device: device["compute_ns"])["ranks"][0]
        await expect(page.get_by_test_id("worst-rank")).to_contain_text(f"Rank {most} has the most")
        await page.get_by_label("Columns").select_option("ProfilerStep")
        await page.wait_for_timeout(300)
        await page.get_by_label("Ranks against time").hover(position={"x": 100, "y": 40})
        await expect(page.get_by_test_id("worst-rank")).to_contain_text(re.compile(r"Rank 1 at .* of 6\d\d ms"))


async def test_compare_with_a_pinned_span(page, tmp_path):
    kernels = [
        Kernel("k", EPOCH + t, EPOCH + t + (100 if t < 10_000 else 150), gpu="x") for t in range(0, 20_000, 1000)
    ]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels), view="tab=compare&selection=0,4500"):
        await page.get_by_text("Pin the selection").click()
        await expect(rows(page).locator("td")).to_contain_text(["k", "+50.0%", "100 ns", "150 ns"])


async def test_awkward_names_stay_inert_under_a_policy(page):
    path = shared("inputs/awkward_names.json")
    names = [row.name for row in (await report_on(path)).kernels]
    async with showing(page, path, view="tab=kernels"):
        await expect(rows(page)).to_have_count(7)
        for number, name in enumerate(names):
            await rows(page).nth(number).get_by_role("button").click()
            assert await page.locator(".more code").text_content() == name
            await page.get_by_text("Go to the slowest").click()
            await expect(page.get_by_label("Details").locator("strong")).to_have_js_property("textContent", name)
        assert (await page.locator("img").count(), await page.title()) == (0, "awkward_names.json · streamprof")
        assert "default-src 'none'" in (await page.request.get(page.url)).headers["content-security-policy"]


async def test_losses_are_said(page, tmp_path):
    events = [Kernel("k", EPOCH, EPOCH + 50), Loss("queue", EPOCH + 10, EPOCH + 20, count=1234)]
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await expect(page.get_by_test_id("lost")).to_have_text("1,234 lost")
        await expect(page.get_by_role("alert")).to_contain_text("1,234 events were lost")
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("red stripes lost events")


JOB = """
    input()
    cuda = Cuda()
    for line in sys.stdin:
        cuda.launch(line.strip(), count=10 if line == "step\\n" else 1, ns=1e5 if line == "step\\n" else 3e9)
        cuda.synchronize()
    cuda.call("cudaMalloc_v3020", result=2)
    sys.exit(3)
"""


async def test_a_live_job_from_waiting_to_its_end(page, program, tmp_path):
    async with command("run", "--port", 0, "--record", tmp_path / "a.arrows", *program(JOB)) as process:
        await page.goto(await printed_url(process) + "#tab=kernels")
        await expect(page.get_by_text("Waiting for the program to start CUDA")).to_be_visible()
        await expect(page.get_by_role("status")).to_have_text("Live")
        process.stdin.write(b"\n")
        for launched in ("10", "20"):
            process.stdin.write(b"step\n")
            await expect(rows(page).locator("td").nth(2)).to_have_text(launched)
        await page.get_by_role("button", name="Hold").click()
        await expect(page.get_by_role("status")).to_have_text("Live, timeline held")
        await page.get_by_role("button", name="Follow", exact=True).click()

        await open_tab(page, "Now")
        process.stdin.write(b"stuck\n")
        await expect(page.get_by_role("region", name="Blocked calls")).to_contain_text("cudaDeviceSynchronize")
        await expect(page.get_by_role("region", name="Unfinished launches")).to_contain_text("stuck")
        process.stdin.close()
        await expect(page.get_by_role("status")).to_have_text("Ended with status 3", timeout=10_000)
        assert await process.wait() == 3

        await expect(page.get_by_role("alert")).to_contain_text(f"streamprof view {tmp_path / 'a.arrows'}")
        await expect(page.get_by_role("region", name="Errors")).to_contain_text("cudaErrorMemoryAllocation")
        await open_tab(page, "Kernels")
        await expect(rows(page)).to_contain_text(["stuck", "step"])


async def test_a_dormant_job_is_resumed_and_paused_from_the_page(page, program):
    async with command("run", "--port", 0, "--paused", *program(JOB)) as process:
        await page.goto(await printed_url(process) + "#tab=kernels")
        await expect(page.get_by_text("Tracing is paused")).to_be_visible()
        process.stdin.write(b"\n")
        for launched in ("10", "20"):
            await page.get_by_role("button", name="Resume tracing").click()
            await expect(page.get_by_role("button", name="Pause tracing")).to_be_enabled()
            await expect(page.get_by_role("status")).to_have_text("Live")
            process.stdin.write(b"step\n")
            await expect(rows(page).locator("td").nth(2)).to_have_text(launched)
            await page.get_by_role("button", name="Pause tracing").click()
            await expect(page.get_by_role("status")).to_have_text("Paused")
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("grey stripes were not traced")
        await expect(page.get_by_role("alert")).to_contain_text("of the time was traced")


async def test_on_a_budget_the_page_shows_the_latest_window_and_the_coverage(page, program):
    job = program("""
        cuda = Cuda()
        while True:
            cuda.launch("step", count=100, ns=1)
            time.sleep(0.001)
        """)
    async with command("run", "--port", 0, "--budget", "0.01%", *job) as process:
        await page.goto(await printed_url(process))
        await expect(page.get_by_role("status")).to_have_text("Live in windows, on a budget of 0.01%")
        await expect(page.get_by_role("alert")).to_contain_text("of the time was traced")
        await expect(page.get_by_test_id("busy")).to_contain_text("busy while traced")
        await expect(page.get_by_role("button", name="Pause tracing")).to_be_enabled()


async def test_hold_keeps_the_server_up_and_the_page_reconnects_by_itself(page, program):
    async with command("run", "--hold", "--port", 0, *program("Cuda().launch('kept'); sys.exit(4)")) as process:
        await page.goto(url := await printed_url(process))
        await expect(page.get_by_role("status")).to_have_text("Ended with status 4")
        await page.get_by_label("Search the timeline").fill("kept")
        await page.keyboard.press("Enter")
        await expect(page.get_by_label("Details")).to_contain_text("kept")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 4
    port, token = re.search(r":(\d+)/\?token=(.*)", url).groups()
    async with streamprof.open(FRAME_LOOP, replay=True) as profiler:
        await profiler.serve(port=int(port), token=token)
        await expect(page.get_by_role("status")).to_have_text("Replay of a recording")
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("render_julia")
        await page.goto("about:blank")


async def test_under_a_proxys_path_prefix(page):
    async with streamprof.open(FRAME_LOOP) as profiler:
        url = await profiler.serve()
        prefixed = url.replace("/?", "/user/me/prof/?")
        await page.route(
            "**/user/me/prof/**", lambda route: route.continue_(url=route.request.url.replace("/user/me/prof", ""))
        )
        async with page.expect_websocket() as socket:
            await page.goto(prefixed)
        assert "/user/me/prof/view?token=" in (await socket.value).url
        await expect(page.get_by_role("heading", name="streamprof")).to_be_visible()
        await page.goto("about:blank")


async def test_a_wrong_token_shows_no_data(page):
    async with streamprof.open(FRAME_LOOP) as profiler:
        await page.goto(await profiler.serve() + "x")
        await expect(page.get_by_role("status")).to_have_text("Wrong token")
        assert await page.locator("table").count() == 0
