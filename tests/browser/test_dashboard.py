import re
from contextlib import asynccontextmanager

from playwright.async_api import expect
from support import FRAME_LOOP, command, printed_url, read_all, write_recording

import streamprof
from streamprof import ApiCall, GpuWork, Kernel, Loss

EPOCH = 1_700_000_000_000_000_000


@asynccontextmanager
async def showing(page, path):
    async with streamprof.open(path) as profiler:
        await page.goto(await profiler.serve())
        await expect(page.get_by_role("status")).to_have_text("Recording")
        yield
        await page.goto("about:blank")


def rows(page, table):
    return page.get_by_role("region", name=table).locator("tbody tr")


async def test_a_real_recording_shows_its_own_numbers(page):
    events = await read_all(FRAME_LOOP)
    kernels = [event for event in events if isinstance(event, Kernel)]
    frees = sum(isinstance(event, ApiCall) and event.name == "cuMemFree" for event in events)
    work = sorted((event.start_ns, event.end_ns) for event in events if isinstance(event, GpuWork))
    busy = sum(end - start for start, end in work) / (work[-1][1] - work[0][0])
    async with showing(page, FRAME_LOOP):
        await expect(rows(page, "Kernels").locator("td")).to_contain_text(["render_julia", "100.0%", f"{len(kernels)}"])
        await expect(rows(page, "API calls").filter(has_text="cuMemFree").locator("td").nth(2)).to_have_text(f"{frees}")
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{busy:.1%} over the whole run")
        await expect(page.get_by_test_id("lost").locator("strong")).to_have_text("0")
        await expect(page.locator("canvas")).to_have_attribute("aria-label", re.compile(r"GPU 0 · stream \d+, Thread"))
        await page.get_by_role("button", name="render_julia").click()
        await expect(rows(page, "Kernels")).to_contain_text(kernels[0].name)


async def test_the_timeline_is_exact_to_the_nanosecond_and_zooms(page, tmp_path):
    kernels = [Kernel("a", EPOCH + 101, EPOCH + 301, 1, 0, 7), Kernel("b", EPOCH + 402, EPOCH + 602, 1, 0, 7)]
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels)):
        await expect(page.get_by_test_id("span")).to_have_text("501 ns")
        await page.locator("canvas").hover(position={"x": 1100, "y": 64})
        await expect(page.get_by_role("tooltip")).to_have_text("b200 ns, at 0.000 000 301 s")
        await page.locator("canvas").press("w")
        await expect(page.get_by_test_id("span")).to_have_text("334 ns")
        await page.get_by_role("button", name="Reset").click()
        await expect(page.get_by_test_id("span")).to_have_text("501 ns")


async def test_names_stay_text_and_losses_show(page, tmp_path):
    name = '<img src=x onerror="document.title=1"></script>\\"'
    events = [Kernel(name, EPOCH, EPOCH + 5), Kernel("untimed"), Loss("queue", EPOCH, EPOCH + 2, count=1234)]
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await expect(rows(page, "Kernels").locator("td").first).to_have_text(name)
        await expect(page.get_by_test_id("lost")).to_contain_text(re.compile("1,234.*1 untimed"))
        assert await page.locator("img").count() == 0


async def test_a_live_job_from_waiting_to_its_end(page, program):
    job = program("""
        input()
        cuda = Cuda()
        while sys.stdin.readline():
            cuda.launch("step", count=10, ns=1e5)
        sys.exit(3)
        """)
    async with command("run", "--port", 0, *job) as process:
        await page.goto(await printed_url(process))
        await expect(page.get_by_text("Waiting for CUDA work")).to_be_visible()
        await expect(page.get_by_role("status")).to_have_text("Live")
        process.stdin.write(b"\n")
        for launched in ("10", "20"):
            process.stdin.write(b"\n")
            await expect(rows(page, "Kernels").locator("td").nth(2)).to_have_text(launched)
        await page.get_by_role("button", name="Pause").click()
        await expect(page.get_by_role("button", name="Follow")).to_be_visible()
        process.stdin.close()
        await expect(page.get_by_role("status")).to_have_text("Ended with status 3")
        assert await process.wait() == 3
        await expect(rows(page, "Kernels")).to_contain_text("step")


async def test_a_replay_says_so_and_scrolls(page):
    async with streamprof.open(FRAME_LOOP, replay=True) as profiler:
        await page.goto(await profiler.serve())
        await expect(page.get_by_role("status")).to_have_text("Replay of a recording")
        await expect(rows(page, "Kernels")).to_contain_text("render_julia")
        picture = await page.locator("canvas").screenshot()
        count = rows(page, "Kernels").locator("td").nth(2)
        await expect(count).not_to_have_text(await count.inner_text())
        assert await page.locator("canvas").screenshot() != picture


async def test_a_wrong_token_shows_no_data(page):
    async with streamprof.open(FRAME_LOOP) as profiler:
        await page.goto(await profiler.serve() + "x")
        await expect(page.get_by_role("status")).to_have_text("Wrong token")
        assert await page.locator("table").count() == 0
