"""`safety_check` and `isolate_callers`."""

import json

import pytest

from deepseek_asgi import Caller, ConfigurationError, DeepSeekClient, Failover, Gateway
from deepseek_asgi.testing import Reply, Simulator, ToolCall
from tests.support.samples import OBJECT, flat_tool, tool
from tests.support.servers import changes_of, eventually

HIGH = {"level": "high"}


@pytest.mark.parametrize("asked", [None, {"level": "low"}, "off", HIGH])
def test_every_call_is_checked_whatever_the_caller_says(asked, dialect, upstream):
    dialect.start(safety_check="high")
    upstream.script(Reply(), "Asked again.")
    reply = dialect.ask(safety_check=asked)
    assert [request.body["safety_check"] for request in upstream.requests] == [HIGH, HIGH]
    assert ("ignored-safety_check" in changes_of(reply)) == (asked not in (None, HIGH))


def test_nothing_is_sent_unless_it_is_set(gateway, upstream):
    gateway.chat()
    assert upstream.requests[0].body.keys() == {"model", "messages"}


def test_what_the_check_makes_deepseek_ignore_is_reported(serve):
    reply = serve(safety_check="high").chat(stop="END", seed=1)
    assert {"ignored-stop", "ignored-seed"} <= set(changes_of(reply))


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/completions", {"prompt": "1,"}, None),
        ("/responses", {"input": "Hi", "model": "deepseek-v4-pro"}, "model"),
        (
            "/responses",
            {"input": "Hi", "tools": [flat_tool()], "tool_choice": "required"},
            "tool_choice",
        ),
        (
            "/chat/completions",
            {
                "messages": [{"role": "user", "content": "Hi"}],
                "functions": [{"name": "stock", "parameters": OBJECT}],
                "function_call": {"name": "stock"},
            },
            "tool_choice",
        ),
    ],
)
def test_what_cannot_be_checked_is_refused(path, body, param, serve, upstream):
    reply = serve(safety_check="high").post(path, **body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert "safety" in reply.json()["error"]["message"]
    assert not upstream.requests


def test_a_refused_answer_is_not_stored(dialect, upstream, store):
    answers = []
    dialect.start(
        safety_check="high", store=store, after=lambda turn, answer: answers.append(answer)
    )
    calls = [ToolCall("stock", {"part": "a"})]
    upstream.script(Reply("Withdrawn", tool_calls=calls, finish_reason="content_filter"))
    reply = dialect.ask(tools=[flat_tool() if dialect.is_responses else tool()])
    assert "content_filter" in reply.text
    assert not dialect.stored_id(reply)
    assert (store.text, len(upstream.requests)) == ("", 1)
    assert [answer.outcome for answer in answers] == ["filtered"]


def test_an_empty_refusal_is_not_asked_for_again(dialect, upstream):
    dialect.start(safety_check="high")
    upstream.script(Reply(reasoning="", finish_reason="content_filter"))
    assert "content_filter" in dialect.ask().text
    assert len(upstream.requests) == 1


def test_a_held_stream_shows_nothing_of_a_refused_answer(serve, upstream):
    upstream.script(Reply("Withdrawn", finish_reason="content_filter"))
    reply = serve(safety_check="high", before=lambda turn: turn.hold_stream()).chat(stream=True)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "content_filter")


@pytest.mark.parametrize("level", ["high", "low"])
def test_a_refused_input_is_charged_as_cache_hits(level, dialect, upstream):
    gateway = dialect.start(safety_check=level, callers={"*": {"token_budget": 10_000}})
    upstream.script(Reply("Content Exists Risk", status=400))
    reply = dialect.ask("word " * 800)
    assert reply.json()["error"]["code"] == "content_filter"
    [record] = eventually(lambda: gateway.records)
    assert (record.prompt_tokens > 900) == record.estimated == (level == "high")
    assert record.cache_hit_tokens == record.prompt_tokens
    assert int(reply.headers["x-ratelimit-remaining-tokens"]) == 10_000 - record.prompt_tokens


@pytest.mark.parametrize(("setting", "asked"), [("high", None), ("low", HIGH)])
@pytest.mark.parametrize("is_spare_first", [False, True])
def test_an_upstream_that_cannot_check_does_not_answer(
    setting, asked, is_spare_first, serve, upstream
):
    with Simulator() as spare:
        backends = [DeepSeekClient(max_retries=0), DeepSeekClient("", spare.url, profile="generic")]
        failover = Failover(backends[::-1] if is_spare_first else backends)
        gateway = serve(backend=failover, safety_check=setting)
        upstream.script(Reply("Busy.", status=503))
        assert [gateway.chat(safety_check=asked).status_code for _ in range(2)] == [503, 200]
        assert not spare.requests


@pytest.mark.parametrize("keywords", [{"profile": "generic"}, {"backend": "prompt"}])
def test_a_gateway_that_cannot_check_does_not_start(keywords, upstream):
    with pytest.raises(ConfigurationError, match="safety_check needs"):
        Gateway(safety_check="high", **keywords)


def test_each_account_has_a_user_id_that_no_client_can_choose(route, upstream):
    callers = [
        Caller("ann", account="acme"),
        Caller("bob", account="acme"),
        Caller("acme"),
        Caller("eve"),
    ]
    remaining = iter(callers)
    route.start(isolate_callers=True, auth=lambda request: next(remaining))
    for _ in callers:
        reply = route.ask(user_id="forged", user="forged", safety_identifier="forged")
    ann, bob, namesake, eve = (request.body["user_id"] for request in upstream.requests)
    assert ann == bob
    assert len({ann, namesake, eve}) == 3
    sent = json.dumps([request.body for request in upstream.requests])
    assert "forged" not in sent and "acme" not in sent
    assert upstream.requests[-1].body.get("user") == (eve if route.name == "responses" else None)
    assert eve not in reply.text
