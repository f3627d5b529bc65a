"""`POST /responses/input_tokens`, and the estimator behind it."""

import json
import re

import pytest

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.estimates import item_tokens, prompt_tokens
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.testing import Reply
from tests.long_histories.conftest import HISTORY, TRIGGER
from tests.support.responses import checked
from tests.support.samples import PIXEL, flat_tool, user
from tests.support.servers import eventually
from tests.support.shared import assert_valid, recorded, shared

NO_THINKING = {"reasoning": {"effort": "none"}}
# DeepSeek didn't yet begin these prompts with its words on thinking.
OLDER_PROMPTS = {"chat-reasoning-tool-call", "chat-reasoning-tool-followup"}
OLDER_PROMPTS |= {"chat-stream-logprobs-length"}


def count(gateway, **body):
    return gateway.openai.responses.input_tokens.count(**body).input_tokens


def test_a_count_is_marked_as_an_estimate_and_costs_nothing(serve, upstream):
    turns = []
    limits = {"*": {"requests_per_minute": 1, "token_budget": 0}}
    gateway = serve(before=turns.append, callers=limits)
    for _ in range(2):
        reply = gateway.post("/responses/input_tokens", input="Hello", stream=True)
        assert_valid("TokenCountsResource", reply.json())
        assert reply.json()["estimated"] is True
    assert (list(upstream.requests), turns) == ([], [])


def test_it_counts_all_that_the_model_would_see(gateway, upstream):
    plain = count(gateway, input="Hello")
    assert count(gateway, input="Hello", instructions="word" * 100) == plain + 100
    assert count(gateway, input="Hello", tools=[flat_tool()]) > plain + 200
    image = {"type": "input_image", "image_url": PIXEL + "A" * 100_000}
    assert 1000 < count(gateway, input=[user([image])]) - plain < 1100

    whole = count(gateway, input=HISTORY)
    first = checked(gateway.respond(HISTORY))
    assert count(gateway, previous_response_id=first["id"], input="Hello") > whole > 1300
    upstream.script("word" * 200)
    output = checked(gateway.respond([*HISTORY, TRIGGER]))["output"]
    assert 200 < count(gateway, input=HISTORY + output) - plain < 300


@pytest.mark.parametrize(
    ("body", "status"), [({"input": 5}, 400), ({}, 400), ({"previous_response_id": "r"}, 404)]
)
def test_bad_input_gets_the_same_errors_as_a_response(body, status, gateway):
    assert gateway.post("/responses/input_tokens", **body).status_code == status


def test_only_real_images_are_estimated_as_images():
    text = "data:image/png;base64," + "A" * 40_000
    assert item_tokens(user(text)) > 10_000
    assert item_tokens({**user(text), "type": "image_url"}) > 10_000
    assert item_tokens(user([{"type": "image_url", "image_url": text}])) == 1028


def test_chinese_counts_double(gateway):
    empty = count(gateway, input=[user("")])
    assert count(gateway, input="bolt" * 250) - empty == 250
    assert count(gateway, input="螺栓七个" * 250) - empty == 500


@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
def test_an_answer_that_is_cut_is_counted_by_the_same_rule(path, gateway, upstream):
    text = "螺栓七个" * 250
    upstream.script(
        Reply(f"{text} more", reasoning="", fault="reset", after=2 + 3 * ("re" in path))
    )
    if path == "/responses":
        gateway.respond(text, stream=True, **NO_THINKING)
    else:
        gateway.chat([user(text)], stream=True, reasoning_effort="none")
    [record] = eventually(lambda: gateway.records)
    assert record.estimated
    assert record.prompt_tokens == count(gateway, input=text, **NO_THINKING)
    assert record.completion_tokens in (500, 501)


def test_the_estimate_is_close_to_what_deepseek_counted():
    errors = {}
    for path in shared("deepseek/recorded").glob("*.request.json"):
        name = path.name.removesuffix(".request.json")
        request = json.loads(path.read_text()).get("body")
        reply = recorded(name + (".sse" if "stream" in name else ".json")).decode()
        counts = re.findall(r'"(?:prompt|input)_tokens": ?(\d+)', reply)
        if not counts:
            continue
        format = RESPONSES if "input" in request else CHAT
        if request["model"] == "deepseek-chat" or name in OLDER_PROMPTS:
            request = format.without_thinking(request)
        counted = int(counts[-1])
        errors[name] = abs(finish(prompt_tokens(format, request)) - counted) / max(counted, 50)
    assert len(errors) >= 16
    assert max(errors.values()) < 0.2, errors
    assert sum(errors.values()) / len(errors) < 0.05
