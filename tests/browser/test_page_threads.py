"""Host samples: their lanes in the timeline, and every thread's stack under Now."""

import re
import sys

from layered_job import layered_job, located, record
from pages import details, in_address, lanes, names, open_tab, report, showing
from playwright.async_api import expect
from simulated_job import FILE, MS, site
from support import command, printed_url, write_recording
from training import training_script

from streamprof import Frame, HostSample, Kernel, Pending

START, SECOND = 10**18, 10**9
HELPER = Frame(FILE, 90, "helper")


def sample(tid, reason, start=0, end=SECOND, *, pid=7, worker=-1, frame=HELPER):
    fields = located(frame) | {"tid": tid, "reason": reason, "worker": worker, "samples": 100}
    return HostSample(frame.function, START + start, START + end, pid, **fields)


def threads(page):
    return page.get_by_role("region", name="Python threads")


async def expect_lanes(page, *titles):
    await expect(lanes(page)).to_have_attribute("aria-label", f"Lanes: {', '.join(titles)}")


async def test_a_sample_is_labelled_by_its_line_and_reason_and_has_its_stack(page, tmp_path):
    async with showing(page, record(tmp_path, layered_job())):
        await expect_lanes(page, "GPU -1 · stream -1", "Thread 7 python", "Thread 7 calls")
        await page.get_by_label("Search the timeline").fill("job.py:10")
        await page.keyboard.press("Enter")
        await page.keyboard.press("Enter")
        await expect(page.get_by_test_id("matches")).to_have_text(re.compile(r"^[23] of 10$"))
        await expect(details(page)).to_contain_text(f"site{site(10)}reasonwaiting for a DataLoader")
        await expect(details(page).get_by_role("listitem")).to_have_text(
            ["__next__ torch/utils/data/dataloader.py:733", "main job.py:10", "<module> job.py:1"]
        )
        await page.get_by_role("heading", name="Timeline").click()
        await page.keyboard.press("f")
        await lanes(page).hover(position={"x": ((await lanes(page).bounding_box())["width"] + 150) / 2, "y": 55})
        await expect(page.get_by_role("tooltip")).to_contain_text("job.py:10waiting for a DataLoader")


async def test_waiting_threads_and_workers_displace_no_gpu_and_stretch_nothing(page, tmp_path):
    kernels = [Kernel("k", START, START + SECOND, pid, pid - 7, 1, gpu=f"gpu{pid}") for pid in (7, 8)]
    waiting = [sample(tid, "wait", 0, 600 * SECOND) for tid in range(100, 130)]
    others = [sample(7, "sleep"), sample(50, "python"), sample(20, "python", worker=20), sample(8, "python", pid=8)]
    path = write_recording(tmp_path / "a.arrows", kernels + others + waiting)
    async with showing(page, path):
        first = "GPU 0 · stream 1", "Thread 7 python", "GPU 1 · stream 1", "Thread 8 python", "Thread 50 python"
        await expect_lanes(page, *first, "Worker 20")
        await expect(page.get_by_test_id("span")).to_have_text("1.00 s")
        await expect(page.get_by_test_id("events")).to_contain_text(f"{report(path)['counts']['kernel']} events,")
        await page.get_by_role("button", name="Show 30 waiting threads").click()
        await expect_lanes(page, *first, *(f"Thread {tid} python" for tid in range(100, 130)), "Worker 20")
        assert await in_address(page, "waiting") == "true"


async def test_now_has_the_latest_stack_of_each_thread_that_is_left_and_of_each_pending(page, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'\x1b[2J" + "w" * 5000
    stuck = [sample(7, "sleep", n * SECOND, (n + 1) * SECOND, frame=Frame(FILE, 5, name)) for n in range(1, 10)]
    left = [sample(7, "python"), sample(50, "python"), sample(20, name, 9 * SECOND, 10 * SECOND, worker=20)]
    call = Pending("cudaFree", START, START + 10 * SECOND, 7, what="call", tid=9, **located(Frame(FILE, 33, "release")))
    events = [Kernel("k", START, START + MS, 7), *left, *stuck, call]
    async with showing(page, write_recording(tmp_path / "a.arrows", events), view="tab=now"):
        blocked = page.get_by_role("region", name="Blocked calls")
        await expect(blocked.get_by_role("listitem")).to_have_text(["release job.py:33"])
        await expect(threads(page).locator("summary")).to_contain_text(
            ["job.py:5 sleeping for 9.00 s pid 7, main thread", "for 1.00 s worker 20 of pid 7"]
        )
        await expect(threads(page).locator("summary")).to_have_count(2)
        assert name[:200] in await threads(page).get_by_role("listitem").first.text_content()
        assert await page.locator("img").count() == 0


async def test_a_real_job_that_hangs_on_the_host_shows_where(page, cuda, tmp_path):
    script = training_script(tmp_path)

    def short(marker):
        return script.site(marker).rpartition("/")[2]

    async with command("run", "--port", 0, "--", sys.executable, script.path, 20) as process:
        await page.goto(await printed_url(process) + "#tab=now")
        main = threads(page).locator("details").first
        await expect(main.locator("summary")).to_contain_text(short("hang"), timeout=60_000)
        await expect(main.locator("[aria-current]")).to_have_text(f"main {short('hang')}")
        await expect(threads(page).locator("summary", has_text=short("heartbeat"))).to_have_count(5)
        await expect(page.get_by_test_id("top-line")).to_contain_text(
            f"{short('next')} in mainwaiting for a DataLoader, whose workers are at {short('decode')}"
        )
        await open_tab(page, "Flame graph")
        # Each step runs three blocks, in each of which this line launches 0.6 ms of work.
        await expect(page.get_by_role("treeitem", name=f"{script.site('mlp')}, 36.0 ms")).to_be_visible()
        await open_tab(page, "Kernels")
        process.stdin.close()
        await expect(page.get_by_role("status")).to_contain_text("Ended", timeout=20_000)
        assert await process.wait() == 0
        await open_tab(page, "Lines")
        await expect(names(page).filter(has_text=short("mlp"))).to_have_count(1)
        await open_tab(page, "Flame graph")
        await expect(page.get_by_role("treeitem", name=f"{script.site('mlp')}, 36.0 ms")).to_be_visible()


async def test_a_worker_loads_the_data_that_the_main_thread_waits_for(page, tmp_path):
    samples = [sample(7, "dataloader"), sample(20, "dataloader", worker=20)]
    path = write_recording(tmp_path / "a.arrows", [Kernel("k", START, START + SECOND, 7)], samples)
    async with showing(page, path, view="tab=now"):
        await expect(page.locator("summary")).to_contain_text(["waiting for a DataLoader", "loading data"])
        await lanes(page).hover(position={"x": 600, "y": 78})
        await expect(page.get_by_role("tooltip")).to_contain_text("loading data")
        await lanes(page).click(position={"x": 600, "y": 78})
        await expect(details(page)).to_contain_text("reasonloading data")
