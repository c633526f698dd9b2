"""The HTML files that the dashboard and `diff` write."""

import json
from urllib.parse import parse_qs, urlsplit

from pages import offline, report, showing
from playwright.async_api import expect
from saved_pages import data_of
from stepping_job import record_job
from support import cli, exported

from streamprof.analysis.units import duration


async def download(page, path):
    async with page.expect_download() as started:
        await page.get_by_label("Download").select_option(".html")
    await (await started.value).save_as(path)
    return data_of(path)


async def test_the_dashboard_downloads_what_export_writes_and_no_token(page, tmp_path):
    path = record_job(tmp_path / "a.arrows")
    figures = report(path)
    async with showing(page, path):
        (token,) = parse_qs(urlsplit(page.url).query)["token"]
        await expect(page.get_by_test_id("selection")).to_contain_text(
            duration(figures["end_ns"] - figures["start_ns"])
        )
        saved = await download(page, tmp_path / "page.html")
    assert token not in (tmp_path / "page.html").read_text() + json.dumps(saved)
    await exported(path, tmp_path / "export.html")
    assert saved == data_of(tmp_path / "export.html")
    async with offline(page, tmp_path / "page.html"):
        await expect(page.get_by_role("region", name="Verdict")).to_have_text(" ".join(figures["verdict"]))


async def test_a_download_of_a_selection_says_so(page, tmp_path):
    async with showing(page, record_job(tmp_path / "a.arrows"), view="selection=350000000,450000000"):
        await download(page, tmp_path / "page.html")
    async with offline(page, tmp_path / "page.html"):
        await expect(page.get_by_test_id("scope")).to_have_text("These figures are of the selection: 100 ms.")
        await expect(page.get_by_test_id("span")).to_have_text("10.0 ms")


async def test_a_comparison_has_the_figures_of_diff(page, tmp_path):
    runs = record_job(tmp_path / "a.arrows"), record_job(tmp_path / "b.arrows", wait_ms=1, gemm="<b>gemm")
    diff = json.loads(cli("diff", *runs, "--json", "-o", tmp_path / "d.html").stdout)
    async with offline(page, tmp_path / "d.html"):
        await expect(page.get_by_test_id("step")).to_contain_text(f"10.0 ms\N{MINUS SIGN}{-diff['step']['change']:.1%}")
        await expect(page.get_by_role("heading", level=3)).to_have_text(["Before: a.arrows", "After: b.arrows"])
        await expect(page.locator(".row td:first-child")).to_have_text([row["name"] for row in diff["kernels"]])
        await page.get_by_role("button", name="Lines' idle time").click()
        await expect(page.locator(".row").first).to_contain_text(duration(-diff["site_idle"][0]["added_ns"]))
    for name, message in (("d.html", "already exists"), ("d.txt", "must end in .html")):
        refused = cli("diff", *runs, "-o", tmp_path / name)
        assert refused.returncode
        assert message in refused.stderr
