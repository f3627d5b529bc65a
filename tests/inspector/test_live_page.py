"""The list, the filter and the composer, and how the page behaves while requests come and run."""

import re
import threading

import pytest
from playwright.sync_api import expect

from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import result, tool, user
from tests.support.servers import TIMEOUT


def play_loop(gateway, upstream, question, turns):
    """An agent's loop, which sends its whole history each time and names no id."""
    messages = [user(question)]
    for number in range(turns):
        upstream.script(Reply(tool_calls=[ToolCall("stock", {"shelf": number})]))
        message = gateway.chat(messages, tools=[tool()]).json()["choices"][0]["message"]
        messages += [message, result(message["tool_calls"][0]["id"], f"{question} shelf {number}")]


def after_next_polls(page):
    """Wait until a whole poll has begun and ended."""
    for _ in range(2):
        with page.expect_response("**/requests"):
            pass


@pytest.fixture
def release():
    """An event for which a hook can wait."""
    event = threading.Event()
    yield event
    event.set()


def test_turns_are_grouped_and_told_apart_and_added_up(gateway, upstream, visit):
    upstream.judge = lambda request: None
    play_loop(gateway, upstream, "Bolts", 100)
    play_loop(gateway, upstream, "Nuts", 49)
    gateway.chat([])
    page = visit(gateway)
    cost = sum(row["cost"] or 0 for row in gateway.inspector.get("requests"))
    expect(page.locator("#totals")).to_contain_text(re.compile(r"150 requests · .*tokens in"))
    shown = re.search(r"([\d.]+) USD", page.locator("#totals").text_content())[1]
    assert float(shown) == pytest.approx(cost, abs=1e-4)
    expect(page.locator(".turns .heading")).to_have_text(
        [re.compile("Nuts.*49 turns"), re.compile("Bolts.*100 turns")]
    )
    bolts = page.locator(".turns").last
    expect(bolts.locator(".request").first).to_have_text(
        re.compile(
            r"100Result of stock\(98\) Bolts shelf 98.*stock\(99\)completed199 msgs\d+ KB0\.\d+ USD"
        )
    )
    bolts.get_by_role("button", name="Show 94 earlier turns").click()
    expect(bolts.locator(".request")).to_have_count(100)


def test_the_filter_finds_text_ids_and_outcomes(gateway, upstream, visit):
    upstream.script("Fine.", Reply("Too busy.", status=400), Reply("Half", finish_reason="length"))
    first = gateway.chat([{"role": "developer", "content": 'Say "Zürich"'}, user("First")])
    gateway.chat([user("Second")])
    gateway.chat([user("Third")])
    page = visit(gateway)
    rows = page.locator(".request")
    expect(rows.last).to_contain_text("1 change")
    for text, found in (
        ('"ZÜRICH"', "First"),
        ("too busy", "Second"),
        (first.headers["x-request-id"], "First"),
        ("half", "Third"),
    ):
        page.get_by_label("Filter by text or id").fill(text)
        expect(rows).to_have_text([re.compile(found)])
    expect(page.locator("#totals")).to_contain_text("1 of 3 requests")
    page.get_by_label("Filter by text or id").fill("")
    for outcome, found in (("failed", "Second"), ("incomplete", "Third")):
        page.get_by_label("Filter by outcome").select_option(outcome)
        expect(rows).to_have_text([re.compile(found)])


def test_it_follows_until_a_request_is_touched_and_then_holds(gateway, visit):
    page = visit(gateway)
    for text in ("First", "Second"):
        gateway.chat([user(text)])
        expect(page.locator(".message").first).to_contain_text(text)
    expect(page.locator("#follow")).to_have_text("Following the newest")

    page.locator(".message").first.click()
    gateway.chat([user("Third")])
    expect(page.locator("#follow")).to_have_text("Holding this request · 1 newer")
    after_next_polls(page)
    expect(page.locator(".message").first).to_contain_text("Second")
    page.locator("#follow").click()
    expect(page.locator(".message").first).to_contain_text("Third")


def test_the_arrow_keys_move_through_the_list_and_focus_outlasts_new_requests(
    gateway, upstream, visit
):
    play_loop(gateway, upstream, "Bolts", 8)
    gateway.respond("By Responses")
    page = visit(gateway)
    page.locator(".request").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".answer")).to_contain_text('stock({"shelf": 7})')
    page.keyboard.press("End")
    expect(page.locator(".answer")).to_contain_text('stock({"shelf": 0})')
    gateway.chat([user("Newer")])
    expect(page.locator(".request").first).to_contain_text("Newer")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".answer")).to_contain_text('stock({"shelf": 1})')


def test_a_press_on_a_row_is_a_click_on_it_although_requests_come(gateway, visit):
    gateway.chat([user("Wanted")])
    page = visit(gateway)
    page.locator(".request").hover()
    page.mouse.down()
    gateway.chat([user("Newer")])
    expect(page.locator("#totals")).to_contain_text("2 requests")
    page.mouse.up()
    expect(page.locator("#follow")).to_have_text("Holding this request · 1 newer")
    expect(page.locator(".message").first).to_contain_text("Wanted")


@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
def test_a_running_request_keeps_selection_scroll_focus_and_open_folds(
    gateway, upstream, visit, stack, path
):
    upstream.script(Reply("Begun " + "word " * 5000, reasoning="Hm.", pace=0.02))
    history = [
        {"role": "developer", "content": "Be brief."},
        *(user(f"Part {n}") for n in range(40)),
    ]
    field = "input" if path == "/responses" else "messages"
    body = {"model": "deepseek-flash", field: history, "stream": True, "store": False}
    response = stack.enter_context(gateway.http.stream("POST", f"/v1{path}", json=body))
    page = visit(gateway)
    answer = page.locator(".answer .text").last
    expect(answer).to_contain_text("Begun word")

    fold = page.get_by_text("38 earlier messages")
    fold.hover()
    page.mouse.down()
    after_next_polls(page)
    page.mouse.up()
    expect(page.locator(".message")).to_have_count(42)
    answer.evaluate("""(node) => {
        getSelection().setBaseAndExtent(node.firstChild, 0, node.firstChild, 5);
        document.querySelector("main").scrollTop = 500;
    }""")
    state = """() => [
        `${getSelection()}`,
        document.querySelector("main").scrollTop,
        document.activeElement.textContent,
    ]"""

    expect(answer).to_contain_text(answer.text_content() + " word word")
    assert page.evaluate(state) == ["Begun", 500, "38 earlier messages"]
    response.close()
    expect(page.locator(".answer .notice")).to_contain_text("client_left")
    assert page.evaluate(state)[::2] == ["Begun", "38 earlier messages"]
    expect(page.locator(".message")).to_have_count(42)


def test_a_newcomer_sends_a_message_and_watches_it_stream(gateway, upstream, visit):
    upstream.script(Reply("One two three", reasoning="Count.", fault="stall", after=4))
    page = visit(gateway)
    page.keyboard.press("Tab")
    page.keyboard.type("Count, please")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text(re.compile(r"Count\.One two$"))
    expect(page.locator(".request")).to_contain_text(re.compile("Count, please.*running"))


def test_a_second_enter_sends_nothing_and_typing_meanwhile_is_kept(
    inspect, upstream, visit, release
):
    gateway = inspect(before=lambda turn: release.wait(TIMEOUT))
    page = visit(gateway)
    box = page.get_by_label("Send a message")
    box.fill("Once")
    box.press("Enter")
    box.press("Enter")
    page.keyboard.type("The next one")
    expect(page.locator(".request")).to_contain_text("running")
    release.set()
    expect(page.locator(".request")).to_contain_text("completed")
    expect(box).to_have_value("The next one")
    assert len(upstream.requests) == 1


def test_a_message_that_is_refused_goes_back_into_the_box(gateway, upstream, visit):
    upstream.script(Reply("No.", status=400))
    page = visit(gateway)
    page.get_by_label("Send a message").fill("Again, then")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".error")).to_contain_text("No.")
    expect(page.get_by_label("Send a message")).to_have_value("Again, then")
