"""Seeded properties, with DeepSeek's validator as the oracle."""

import json
from contextlib import suppress
from itertools import product
from unittest.mock import patch

from hypothesis import assume, given
from hypothesis import strategies as st

from deepseek_asgi import GatewayError
from deepseek_asgi.formats import history_encoder, prefixes
from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.shapes import check_request
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.formats.translators.responses_via_chat import ResponsesViaChat
from deepseek_asgi.repairs.draft import ITEM_FIELDS, Draft
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC, PROMPT
from deepseek_asgi.repairs.rule import ALL_FORMATS
from deepseek_asgi.repairs.strict import is_enforceable
from deepseek_asgi.repairs.table import TABLE
from tests.repairs import strategies
from tests.repairs.repairing import REPAIRS, path_of, read, repair
from tests.support.judge import refusal, rendered_prompt
from tests.support.junk import JUNK, places_in
from tests.support.samples import assistant, call_item, calling, output_item, result, tool, user

requests = strategies.chat_requests | strategies.responses_requests

# These act where DeepSeek answers 200 but doesn't do what was meant.
MISREAD = {rule.name for rule in TABLE if not rule.refusal}
# These also act on a history that DeepSeek takes, so that it doesn't shift from turn to turn.
FOR_THE_CACHE = {"reasoning-missing", "reasoning-summary", "json-word"}


@given(requests)
def test_any_request_is_accepted_after_repair(request):
    draft = repair(request)
    for fields in draft.fan_out:
        assert refusal(path_of(draft), draft.body | fields) is None


@given(requests)
def test_repair_is_idempotent(request):
    once = repair(request)
    assert repair(once.body).body == once.body


@given(requests, st.data())
def test_a_request_that_deepseek_takes_as_meant_is_left_alone(request, data):
    # Repaired requests, less any one field or message, are often but not always still acceptable.
    draft = repair(request)
    body, history = dict(draft.body), draft.history
    body.pop(data.draw(st.sampled_from(["tools", "thinking", "stream", "tool_choice", ""])), None)
    body[draft.dialect.history_field] = history[data.draw(st.integers(0, 1)) :]
    assume(refusal(path_of(draft), body) is None)
    again = repair(body)
    assert set(again.changes) <= MISREAD | FOR_THE_CACHE | {"strict-beta"}
    if all(name.startswith("ignored-") for name in again.changes):
        assert again.body == body


def test_each_item_field_that_a_rule_waits_for_is_looked_for():
    assert {each[1:] for rule in TABLE for each in rule.when if each[0] == "."} <= ITEM_FIELDS


@given(requests)
def test_passing_over_rules_by_traits_changes_nothing(request):
    every_trait = {trait for rule in TABLE for trait in rule.when if not trait.isidentifier()}
    traits = Draft.traits.func
    with patch.object(Draft, "traits", property(lambda d: traits(d) | every_trait | {"parts"})):
        in_full = repair(request)
    assert repair(request).replace(encoder=in_full.encoder) == in_full


def test_passing_over_parts_that_are_plain_text_changes_nothing():
    def outcome(request):
        try:
            draft = repair(request)
        except GatewayError as error:
            return error.envelope()
        return draft.body, draft.changes

    types = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
    extras = ({}, {"image_url": "ftp://a"}, {"file_id": "a"}, {"file": {"file_id": "a"}})
    for kind, extra, model in product(types, extras, ("deepseek-flash", "deepseek-v4-pro")):
        parts = [{"type": kind, "text": "a", **extra}]
        messages = [{"role": role, "content": parts} for role in ("system", "user", "assistant")]
        histories = [
            *({field: [user(), each]} for field in ("messages", "input") for each in messages),
            {"messages": [user(), calling("a"), result("a", parts)]},
            {"input": [user(), call_item("a"), output_item("a", parts)]},
            {"input": [user(), {"type": "reasoning", "content": parts}, user()]},
        ]
        for history in histories:
            with patch.object(Dialect, "has_odd_parts", return_value=True):
                in_full = outcome({"model": model, **history})
            assert outcome({"model": model, **history}) == in_full


@given(requests)
def test_copying_texts_from_the_clients_body_changes_nothing(request):
    with (
        patch.object(prefixes, "MIN_BODY_BYTES", 0),
        patch.object(history_encoder, "MIN_TEXT_BYTES", 1),
    ):
        draft = repair(request)
    assert json.loads(draft.encoder.encode_request(draft.body)) == draft.body


@given(strategies.responses_requests, st.sampled_from([DEEPSEEK, GENERIC]))
def test_any_responses_request_translates_to_a_chat_request(request, profile):
    draft = REPAIRS.resolve_model(read(RESPONSES, json.dumps(request).encode()), profile)
    assume(any(item.get("role") in ("user", "assistant") for item in draft.history))
    chat = finish(REPAIRS.repair(draft, profile, translator=ResponsesViaChat()))
    check_request(chat.body, CHAT.request_shape)
    assert {tool["type"] for tool in chat.tools} <= {"function"}
    if profile is DEEPSEEK:
        assert refusal(path_of(chat), chat.body) is None


@given(strategies.schemas)
def test_strict_is_dropped_exactly_where_deepseek_would_refuse_it(schema):
    request = {
        "model": "deepseek-flash",
        "messages": [user()],
        "tools": [tool(parameters=schema, strict=True)],
    }
    assert is_enforceable(schema) == (refusal("/beta/chat/completions", request) is None)


@given(
    st.tuples(strategies.chat_requests, st.lists(strategies.messages, max_size=4))
    | st.tuples(strategies.responses_requests, st.lists(strategies.items, max_size=4))
)
def test_a_turns_history_stays_a_prefix_of_the_next(case):
    request, more = case
    field = "messages" if "messages" in request else "input"
    request[field] = [*request[field], user()]
    earlier = repair(request)
    later = repair({**request, field: [*request[field], assistant(), *more, user()]})
    # A result for a call of the earlier turn is a late one.
    open_calls = "missing-result" in earlier.changes
    assume(
        not (
            open_calls
            and any(each.get("role") in ("tool", "function") or "output" in each for each in more)
        )
    )
    assert later.history[: len(earlier.history)] == earlier.history


@given(strategies.chat_settings(), st.integers(1, 4))
def test_a_tool_loop_without_reasoning_keeps_its_rendered_prefix(settings, steps):
    settings |= {"tools": [tool()], "tool_choice": "auto"}
    history, earlier = [user()], ""
    for step in range(steps):
        history += [calling(str(step), reasoning=None), result(str(step))]
        history += [assistant(), user()] * (step % 2)
        draft = repair({**settings, "messages": history})
        prompt = rendered_prompt(path_of(draft), draft.body)
        assert prompt.startswith(earlier)
        earlier = prompt[: prompt.rindex("<｜Assistant｜>")]


def only_our_errors(body):
    for profile in (DEEPSEEK, GENERIC):
        with suppress(GatewayError):
            finish(REPAIRS.repair(read(RESPONSES, body), profile, translator=ResponsesViaChat()))
    for wire_format in ALL_FORMATS:
        for profile in (DEEPSEEK, GENERIC, PROMPT):
            with suppress(GatewayError):
                draft = REPAIRS.resolve_model(read(wire_format, body), profile)
                finish(REPAIRS.repair(draft, profile))


@given(
    st.binary()
    | st.builds(
        lambda r, cut, junk: json.dumps(r).encode()[:cut] + junk,
        requests,
        st.integers(0, 400),
        st.binary(),
    )
)
def test_arbitrary_bytes_give_only_our_own_errors(body):
    only_our_errors(body)


@given(requests, st.data())
def test_a_wrong_value_anywhere_gives_only_our_own_errors(request, data):
    request = json.loads(json.dumps(request))
    holder, key = data.draw(st.sampled_from(list(places_in(request))))
    for junk in JUNK:
        holder[key] = junk
        only_our_errors(json.dumps(request).encode())
    del holder[key]
    only_our_errors(json.dumps(request).encode())
