"""What the page shows of one request, in a browser."""

import json
import re

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import assistant, call, calling, result, tool, user
from tests.support.servers import TIMEOUT, free_port


def long_history(turns=99, size=4000):
    """An agent's history of about 400 KB, in 200 messages."""
    messages = [{"role": "system", "content": "Be brief."}, user("Count the stock.")]
    for number in range(turns):
        text = f"shelf {number}\n" + "bolt, nut\n" * (size // 11)
        messages += [calling(f"call_{number}"), result(f"call_{number}", text)]
    return messages


def test_marks_land_on_the_message_that_was_changed(gateway, visit):
    gateway.chat(
        [{"role": role, "content": "Be brief."} for role in ("developer", "system", "user")]
    )
    page = visit(gateway)
    changed = page.locator(".entry.changed")
    expect(changed.locator(".place")).to_have_text("messages[0]")
    expect(changed.locator("del")).to_have_text("developer")
    expect(page.locator("ins")).to_have_text(["system"])
    expect(page.locator("[data-section=messages] .stretch")).to_have_text("2 messages unchanged")
    expect(page.locator("#delivery")).to_contain_text("The upstream got, at /chat/completions")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"Cache hits0%.*Cost0\.0+\d+ USD"))


def test_in_a_long_history_a_repair_links_to_its_place_and_the_rest_is_folded(gateway, visit):
    messages = long_history()
    messages.insert(101, user("Hurry."))
    gateway.chat(messages, tools=[tool()])
    page = visit(gateway)
    stretches = page.locator("[data-section=messages] .stretch")
    expect(stretches).to_have_text(["101 messages unchanged", "99 messages unchanged"])
    assert page.locator("main *").count() < 300

    page.locator(".changes").get_by_role("button", name="messages[102] → [101]").click()
    moved = page.locator(".entry.moved")
    expect(moved.locator("summary").first).to_be_focused()
    expect(moved).to_be_in_viewport()
    expect(moved).to_contain_text(re.compile("late-resultmoved.*shelf 49", re.S))

    page.get_by_text("198 earlier messages").click()
    expect(page.locator(".message")).to_have_count(202)


def test_a_link_reaches_a_place_in_a_folded_stretch(gateway, visit):
    gateway.chat([*[{"role": "developer", "content": f"Rule {n}"} for n in range(9)], user()])
    page = visit(gateway)
    expect(page.locator(".stretch.changed")).to_have_text("9 messagesdeveloper-rolechanged")
    page.get_by_role("button", name="next of 5 more").click()
    expect(page.locator("summary:focus")).to_contain_text("messages[4]")


def test_the_clients_own_text_and_numbers_are_shown(inspect, visit):
    gateway = inspect(before=lambda turn: turn.map_text(lambda text: text.replace("Ann", "[name]")))
    gateway.http.post(
        "/v1/chat/completions",
        content=r'{"model": "deepseek-flash", "temperature": 1.0, "top_p": 5e-1,'
        r' "seed": 12345678901234567891, "messages": [{"role": "user", "content": "Ann \ud83d"}]}',
    )
    page = visit(gateway)
    expect(page.locator(".message").first).to_contain_text(r"Ann \ud83d")
    expect(page.locator(".request")).to_contain_text(r"Ann \ud83d")
    changed = page.locator("[data-section=messages] .entry.changed")
    expect(changed.locator(".changed .before")).to_contain_text(r"Ann \ud83d")
    expect(changed.locator(".changed .after")).to_contain_text("[name] \ufffd")
    expect(changed.locator(".cause")).to_have_text(["lone-surrogate", "hook"])
    fields = page.locator("[data-section=fields]")
    fields.get_by_text("fields unchanged").click()
    for text in ("temperature1.0", "top_p5e-1 → 0.5", "seed12345678901234567891"):
        expect(fields).to_contain_text(text)


def test_what_came_from_the_store_or_a_hook_is_labelled(inspect, visit):
    gateway = inspect(before=lambda turn: turn.instruct("Be kind."))
    gateway.chat([user("Again")], conversation_id=gateway.chat().json()["conversation_id"])
    page = visit(gateway)
    labels = ["from a hook", "from the store", "from the store"]
    expect(page.locator(".message .source")).to_have_text(labels)
    expect(page.locator(".entry .source")).to_have_text(labels)


def test_a_messages_request_is_shown_in_anthropics_own_shape(gateway, visit):
    use = {"type": "tool_use", "id": "a", "name": "stock", "input": {"size": 6.0}}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": "7"}
    gateway.post("/messages", max_tokens=99, messages=[user(), assistant([use]), user([answer])])
    page = visit(gateway)
    expect(page.locator(".answers")).to_contain_text('Result of stock({"size": 6.0})')
    page.get_by_text("3 messages only translated").click()
    page.locator(".entry.translated").last.click()
    expect(page.locator(".entry.translated").last).to_contain_text(
        re.compile("tool_use_id.*tool_call_id", re.S)
    )


def test_a_result_names_the_call_that_it_answers(gateway, visit):
    calls = [call("a", "stock", '{"part": "bolt"}'), call("b", "price")]
    gateway.chat([user(), assistant(None, tool_calls=calls), result("b"), result("a"), result("c")])
    expect(visit(gateway).locator(".answers")).to_have_text(
        [
            "Result of price({})b",
            'Result of stock({"part": "bolt"})a',
            "Result of no call in this historyc",
        ]
    )


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_answer_that_is_not_whole_says_so(gateway, upstream, visit, reason):
    page = visit(gateway)
    for number, ask in enumerate((gateway.chat, gateway.respond)):
        upstream.script(Reply(f"Half {number}", finish_reason=reason))
        ask()
        expect(page.locator(".answer")).to_contain_text(re.compile(rf"Half {number}.*\({reason}\)"))
        expect(page.locator(".request").first).to_contain_text(f"incomplete: {reason}")


def test_a_repair_of_the_answer_links_to_the_answer(gateway, upstream, visit):
    upstream.script(Reply(reasoning="Only a thought."), Reply(tool_calls=[ToolCall("stock", {})]))
    gateway.chat(tools=[tool()])
    page = visit(gateway)
    expect(page.locator(".changes")).to_contain_text(re.compile("empty-answer.*in the answer"))
    page.get_by_role("button", name="Attempt 1").click()
    expect(page.get_by_role("button", name="Attempt 1")).to_have_attribute("aria-pressed", "true")


def test_a_large_refused_body_is_shown_at_the_place_that_the_error_names(gateway, visit):
    messages = long_history()
    messages[180]["tool_calls"] = [None]
    assert gateway.chat(messages).status_code == 400
    page = visit(gateway)
    expect(page.locator(".error .param")).to_have_text("param: messages[180].tool_calls[0]")
    expect(page.locator("mark")).to_have_text("null")
    expect(page.locator(".skipped")).to_have_text([re.compile(r"\d+,\d+ characters not shown")] * 2)
    expect(page.locator("#delivery")).to_have_text("Nothing went to the upstream")
    page.get_by_text("197 earlier messages").click()
    expect(page.locator(".message").nth(180)).to_contain_text("tool call: null")

    page.locator("#follow").click()
    body = (
        json.dumps({"model": "deepseek-flash", "messages": long_history()})[:-1] + ', "x": 1e400}'
    )
    gateway.http.post("/v1/chat/completions", content=body)
    expect(page.locator("mark")).to_have_text("1e400")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open all of it").click()
    assert opened.value.locator("body").text_content() == body


def test_an_upstreams_error_is_shown_at_its_place_in_the_upstreams_body(gateway, upstream, visit):
    upstream.script(Reply("messages[1].content: too odd", status=400))
    gateway.post("/messages", system="Be brief.", messages=[user("Odd")], max_tokens=9)
    page = visit(gateway)
    expect(page.locator(".excerpt")).to_contain_text(
        "The body for the upstream, at messages[1].content"
    )
    expect(page.locator("mark")).to_have_text('"content":"Odd"')


def test_an_error_about_a_translated_message_is_shown_at_the_clients_own(gateway, visit):
    document = {"type": "document", "source": {"type": "url", "url": "http://127.0.0.1:1/a.pdf"}}
    refused = gateway.post(
        "/messages", system="Be brief.", messages=[user([document])], max_tokens=9
    )
    assert refused.status_code == 400
    expect(visit(gateway).locator("mark")).to_have_text(json.dumps(user([document])))


def test_odd_items_are_shown_as_they_are(gateway, visit, monkeypatch):
    page = visit(gateway)
    odd = [None, 7, [], {"role": {}, "content": [None, {"type": 1}]}, {"type": "x_call"}]
    for number, body in enumerate(({"messages": odd}, {"messages": {"a": 1}, "tools": odd})):
        gateway.post("/chat/completions", model=f"odd-{number}", **body)
        expect(page.locator("main")).to_contain_text(f"odd-{number}" if number else "messages[4]")
    deep = gateway.http.post("/v1/chat/completions", content='{"a":' + "[" * 900 + "]" * 900 + "}")
    expect(page.locator(".top")).to_contain_text(deep.headers["x-request-id"])
    # Whether that is too deep to compare depends on the version of Python.
    monkeypatch.setattr("deepseek_asgi.cli.inspector.record.MAX_STAGE_BYTES", 0)
    gateway.chat()
    expect(page.locator("main")).to_contain_text("too large to compare")


def test_a_request_to_a_wrong_url_appears_with_its_body(gateway, visit):
    refused = gateway.http.post("/v1/v1/messages?beta=true", json={"messages": [user("Lost")]})
    page = visit(gateway)
    expect(page.locator(".request")).to_contain_text("POST /v1/v1/messages?beta=true")
    expect(page.locator(".error")).to_contain_text("leave it out of the base URL")
    expect(page.locator(".message")).to_contain_text("Lost")
    expect(page.locator(".top")).to_contain_text(refused.headers["x-request-id"])


def test_an_upstream_that_was_never_reached_is_not_said_to_have_got_anything(inspect, visit):
    gateway = inspect(base_url=f"http://127.0.0.1:{free_port()}")
    gateway.chat()
    page = visit(gateway)
    expect(page.locator("#delivery")).to_contain_text("The upstream was never reached")
    expect(page.locator("main")).not_to_contain_text("The upstream got")


def test_a_cache_miss_is_shown_with_the_changed_text_and_a_link_to_the_previous_turn(
    gateway, visit
):
    def system(time):
        return {"role": "system", "content": f"It is {time} now. " + "Be brief. " * 200}

    first = gateway.chat([system("noon"), user()])
    gateway.chat([system("one"), user(), first.json()["choices"][0]["message"], user("And nuts?")])
    page = visit(gateway)
    expect(page.locator(".request").first).to_contain_text("cache missed: instructions changed")
    expect(page.locator("#totals")).to_contain_text(
        re.compile(r"1 cache miss: ~\d+ tokens, 0\.\d+ USD")
    )
    expect(page.locator(".miss")).to_contain_text("The system prompt changed.")
    expect(page.locator(".miss del")).to_have_text("noon")
    expect(page.locator(".miss ins")).to_have_text("one")
    page.get_by_role("button", name="previous turn").click()
    expect(page.locator(".top")).to_contain_text(first.headers["x-request-id"])


def test_it_has_two_themes_and_fits_a_narrow_window(gateway, visit):
    gateway.chat([{"role": "developer", "content": "x" * 3000}, user("y" * 3000)])
    page = visit(gateway, viewport={"width": 360, "height": 700})
    expect(page.locator("ins")).to_have_text("system")
    widths = page.locator("html, main").evaluate_all("(all) => all.map((each) => each.scrollWidth)")
    assert widths == [360, 360]
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_every_route_has_its_conversation_its_answer_and_its_diff(inspect, served, upstream, visit):
    def expect_shown(page, text, path):
        expect(page.locator(".message").first).to_contain_text(text)
        expect(page.locator(".answer")).to_contain_text("This answer is simulated.")
        expect(page.locator("#delivery")).to_contain_text(f"The upstream got, at {path}")
        expect(page.locator("[data-section=messages]")).to_contain_text(text)

    page = visit(served)
    served.post("/completions", prompt="As a prompt")
    expect_shown(page, "As a prompt", "/completions")
    served.respond("In the background", background=True)
    expect_shown(page, "In the background", "/responses")
    address = f"ws://127.0.0.1:{served.port}/v1/responses"
    with connect(address, additional_headers={"authorization": "Bearer s3cret"}) as socket:
        socket.send(
            json.dumps(
                {"type": "response.create", "model": "deepseek-flash", "input": "On a socket"}
            )
        )
        while json.loads(socket.recv(TIMEOUT))["type"] != "response.completed":
            pass
    expect_shown(page, "On a socket", "/responses")
    with pytest.raises(InvalidStatus):
        connect(f"{address}/wrong")
    expect(page.locator(".top")).to_contain_text("WebSocket /v1/responses/wrong")

    via_chat = inspect(responses_via_chat=True)
    via_chat.respond("Via chat")
    expect_shown(visit(via_chat), "Via chat", "/chat/completions")
