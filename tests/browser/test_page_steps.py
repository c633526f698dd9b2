"""The Steps view and the steady state, against the figures of `report --json`."""

import pytest
from pages import EPOCH, assert_budget, details, in_address, names, open_tab, report, showing
from playwright.async_api import expect
from stepping_job import record_job
from support import command, printed_url, write_recording

from streamprof import Graph, GraphNode, Kernel
from streamprof.analysis.units import duration


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = record_job(tmp_path_factory.mktemp("job") / "job.arrows")
    return path, report(path)


async def test_headlines_and_findings_describe_the_steady_state(page, job):
    path, figures = job
    steady, finding = figures["steady"], figures["findings"][0]
    assert figures["kernels"][0]["name"] == "autotune"
    async with showing(page, path):
        await expect(page.get_by_test_id("scope")).to_contain_text(f"{duration(steady['startup_ns'])} of start-up")
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{steady['busy_share']:.1%} busy")
        await expect(page.get_by_test_id("step")).to_contain_text(duration(figures["steps"]["mean_ns"]))
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("flash_bwd_kernel")
        await expect(page.get_by_role("region", name="Verdict")).to_have_text(" ".join(figures["verdict"]))
        await expect(page.locator("article").first).to_contain_text(f"{finding['share']:.0%} of the stepAt job.py:10")
        await open_tab(page, "Kernels")
        await names(page).filter(has_text="gemm").click()
        await expect(page.get_by_label("Launch shapes")).to_contain_text("occupancy 50%")


async def test_a_click_on_a_step_selects_it_and_the_chart_stays(page, job):
    path, figures = job
    steps, summary = figures["steps"], page.get_by_test_id("steps-summary")
    (slow,) = steps["slowest"]
    async with showing(page, path, view="tab=steps") as profiler:
        await assert_budget(page, steps["budget"])
        await expect(page.get_by_label("Slow steps")).to_contain_text(slow["difference"])
        before, chart = await summary.text_content(), page.get_by_role("slider", name="Steps")
        bars, width = int(await chart.get_attribute("aria-valuemax")) + 1, (await chart.bounding_box())["width"]
        await chart.click(position={"x": 58 + (slow["number"] + 0.5) * (width - 58) / bars, "y": 50})
        start, length = slow["start_ns"] - profiler.origin_ns, slow["budget"]["total_ns"]
        assert await in_address(page, "selection") == f"{start},{start + length}"
        await expect(page.get_by_test_id("span")).to_have_text(duration(length * 1.05))
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{slow['budget']['busy_ns'] / length:.1%} busy")
        await expect(page.get_by_test_id("scope")).to_contain_text("of the selection")
        await expect(summary).to_have_text(before)
        await page.get_by_role("button", name="By stage").click()
        await expect(page.get_by_role("row", name="Backward")).to_contain_text("5.00 ms")


async def test_a_long_runs_steps_are_evenly_spaced_although_old_ones_share_bars(page, tmp_path):
    path = record_job(tmp_path / "a.arrows", steps=5000, slow=2500)
    (slow,) = report(path)["steps"]["slowest"]
    async with showing(page, path, view="tab=steps"):
        await expect(page.get_by_test_id("steps-summary")).to_contain_text("A bar may be the mean of several")
        chart = page.get_by_role("slider", name="Steps")
        await chart.hover(position={"x": (58 + (await chart.bounding_box())["width"]) / 2, "y": 50})
        await expect(page.get_by_role("tooltip")).to_contain_text(f"Step {slow['number']:,}: ")


async def test_the_keyboard_goes_from_step_to_step(page, job):
    async with showing(page, job[0], view="tab=steps"):
        chart = page.get_by_role("slider", name="Steps")
        await chart.focus()
        for key in ("Home", "PageDown", "ArrowRight", "ArrowRight", "ArrowLeft"):
            await page.keyboard.press(key)
        await expect(chart).to_have_attribute("aria-valuetext", "Step 11: 10.0 ms")
        await page.keyboard.press("Enter")
        await expect(page.get_by_test_id("selection")).to_contain_text("Selected: 10.0 ms")
        await page.keyboard.press("ArrowRight")
        await expect(page.get_by_role("columnheader", name="Step 12")).to_have_count(2)


async def test_a_selection_has_its_own_steps(page, job):
    async with showing(page, job[0], view="tab=steps&selection=350000000,450000000"):
        await expect(page.get_by_test_id("steps-summary")).to_have_text(
            "10 steady steps in the selection, with a mean of 10.0 ms."
        )


async def test_a_run_in_which_nothing_repeats_and_a_graph_was_traced_whole(page, tmp_path):
    events = [Kernel("k", EPOCH, EPOCH + 50, gpu="x"), Graph("graph", EPOCH + 50, EPOCH + 900, gpu="x")]
    async with showing(page, write_recording(tmp_path / "a.arrows", events), view="tab=steps"):
        await expect(page.get_by_role("tabpanel")).to_have_text("Nothing repeats in this run, so it has no steps.")
        await expect(page.get_by_test_id("scope")).to_contain_text("of the whole run")
        await open_tab(page, "Kernels")
        await expect(page.get_by_role("tabpanel")).to_contain_text("lacks the work inside 1 graph launch.")


async def test_a_graph_that_was_traced_whole_lists_its_nodes_and_is_not_called_a_copy(page, tmp_path):
    nodes = GraphNode("softmax", 2, "/job/model.py:8"), GraphNode("void ns::gemm<8>(int)", 12, "/job/model.py:7")
    events = [Kernel("k", EPOCH, EPOCH + 50, gpu="x"), Graph("Graph 3", EPOCH + 50, EPOCH + 900, gpu="x", nodes=nodes)]
    async with showing(page, write_recording(tmp_path / "a.arrows", events)):
        await expect(page.get_by_role("region", name="Overview")).to_contain_text("Graphs and copies")
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("100.0% of kernel time outside graphs")
        await page.get_by_label("Search the timeline").fill("Graph 3")
        await page.keyboard.press("Enter")
        await expect(details(page).get_by_label("Nodes").locator("p")).to_have_text(
            ["12 \N{MULTIPLICATION SIGN} gemm<8>model.py:7", "2 \N{MULTIPLICATION SIGN} softmaxmodel.py:8"]
        )


LIVE_JOB = """
    cuda = Cuda()
    for line in sys.stdin:
        for _ in range(20):
            cuda.launch("gemm", ns=1e6)
            cuda.launch("softmax", ns=2e5)
            cuda.synchronize()
"""


async def test_live_steps_grow_and_stay_after_the_job_ends(page, program):
    async with command("run", "--port", 0, *program(LIVE_JOB)) as process:
        await page.goto(await printed_url(process) + "#tab=steps")
        chart = page.get_by_role("slider", name="Steps")
        for last in ("19", "39"):
            process.stdin.write(b"\n")
            await expect(chart).to_have_attribute("aria-valuemax", last, timeout=15_000)
        await open_tab(page, "Kernels")
        process.stdin.write(b"\n")
        process.stdin.close()
        assert await process.wait() == 0
        await open_tab(page, "Steps")
        await expect(chart).to_have_attribute("aria-valuemax", "59")
