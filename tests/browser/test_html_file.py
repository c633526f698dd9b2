"""The HTML file, opened from disk with the network off, against the figures of `report --json`."""

import re

import pytest
from pages import assert_budget, lanes, names, offline, open_tab, report, rows
from playwright.async_api import expect
from simulated_ranks import Ranks
from stepping_job import record_job
from support import TRAIN, exported, report_on, shared, write_recording

from streamprof.analysis.units import duration

HOSTILE = "</script></noscript><!--<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">$x$"


@pytest.mark.parametrize("source", ["made up", "train", "recordings/vision_train.arrows"])
async def test_its_figures_are_the_reports(page, tmp_path, source):
    path = record_job(tmp_path / "a.arrows") if source == "made up" else TRAIN if source == "train" else shared(source)
    figures = report(path)
    steps = figures["steps"]
    await exported(path, tmp_path / "a.html")
    async with offline(page, tmp_path / "a.html"):
        await expect(page.get_by_role("region", name="Verdict")).to_have_text(" ".join(figures["verdict"]))
        await expect(page.get_by_test_id("length")).to_contain_text(duration(figures["end_ns"] - figures["start_ns"]))
        await expect(page.get_by_test_id("busy")).to_contain_text(f"{figures['steady']['busy_share']:.1%} busy")
        await expect(page.locator("article")).to_contain_text(
            [f"{one['title']} {duration(one['at_stake_ns'])} at stake" for one in figures["findings"]]
        )
        await open_tab(page, "Steps")
        await assert_budget(page, steps["budget"])
        for tab, table in {"Kernels": "kernels", "API calls": "api", "Copies": "copies", "Ranges": "ranges"}.items():
            await open_tab(page, tab)
            await expect(rows(page)).to_have_count(len(figures[table]))
            for column, cell in {3: lambda row: f"{row['count']:,}", 4: lambda row: duration(row["total_ns"])}.items():
                await expect(rows(page).locator(f"td:nth-child({column})")).to_have_text([*map(cell, figures[table])])
        await page.get_by_role("button", name="Slowest step").click()
        await expect(page.get_by_test_id("span")).to_have_text(duration(steps["max_ns"]))
        await expect(lanes(page)).to_have_attribute("aria-label", re.compile("GPU .* stream.* calls"))
        await expect(page.get_by_role("region", name="Timeline")).not_to_contain_text("downsampled")


async def test_its_timeline_lines_and_flame_graph_can_be_explored(page, tmp_path):
    path = record_job(tmp_path / "a.arrows")
    figures = report(path)
    await exported(path, tmp_path / "a.html")
    async with offline(page, tmp_path / "a.html", view="tab=lines"):
        await expect(page.get_by_test_id("span")).to_have_text("10.0 ms")
        await lanes(page).hover(position={"x": 1100, "y": 30})
        await expect(page.get_by_role("tooltip")).to_contain_text("flash_bwd_kernel5,000,000 ns")
        await page.get_by_role("button", name="Whole run", exact=True).click()
        await expect(page.get_by_test_id("span")).to_have_text(duration(figures["end_ns"] - figures["start_ns"]))

        await expect(rows(page)).to_have_count(len(figures["sites"]))
        await page.get_by_label("Filter by name").fill("job.py:13")
        await names(page).click()
        await page.get_by_role("button", name="Show its GPU time in the flame graph").click()
        await expect(page.get_by_test_id("flame-summary")).to_have_text("30.3% of GPU time matches: 200 ms.")
        await page.get_by_role("treeitem", name="flash_bwd_kernel").click()
        await expect(page.get_by_role("treeitem")).to_contain_text(["All GPU", "<module>", "job.py:13", "flash_bwd"])
        await expect(page.get_by_role("treeitem")).to_have_count(4)
        await page.get_by_role("button", name="Idle time", exact=True).click()
        await expect(page.get_by_role("treeitem", name="waiting for a DataLoader")).to_be_visible()


async def test_it_has_the_ranks_of_a_job_that_has_several(page, tmp_path):
    path = write_recording(tmp_path / "a.arrows", Ranks(4).train(30, late=[2]).events)
    figures = report(path)
    (straggler,) = (one for one in figures["findings"] if one["id"] == "straggler")
    await exported(path, tmp_path / "a.html")
    async with offline(page, tmp_path / "a.html", view="tab=ranks"):
        await expect(page.get_by_test_id("waiting")).to_have_text(straggler["evidence"])
        await expect(page.get_by_role("table", name="Collectives").locator("td:nth-child(6)")).to_have_text(
            [duration(row["waiting_ns"]) for row in figures["collectives"]]
        )
        await page.get_by_label("Columns").select_option(label="by detected step")
        await expect(page.get_by_test_id("worst-rank")).to_contain_text("Rank 2 has the most")


@pytest.mark.parametrize("scripts", [True, False])
async def test_names_stay_text(browser, tmp_path, scripts):
    await exported(record_job(tmp_path / "a.arrows", gemm=HOSTILE, command=HOSTILE), tmp_path / "a.html")
    async with await browser.new_context(java_script_enabled=scripts, offline=True) as context:
        page = await context.new_page()
        await page.goto((tmp_path / "a.html").as_uri() + "#tab=kernels")
        await expect(page.locator("td", has_text="</script></noscript>")).to_be_visible()
        await expect(page.locator("img")).to_have_count(0)
        await expect(page.locator("script")).to_have_count(2)
        assert await page.title() != "ran"


async def test_a_source_with_no_events(page, tmp_path):
    await exported(write_recording(tmp_path / "a.arrows"), tmp_path / "a.html")
    async with offline(page, tmp_path / "a.html"):
        await expect(page.get_by_role("tabpanel")).to_have_text("There is no GPU work here.")
        await expect(page.get_by_role("tab", name="Ranks")).to_have_count(0)


async def test_a_notebooks_summary_takes_the_colours_of_its_page(page, tmp_path):
    summary = await report_on(record_job(tmp_path / "a.arrows", gemm=HOSTILE))
    await page.set_content(f'<!doctype html><body style="color:#eee;background:#111">{summary._repr_html_()}</body>')
    assert " ".join((await page.locator("p").all_text_contents())[:2]) == " ".join(summary.verdict)
    await expect(page.locator("p").nth(1)).to_contain_text("Fix first")
    await expect(page.locator("li").first).to_contain_text(summary.findings[0].title)
    await expect(page.locator("td", has_text="</script>")).to_have_css("color", "rgb(238, 238, 238)")
    await expect(page.locator("script, img, style")).to_have_count(0)
