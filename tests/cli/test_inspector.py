import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from deepseek_asgi.cli.inspector import journal
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import tool, user
from tests.support.servers import TIMEOUT, eventually, need

KEYS = "web:s3cret"
NASTY = "<img src=x onerror=\"document.title='run'\"> ' $(touch ran) `touch ran`\nJSON\n\x1b七"

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture
def inspected(command):
    gateway = command(
        "--inspect", "--allow-origin", "http://localhost:1", key="s3cret", DEEPSEEK_ASGI_KEYS=KEYS
    )
    gateway.link = re.search(r"Inspector +(\S+)", gateway.process.output)[1]
    return gateway


@pytest.fixture
def page(inspected):
    need("chromium", chromium := shutil.which("chromium"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.goto(inspected.link)
        yield page
        browser.close()
    assert problems == []


def test_a_newcomer_sends_a_message_and_watches_it_stream(page, upstream):
    upstream.script(Reply("One two three", reasoning="Count.", fault="stall", after=4))
    page.keyboard.press("Tab")
    page.keyboard.type("Count, please")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text(re.compile(r"Count\.One two$"))
    expect(page.locator("nav")).to_contain_text("Count, pleaserunning")


def test_it_shows_the_conversation_repairs_and_errors_and_works_by_keyboard(
    page, inspected, upstream
):
    upstream.script(
        Reply(reasoning="Look it up.", tool_calls=[ToolCall("stock", {"part": "bolt"})]),
        "Said.",
        Reply("Too busy.", status=400),
    )
    inspected.chat([{"role": "developer", "content": "Be brief."}, user()], tools=[tool()])
    inspected.respond("By Responses")
    inspected.chat()
    expect(page.locator(".error")).to_have_text("Too busy.")

    page.locator("nav button").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".answer").last).to_contain_text("Said.")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".answer").first).to_contain_text('Look it up.stock({"part": "bolt"})')
    expect(page.locator(".changes")).to_contain_text("developer-roleSends developer as system.")
    expect(page.locator("del")).to_contain_text(['"role": "developer"'])
    expect(page.locator("ins")).to_contain_text(['"role": "system"'])
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Cache hits0%.*Cost0\.0+\d+ USD"))

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(
            page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        )
    assert len(backgrounds) == 2


def test_text_stays_text_in_the_page_and_in_the_copied_command(page, inspected, upstream, tmp_path):
    upstream.script(NASTY)
    inspected.chat([user(NASTY)])
    expect(page.locator(".answer")).to_contain_text("<img src=x")
    assert (page.locator("img").count(), page.title()) == (0, "deepseek-asgi inspector")

    page.get_by_role("button", name="Copy as curl").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = page.evaluate("() => navigator.clipboard.readText()")
    assert "s3cret" not in copied + page.content()
    subprocess.run(
        ["sh", "-c", copied],
        cwd=tmp_path,
        env={**os.environ, "DEEPSEEK_ASGI_KEYS": KEYS},
        capture_output=True,
    )
    assert upstream.requests[1].body == upstream.requests[0].body
    assert not (tmp_path / "ran").exists()


def test_only_this_machine_with_this_runs_token_can_read_it(inspected, command):
    listing = inspected.link + "requests"
    allowed = inspected.http.get(listing)
    assert "default-src 'none'" in allowed.headers["content-security-policy"]
    for headers in (
        {"origin": "http://localhost:1"},
        {"host": "rebound.example"},
        {"x-forwarded-for": "192.0.2.1"},
    ):
        refused = inspected.http.get(listing, headers=headers)
        assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (
            403,
            False,
        )
    path = listing.removeprefix(inspected.origin)
    assert command("--inspect").http.get(path).status_code == 403
    assert command().http.get(path).status_code == 404
    assert inspected.http.post("/inspect/wrong/chat").status_code == 403


def test_the_buffer_is_bounded_in_count_and_bytes(inspected, upstream):
    for _ in range(journal.MAX_REQUESTS + 5):
        inspected.chat([])
    assert len(inspected.http.get(inspected.link + "requests").json()) == journal.MAX_REQUESTS
    upstream.judge = lambda request: None
    for _ in range(7):
        inspected.chat([user("x" * (3 << 20))], store=False)
    eventually(lambda: len(inspected.http.get(inspected.link + "requests").json()) == 5)
