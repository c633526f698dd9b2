"""What the browser tests share."""

import json
import re
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

from playwright.async_api import expect
from support import cli, shared

import streamprof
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


def names(page):
    return rows(page).locator("button.name")


def lanes(page):
    return page.locator("canvas.lanes")


def details(page):
    return page.get_by_label("Details")


def nccl_ranks():
    return [shared(f"traces/nccl_rank{rank}.json.gz") for rank in (0, 1)]


async def in_address(page, key):
    """A value of the address, once it is there."""
    await page.wait_for_url(re.compile(f"[#&]{key}="))
    return parse_qs(urlsplit(page.url).fragment)[key][0]


@asynccontextmanager
async def offline(page, path, view=""):
    """Opens an HTML file from disk with the network off. The test fails if the page asks for anything else."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda socket: requests.append(socket.url))
    await page.context.set_offline(True)
    await page.goto(f"{path.as_uri()}#{view}")
    await expect(page.get_by_role("status")).to_contain_text("Saved")
    yield
    assert [url for url in requests if not url.startswith(path.as_uri())] == []


async def assert_budget(page, budget):
    """Checks the first column of the step's budget, by class."""
    for table, parts in (("GPU work", budget["classes"]), ("Idle time", budget["idle"])):
        cells = page.get_by_role("table", name=f"{table} of a step").locator("tbody td:nth-child(2)")
        await expect(cells).to_have_text([duration(ns) for ns in (sum(parts.values()), *parts.values())])
