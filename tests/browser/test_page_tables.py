"""The tables: their rows, names, filters and order."""

import pytest
from pages import EPOCH, details, in_address, names, open_tab, report, rows, showing
from playwright.async_api import expect
from support import DECODE, TRAIN, report_on, shared, write_recording

import streamprof
from streamprof import ApiCall, Kernel, Range
from streamprof.analysis.units import duration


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
        await expect(details(page)).to_contain_text(f"duration{row['max_ns']:,} ns")
        await expect(details(page)).to_contain_text(f"start_ns{row['max_at_ns']}")
        await details(page).get_by_text("Launched by").click()
        await expect(details(page).locator("strong")).to_contain_text("LaunchKernel")
        await expect(details(page)).to_contain_text("Launched ")


async def test_awkward_names_stay_inert_under_a_policy(page):
    path = shared("inputs/awkward_names.json")
    whole = [row.name for row in (await report_on(path)).kernels]
    async with showing(page, path, view="tab=kernels"):
        await expect(rows(page)).to_have_count(7)
        for number, name in enumerate(whole):
            await rows(page).nth(number).get_by_role("button").click()
            assert await page.locator(".more code").text_content() == name
            await page.get_by_text("Go to the slowest").click()
            await expect(details(page).locator("strong")).to_have_js_property("textContent", name)
        assert (await page.locator("img").count(), await page.title()) == (0, "awkward_names.json · streamprof")
        assert "default-src 'none'" in (await page.request.get(page.url)).headers["content-security-policy"]


async def test_a_kernel_a_range_and_a_call_that_run_through_a_selection_show_in_it(page, tmp_path):
    events = [
        Kernel("long", EPOCH, EPOCH + 900, gpu="x"),
        Range("step", EPOCH, EPOCH + 1000, tid=1),
        Range("inner", EPOCH + 450, EPOCH + 800, tid=1, depth=1),
        ApiCall("cudaDeviceSynchronize", EPOCH + 10, EPOCH + 910, tid=1),
    ]
    async with showing(page, write_recording(tmp_path / "a.arrows", events), view="tab=ranges&selection=400,500"):
        await expect(rows(page).locator("td:nth-child(-n+4)")).to_have_text(
            ["step", "100.0%", "1", "100 ns", "inner", "50.0%", "1", "50 ns"]
        )
        await open_tab(page, "API calls")
        await expect(rows(page).locator("td:nth-child(-n+4)")).to_have_text(
            ["cudaDeviceSynchronize", "100.0%", "1", "100 ns"]
        )
        await open_tab(page, "Kernels")
        await expect(rows(page).locator("td:nth-child(-n+5)")).to_have_text(["long", "100.0%", "0", "100 ns", "900 ns"])
        await names(page).click()
        await page.get_by_text("Go to the slowest").click()
        await expect(details(page)).to_contain_text("duration900 ns")
        await expect(page.get_by_role("status")).to_have_text("Recording")


@pytest.mark.parametrize("width", [768, 1366])
async def test_names_are_visible_differ_and_find_their_own_rows(page, width):
    await page.set_viewport_size({"width": width, "height": 1024})
    async with showing(page, TRAIN, view="tab=kernels"):
        await expect(rows(page)).to_have_count(36)
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("bprop")
        # What is left of each name once the cell has clipped it.
        visible = await names(page).evaluate_all("""buttons => buttons.map(button => {
            const text = button.lastChild, range = new Range(), box = button.getBoundingClientRect();
            let length = text.length;
            range.selectNodeContents(text);
            while (range.getBoundingClientRect().right > box.right) range.setEnd(text, --length);
            return text.data.slice(0, length);
        })""")
        assert (len(set(visible)), "bprop" in visible[0], "fprop" in visible[1]) == (36, True, True)
        shown = await names(page).evaluate_all("buttons => buttons.map(button => [button.textContent, button.title])")
        for text, title in shown:
            await page.get_by_label("Filter by name").fill(f" {text} ")
            await expect(names(page).first).to_have_attribute("title", title)
        await open_tab(page, "Ranges")
        assert (await names(page).first.bounding_box())["width"] >= 200


async def test_each_tab_keeps_its_own_filter_sort_open_row_and_scroll(page):
    figures = report(TRAIN)
    panel, box = page.get_by_role("tabpanel"), page.get_by_label("Filter by name")
    by_count = page.locator("th[aria-sort=descending]")
    async with showing(page, TRAIN, view="tab=kernels"):
        await page.get_by_role("button", name="Count").click()
        await names(page).first.click()
        opened = await page.locator(".more code").text_content()
        await box.fill("no such name")
        await expect(panel).to_contain_text("No name has that in it")
        await box.fill("kernel")
        await expect(page.locator(".more code")).to_have_text(opened)
        await box.fill("elementwise")
        await expect(rows(page)).to_have_count(sum("elementwise" in row["name"] for row in figures["kernels"]))
        await expect(page.get_by_test_id("top-kernel")).to_contain_text("bprop")
        await panel.evaluate(
            "panel => new Promise(done => { panel.addEventListener('scroll', done); panel.scrollTop = 90 })"
        )

        await box.blur()
        await page.keyboard.press("6")
        await expect(rows(page)).to_have_count(len(figures["api"]))
        await expect(box).to_have_value("")
        await expect(by_count).to_have_count(0)
        await expect(panel).to_have_js_property("scrollTop", 0)

        await open_tab(page, "Kernels")
        await expect(box).to_have_value("elementwise")
        await expect(by_count).to_have_text("Count")
        await expect(page.locator(".more code")).to_have_text(opened)
        await expect(panel).to_have_js_property("scrollTop", 90)

        await open_tab(page, "Copies")
        assert await in_address(page, "sort.kernels") == "-count"
        await page.reload()
        await open_tab(page, "Kernels")
        await expect(by_count).to_have_text("Count")
        await expect(box).to_have_value("elementwise")


async def test_lists_that_are_cut_say_so_and_a_sort_covers_every_row(page, tmp_path):
    def kernel(number, name, length, **fields):
        return Kernel(name, EPOCH + number * 2000, EPOCH + number * 2000 + length, gpu="x", **fields)

    kernels = [kernel(number, f"k{number}", 1000 - number) for number in range(320)]
    kernels += [kernel(400 + number, "frequent", 1) for number in range(50)]
    kernels += [kernel(500 + number, "shaped", 500, grid=(number, 1, 1)) for number in range(13)]
    panel = page.get_by_role("tabpanel")
    async with showing(page, write_recording(tmp_path / "a.arrows", kernels), view="baseline=0,700000"):
        await expect(panel).to_contain_text("The 10 longest gaps")
        await open_tab(page, "Kernels")
        await expect(panel).to_contain_text("These are the first 300 of 322")
        await names(page).first.click()
        await expect(panel).to_contain_text("These are the 10 shapes with the most time. 3 more launches")
        await page.get_by_role("button", name="Count").click()
        await expect(names(page).first).to_have_text("frequent")
        await open_tab(page, "Compare")
        await expect(panel).to_contain_text("These are the first 300 of 322")
        await page.get_by_label("Filter by name").fill("k319")
        await expect(names(page)).to_have_text(["k319"])


async def test_live_rows_stay_put_while_one_is_open(page, cuda):
    async with streamprof.profile() as profiler:
        await page.goto(await profiler.serve() + "#tab=kernels")
        cuda.launch("first", ns=2000)
        cuda.launch("second", ns=1000)
        await expect(names(page)).to_have_text(["first", "second"])
        await names(page).nth(1).click()
        cuda.launch("second", ns=5000)
        cuda.launch("third", ns=9000)
        await expect(names(page)).to_have_text(["first", "second", "third"])
        await expect(rows(page).nth(1).locator("td").nth(2)).to_have_text("2")
        await names(page).nth(1).click()
        await expect(names(page)).to_have_text(["third", "second", "first"])
        await page.goto("about:blank")
