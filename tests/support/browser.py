"""A real Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import TIMEOUT, need_program

# Imitating one takes much of the time of a test.
NO_GPU = ["--disable-gpu", "--disable-software-rasterizer"]

expect.set_options(timeout=TIMEOUT * 1000)


@contextmanager
def chromium():
    """Give a browser. Playwright's event loop stands in the way of async tests until it ends."""
    program = need_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=NO_GPU)
        yield browser
        browser.close()
