import pytest
from playwright.async_api import async_playwright
from support import require_program


@pytest.fixture(scope="module")
async def browser():
    path = require_program("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """A laptop's window. The test fails if the page logs an error, other than for a server that has gone."""
    page = await browser.new_page(viewport={"width": 1366, "height": 768})
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    await page.close()
    expected = ("WebSocket connection to", "Failed to load resource: net::", "status of 401", "status of 426")
    assert [error for error in errors if not any(text in error for text in expected)] == []
