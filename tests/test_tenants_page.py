"""The page of examples/tenants, in a real browser."""

import asyncio
import threading

import httpx2
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from deepseek_asgi.testing import Reply
from examples.tenants.app import create_app
from tests.support.browser import chromium
from tests.support.servers import TIMEOUT, eventually

COUNT = Reply("One two three four", reasoning="Count up.")
# Thirteen events reach the second word.
STALLED = Reply("One two three four", fault="stall", after=13)
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture(autouse=True)
def environment(clean_environment, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEMO_PASSWORD", "open-sesame")
    monkeypatch.setenv("DEEPSEEK_ASGI_MAX_RETRIES", "0")
    monkeypatch.setenv("DEEPSEEK_ASGI_SHUTDOWN_GRACE", "0")


async def until_set(event):
    await asyncio.to_thread(event.wait, TIMEOUT)


@pytest.fixture
def go_on(host, upstream, monkeypatch):
    """An event that the upstream waits for before it says "three"."""
    event = threading.Event()

    async def pieces(answer):
        pause = answer.index(b" three")
        yield answer[:pause]
        await until_set(event)
        yield answer[pause:]

    async def relay(request):
        async with httpx2.AsyncClient(base_url=upstream.url, verify=False) as client:
            answer = await client.post("/responses", content=await request.body())
        return StreamingResponse(pieces(answer.content), media_type="text/event-stream")

    relay_app = Starlette(routes=[Route("/responses", relay, methods=["POST"])])
    monkeypatch.setenv("DEEPSEEK_BASE_URL", host(relay_app).origin)
    return event


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def log_in(browser, host):
    """Log in to a server by keyboard, in a browser profile of its own, and return the page."""
    problems = []

    def open_page(server, name="sales"):
        page = browser.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(server.origin)
        expect(page.get_by_label("Name")).to_be_focused()
        page.keyboard.type(name)
        page.keyboard.press("Tab")
        page.keyboard.type("open-sesame\n")
        expect(page.get_by_label("Question")).to_be_focused()
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert problems == []


def ask(page, question):
    expect(button(page, "Ask")).to_be_enabled()
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name)


def expect_turns(page, questions, answers):
    expect(page.locator(".question")).to_have_text(questions)
    expect(page.locator(".answer")).to_have_text(answers)


def test_an_answer_goes_on_after_a_reload_and_in_another_browser(go_on, host, log_in, upstream):
    upstream.script(COUNT)
    server = host(create_app())
    page = log_in(server)
    ask(page, "Count")
    expect_turns(page, ["Count"], ["One two"])
    page.reload()
    other = log_in(server)
    other.get_by_role("link", name="Count").click()
    for each in (page, other):
        expect_turns(each, ["Count"], ["One two"])
        expect(each.get_by_text("Count up.")).to_be_visible()
        expect(button(each, "Stop")).to_be_visible()

    go_on.set()
    for each in (page, other):
        expect(button(each, "Ask")).to_be_visible()
        expect_turns(each, ["Count"], [COUNT.text])
        expect(each.locator(".ending")).to_be_empty()
    assert len(upstream.requests) == 1
    expect(log_in(server, "workshop").get_by_role("link")).to_have_count(0)


def test_a_dropped_connection_resumes_where_it_was(go_on, host, log_in, upstream):
    upstream.script(COUNT)
    app = create_app()
    drop = threading.Event()

    async def dropping_once(scope, receive, send):
        async def send_and_drop(message):
            await send(message)
            if b" two" in message.get("body", b"") and not drop.is_set():
                await until_set(drop)
                raise ConnectionAbortedError

        await app(scope, receive, send_and_drop)

    page = log_in(host(dropping_once))
    ask(page, "Count")
    expect_turns(page, ["Count"], ["One two"])
    # A background stream has one event more than the upstream's, and counts from 0.
    with page.expect_response(f"**/*starting_after={STALLED.after}"):
        drop.set()
    expect(page.get_by_role("status")).to_be_empty()
    go_on.set()
    expect_turns(page, ["Count"], [COUNT.text])
    assert len(upstream.requests) == 1


def test_a_stopped_answer_is_kept_until_its_chat_is_deleted(host, log_in, upstream):
    upstream.script("Hello.", STALLED, "Three.")
    page = log_in(host(create_app()))
    ask(page, "Hi")
    expect_turns(page, ["Hi"], ["Hello."])
    ask(page, "Count")
    expect_turns(page, ["Hi", "Count"], ["Hello.", "One two"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".ending")).to_have_text(["", "Stopped before its end."])
    expect(page.get_by_label("Question")).to_be_focused()
    eventually(lambda: upstream.requests[1].disconnected)

    page.reload()
    expect_turns(page, ["Hi", "Count"], ["Hello.", "One two"])
    expect(page.locator(".ending")).to_have_text(["", "Stopped before its end."])
    ask(page, "Go on")
    expect(page.locator(".answer").last).to_have_text("Three.")
    assert upstream.requests[2].body["input"][-2]["content"][0]["text"] == "One two"

    address = page.url
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("link")).to_have_count(0)
    expect_turns(page, [], [])
    page.goto(address)
    expect(page.get_by_role("alert")).to_contain_text("That chat is gone")


def test_markup_stays_text_and_a_title_is_redacted(host, log_in, upstream):
    upstream.script(Reply(MARKUP, reasoning=MARKUP))
    page = log_in(host(create_app()))
    ask(page, "<b>Write</b> to buyer@example.com")
    redacted = "<b>Write</b> to [email]"
    for _ in ("streamed", "stored"):
        expect_turns(page, [redacted], [MARKUP])
        expect(page.locator(".reasoning")).to_have_text(MARKUP)
        expect(page.get_by_role("link")).to_have_text(redacted)
        expect(page.get_by_role("heading")).to_have_text(redacted)
        assert page.locator("img, b").count() == 0
        page.reload()


def test_refusals_and_failures_are_shown(host, log_in, upstream):
    server = host(create_app())
    lapsed = log_in(server, "trial")
    ask(lapsed, "Hi")
    expect(lapsed.get_by_role("alert")).to_contain_text("budget of 0 USD")

    page = log_in(server)
    ask(page, "My password is 1234")
    expect(page.get_by_role("alert")).to_have_text("Please don't paste passwords.")
    expect(page.get_by_label("Question")).to_have_value("My password is 1234")

    upstream.script(Reply(STALLED.text, fault="cut", after=STALLED.after))
    ask(page, "Count")
    for _ in ("streamed", "stored"):
        expect(page.locator(".ending")).to_contain_text("This answer failed")
        expect_turns(page, ["Count"], ["One two"])
        expect(page.get_by_role("link")).to_have_text(["Count"])
        page.reload()
