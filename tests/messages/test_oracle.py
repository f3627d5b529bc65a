"""Seeded properties, with DeepSeek's own Messages format as the oracle.

No generated request is filtered out, so a test fails if the oracle refuses one. What is kept from
the oracle, and why, is said where `strategies.py` asks `is_plain`.
"""

import json
from itertools import pairwise

import deepseek_recipe as recipe
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.messages.request import to_chat
from deepseek_asgi.formats.messages.shapes import MessagesRequest
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.profiles import DEEPSEEK
from tests.messages.asking import PRO
from tests.messages.strategies import conversations, thinks
from tests.repairs.repairing import REPAIRS, path_of, read
from tests.support.judge import OPTIONS, convert

ANSWER_OPENING = "<｜Assistant｜>"
NO_THINKING = {"type": "disabled"}

# Left to the generator, a seeded run may never draw one of them.
each_choice = pytest.mark.parametrize("choice", ["auto", "none", "any", "tool"])


def through_the_gateway(request):
    """What DeepSeek makes of our chat request, after the steps that `Preparation` takes."""
    decoded = finish(REPAIRS.decode(json.dumps(request).encode(), MessagesRequest))
    translated = finish(to_chat(decoded.request))
    draft = read(CHAT, encode(translated.body)).replace(translated_from="messages")
    draft = finish(REPAIRS.repair(REPAIRS.resolve_model(draft, DEEPSEEK), DEEPSEEK))
    return model_input(convert(path_of(draft), draft.body), request["model"])


def through_the_oracle(request):
    converted = recipe.MessagesRequest(json.dumps(as_meant(request))).convert(OPTIONS)
    return model_input(converted, request["model"])


def model_input(converted, model):
    encoding = recipe.DeepseekV4Encoding() if model == PRO else recipe.DeepseekV41Encoding()
    rendered = encoding.render_conversation(converted.conversation)
    options = converted.inference_options
    return {
        "prompt": rendered.prompt,
        "images": [image.url or image.data_url for image in rendered.image_sources],
        "sampling": (options.max_tokens, options.temperature, options.top_p),
        "stop": converted.parsing_options.stop_sequences,
        "stream": converted.stream,
    }


def as_meant(request):
    """Spell out for the oracle what it would otherwise read differently."""
    request = dict(request)
    # It thinks unless it is told not to. It refuses to think before a forced call, where we keep
    # the call.
    if not thinks(request) or forces_a_call(request):
        request["thinking"] = NO_THINKING
    # It takes `any` for `auto`.
    if choice_of(request) == "any":
        [tool] = request["tools"]
        request["tool_choice"] = {"type": "tool", "name": tool["name"]}
    return request


def choice_of(request):
    return request.get("tool_choice", {"type": "auto"})["type"]


def forces_a_call(request):
    return choice_of(request) in ("any", "tool")


@each_choice
@given(st.data())
def test_the_model_gets_what_it_would_on_deepseeks_own_route(choice, data):
    for request in data.draw(conversations(choice, is_plain=True)):
        assert through_the_gateway(request) == through_the_oracle(request)


@each_choice
@given(st.data())
def test_a_turns_prompt_stays_a_prefix_of_the_next(choice, data):
    requests = data.draw(conversations(choice, is_plain=False))
    for earlier, later in pairwise(map(through_the_gateway, requests)):
        # What follows the opening says how to answer: whether to think, or to begin with a call.
        history, opening, _ = earlier["prompt"].rpartition(ANSWER_OPENING)
        assert opening
        assert later["prompt"].startswith(history + opening)
        assert later["images"][: len(earlier["images"])] == earlier["images"]
