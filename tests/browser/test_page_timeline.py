"""The timeline: its gestures and keys, its search, and the links that lead into it."""

import re
from itertools import pairwise

import pytest
from pages import EPOCH, details, drag, in_address, lanes, open_tab, showing
from playwright.async_api import expect
from support import FRAME_LOOP, read_all, write_recording

import streamprof
from streamprof import ApiCall, Gpu, Kernel, Process


async def test_the_timeline_by_pointer_and_keyboard_to_the_nanosecond(page, tmp_path):
    kernels = [Kernel("a", EPOCH + 101, EPOCH + 301, 1, 0, 7), Kernel("b", EPOCH + 402, EPOCH + 602, 1, 0, 7)]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels)):
        span = page.get_by_test_id("span")
        await expect(span).to_have_text("501 ns")
        await lanes(page).hover(position={"x": 1100, "y": 30})
        await expect(page.get_by_role("tooltip")).to_have_text("b200 ns, at 0.000 000 301 s")
        await lanes(page).click(position={"x": 200, "y": 30})
        await expect(details(page)).to_contain_text(f"start_ns{EPOCH + 101}")
        await page.keyboard.press("Escape")
        await page.keyboard.press("w")
        await expect(span).to_have_text("334 ns")
        await page.mouse.wheel(0, 400)
        await expect(span).to_have_text("908 ns")
        await page.keyboard.press("r")
        await expect(span).to_have_text("501 ns")
        await drag(page, lanes(page), 0.9, 0.5)
        await page.wait_for_url(re.compile(r"span=501&end=7\d\d"))
        await page.keyboard.press("?")
        await expect(page.get_by_role("dialog")).to_contain_text("Zoom in and out")
        await page.keyboard.press("Escape")
        await page.keyboard.press("t")
        await expect(page.locator("html")).to_have_attribute("data-theme", "dark")


async def test_search_steps_through_matches(page):
    kernels = await read_all(FRAME_LOOP, Kernel)
    async with showing(page, FRAME_LOOP):
        await expect(lanes(page)).to_be_visible()
        await page.keyboard.press("/")
        await page.keyboard.type("JULIA")
        for key, number in [("Enter", 1), ("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", len(kernels))]:
            await page.keyboard.press(key)
            await expect(page.get_by_test_id("matches")).to_have_text(f"{number} of {len(kernels)}")
            await expect(details(page)).to_contain_text(f"start_ns{kernels[number - 1].start_ns}")


async def test_search_takes_a_shown_name_and_visits_matches_that_start_together(page, tmp_path):
    kernels = [
        Kernel("void at::f<at::Add<float> >(int)", EPOCH + start, EPOCH + start + 50, 1, 0, stream, number)
        for number, (start, stream) in enumerate([(0, 7), (0, 7), (0, 8), (100, 7)], 1)
    ]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels)):
        await expect(lanes(page)).to_be_visible()
        await page.get_by_label("Search the timeline").fill(" f<Add<float>> ")
        for key, number in [*(("Enter", n) for n in (1, 2, 3, 4, 1)), *(("Shift+Enter", n) for n in (4, 3, 2))]:
            await page.keyboard.press(key)
            await expect(page.get_by_test_id("matches")).to_have_text(f"{number} of 4")
            await expect(details(page)).to_contain_text(f"correlation_id{number}")
        await page.wait_for_url(re.compile("event=.*%2C1$"))
        await page.reload()
        await expect(details(page)).to_contain_text("correlation_id2")


async def test_events_are_chosen_by_keyboard(page, tmp_path):
    events = [Kernel(name, EPOCH + at, EPOCH + at + 90, 1, 0, 7) for name, at in [("a", 0), ("b", 100), ("c", 200)]]
    events += [ApiCall(name, EPOCH + at, EPOCH + at + 50, 1, tid=5) for name, at in [("early", 0), ("late", 190)]]
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await expect(lanes(page)).to_have_attribute("aria-label", re.compile("Thread 5 calls"))
        await lanes(page).focus()
        for key, name in [
            ("Right", "a"),
            ("Right", "b"),
            ("Right", "c"),
            ("Down", "late"),
            ("Left", "early"),
            ("Up", "a"),
        ]:
            await page.keyboard.press(f"Arrow{key}")
            await expect(details(page).locator("strong")).to_have_text(name)
        await expect(page.get_by_test_id("span")).to_have_text("290 ns")


MS = 1_000_000
LAST_RANK = 39


@pytest.fixture
def many_ranks(tmp_path):
    """Two lanes a rank, so the last rank's are on the second page of lanes, and far down it. It is the straggler."""
    events = []
    for rank in range(LAST_RANK + 1):
        own, compute = {"pid": rank + 1, "gpu": f"gpu{rank}", "device": 0}, 8 * MS if rank == LAST_RANK else 5 * MS
        events.append(Process(pid=rank + 1, rank=rank, gpus=(Gpu(0, f"gpu{rank}", "GPU"),)))
        for start in range(EPOCH, EPOCH + 400 * MS, 10 * MS):
            events.append(Kernel(f"compute of rank {rank}.", start, start + compute, stream=7, **own))
            events.append(Kernel("ncclAllReduce", start + compute, start + 9 * MS, stream=8, **own))
    return write_recording(tmp_path / "a.arrows", events)


async def assert_last_rank_is_in_view(page):
    """Its lanes are the last, so the end of the canvas must be inside the box that scrolls, and that in the window."""
    await expect(page.get_by_role("region", name="Timeline")).to_contain_text(re.compile(r"Lanes 49.(\d+) of \1"))
    assert (await in_address(page, "lane")).startswith(f"{LAST_RANK + 1},0,")
    await in_address(page, "scroll")
    box = lanes(page).locator("..")
    assert await box.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 40
    await expect(box).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(
    ("link", "span"), [("search", "64.0 ms"), ("gap", "3.00 ms"), ("finding", "8.00 ms"), ("rank", "7.98 ms")]
)
async def test_a_link_brings_its_lane_into_view(page, many_ranks, link, span):
    await page.set_viewport_size({"width": 768, "height": 400})
    async with showing(page, many_ranks, view=f"gpu=gpu{LAST_RANK}"):
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("Lanes 1")
        if link == "search":
            await page.get_by_label("Search the timeline").fill(f"of rank {LAST_RANK}.")
            await page.keyboard.press("Enter")
        elif link == "gap":
            await page.get_by_role("region", name="Longest gaps").get_by_role("button").first.click()
        elif link == "finding":
            await page.get_by_role("button", name=f"Rank {LAST_RANK} holds the others up", exact=True).click()
        else:
            await open_tab(page, "Ranks")
            await expect(page.get_by_test_id("worst-rank")).to_contain_text(f"Rank {LAST_RANK}")
            await page.get_by_label("Ranks against time").click(position={"x": 300, "y": 198})
        await assert_last_rank_is_in_view(page)
        await expect(page.get_by_test_id("span")).to_have_text(span)


async def test_findings_lead_to_a_slow_step_and_to_a_failed_call(page, tmp_path):
    starts = [EPOCH + (100 * step + 900 * (step > 20)) * MS for step in range(31)]
    events = [Kernel("k", start, end, 1, 0, 7, gpu="x") for start, end in pairwise(starts)]
    events.append(ApiCall("cudaMalloc", starts[9], starts[9] + MS, 1, tid=5, result=2, error="out of memory"))
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await page.get_by_role("tabpanel").get_by_role("button", name="A few steps keep the GPU far longer").click()
        assert await in_address(page, "lane") == "1,0,0,7"
        await expect(page.get_by_test_id("span")).to_have_text("3.00 s")
        await page.get_by_role("button", name="1 CUDA call failed").click()
        await expect(details(page)).to_contain_text("out of memory")


async def test_the_address_holds_the_page_of_lanes_and_how_far_it_is_scrolled(page, many_ranks):
    async with showing(page, many_ranks):
        await page.get_by_role("button", name="Next").click()
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("Lanes 49")
        await lanes(page).locator("..").evaluate("box => box.scrollTop = 300")
        assert await in_address(page, "scroll") == "300"
        await page.reload()
        await expect(page.get_by_role("region", name="Timeline")).to_contain_text("Lanes 49")
        await expect(lanes(page).locator("..")).to_have_js_property("scrollTop", 300)


async def test_follow_returns_to_the_zoom_that_it_had(page, cuda):
    span = page.get_by_test_id("span")
    async with streamprof.profile() as profiler:
        await page.goto(await profiler.serve())
        cuda.launch("tiny", ns=100)
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("tiny")
        await expect(span).to_have_text("2.00 s")
        await page.keyboard.press("s")
        await page.get_by_label("Search the timeline").fill("tiny")
        await page.keyboard.press("Enter")
        await expect(span).to_have_text("10.0 µs")
        await page.get_by_role("button", name="Follow", exact=True).click()
        await expect(span).to_have_text("3.00 s")
        await page.goto("about:blank")


@pytest.mark.parametrize(
    "view", ["event=1,2,3,4.5,1e17,-1e17,-3&lane=1e17,0,0.5,0&lanes=-4", "tab=api&sort=__class__&span=0.2&end=x"]
)
async def test_a_damaged_address_still_shows_the_run(page, view):
    async with showing(page, FRAME_LOOP, view=view):
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("render_julia")
        await expect(lanes(page)).to_have_attribute("aria-label", re.compile("GPU 0"))
        await expect(page.get_by_role("alert")).to_have_count(0)
