"""`/responses` on a real llama.cpp: from its own route, and through the translation to chat."""

import json
from typing import Literal

import httpx2
import openai
import pydantic
import pytest

from tests.support.responses import checked, summary
from tests.support.samples import (
    assistant,
    call_item,
    flat_tool,
    output_item,
    user,
)
from tests.support.servers import changes_of, need


@pytest.fixture(params=[False, True], ids=["native", "via-chat"])
def real(request, real_model, serve):
    return serve(profile="generic", base_url=real_model, responses_via_chat=request.param)


only_via_chat = pytest.mark.parametrize("real", [True], indirect=True)


def test_three_turns_resume_by_id_on_a_real_model(real, stream):
    fields = {"instructions": "You are a helpful assistant. Answer briefly.", "temperature": 0}
    previous = None
    for text in (
        "My cat is called Pickle.",
        "What is the capital of France?",
        "What is my cat called?",
    ):
        reply = real.respond(
            text, previous_response_id=previous, max_output_tokens=40, stream=stream, **fields
        )
        response = checked(reply)
        previous = response["id"]
    assert "Pickle" in summary(response)[-1][1]
    assert response["usage"]["input_tokens"] > 40


def test_the_sdk_gathers_a_real_models_stream(real):
    request = {"model": "smollm2", "input": "The capital of France?", "temperature": 0}
    with real.openai.responses.stream(**request, max_output_tokens=40) as events:
        snapshots = [each.snapshot for each in events if each.type == "response.output_text.delta"]
    assert "Paris" in snapshots[-1]


@only_via_chat
def test_the_sdk_parses_a_real_models_structured_output(real, stream):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]

    request = {"model": "smollm2", "input": "The capital of France?", "temperature": 0}
    if stream:
        with real.openai.responses.stream(**request, text_format=Capital) as events:
            response = events.get_final_response()
    else:
        response = real.openai.responses.parse(**request, text_format=Capital)
    assert response.output_parsed == Capital(city="Paris")


def test_a_real_model_that_runs_out_of_tokens_or_context(real, stream):
    response = checked(real.respond("Tell a long story.", max_output_tokens=3, stream=stream))
    assert (response["status"], response["usage"]["output_tokens"]) == ("incomplete", 3)
    with pytest.raises(openai.BadRequestError, match="exceeds the available context") as raised:
        real.openai.responses.create(model="smollm2", input="word " * 5000, stream=stream)
    assert raised.value.code == "context_length_exceeded"


def test_a_real_models_overflow_is_truncated(real):
    history = [user("word " * 5000), assistant("Yes."), user("The capital of France?")]
    reply = real.respond(history, truncation="auto", max_output_tokens=40, temperature=0)
    assert "truncated" in changes_of(reply)
    assert "Paris" in summary(checked(reply))[-1][1]


@pytest.fixture
def real_with_tools(real, real_model):
    """The same, if llama.cpp was started with tests/support/chat_template.jinja."""
    template = httpx2.get(f"{real_model}/props").json()["chat_template"]
    need("our chat template", "open_with_thinking" in template)
    return real


def test_a_real_model_calls_a_function_and_reads_its_result(real_with_tools, stream):
    city = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome", "Oslo"]}}}
    tools = [flat_tool("weather", parameters={**city, "required": ["city"]})]
    # So small a model needs to be shown how.
    history = []
    for name, weather in (("Rome", "Rain"), ("Oslo", "Snow")):
        history += [
            user(f"Weather in {name}?"),
            call_item(name, "weather", json.dumps({"city": name})),
            output_item(name, weather),
            assistant(f"{weather}."),
        ]
    fields = {"tools": tools, "temperature": 0, "max_output_tokens": 60, "stream": stream}
    history.append(user("Weather in Paris?"))
    asked = checked(real_with_tools.respond(history, tool_choice="required", **fields))
    made = next(item for item in asked["output"] if item["type"] == "function_call")
    assert (made["name"], json.loads(made["arguments"])) == ("weather", {"city": "Paris"})

    reply = real_with_tools.respond(
        [output_item(made["call_id"], "Fog")], previous_response_id=asked["id"], **fields
    )
    assert "fog" in summary(checked(reply))[0][1].lower()


@only_via_chat
def test_a_call_that_the_token_cap_cut_does_not_end_a_real_conversation(real_with_tools):
    history = [user(), call_item("a", arguments='{"part": "bo'), output_item("a", "Not JSON.")]
    reply = real_with_tools.respond(history, tools=[flat_tool()], max_output_tokens=2)
    assert (reply.status_code, "arguments-wrapped" in changes_of(reply)) == (200, True)


def ask_for_thinking(gateway, stream):
    """So small a model never ends its thinking, and so writes nothing but reasoning."""
    return gateway.respond(
        "What is the capital of France?",
        chat_template_kwargs={"open_with_thinking": True},
        temperature=0,
        max_output_tokens=20,
        stream=stream,
    )


@pytest.mark.usefixtures("real_with_tools")
def test_a_real_models_reasoning_is_an_item(request, real_model, serve, stream):
    gateway = serve(
        profile="generic",
        base_url=real_model,
        responses_via_chat=request.node.callspec.params["real"],
        disabled_repairs=["empty-answer"],
    )
    kind, text = summary(checked(ask_for_thinking(gateway, stream)))[0]
    assert (kind, "Paris" in text) == ("reasoning", True)


def test_a_real_model_that_stops_after_reasoning_gets_an_error(real_with_tools, stream):
    reply = ask_for_thinking(real_with_tools, stream)
    assert "only reasoning. It was asked 2 times." in reply.text
    assert "response.completed" not in reply.text


def test_thinking_off_reaches_a_real_chat_template(real_with_tools):
    def prompt_tokens(**fields):
        switch = {"open_with_thinking": True}
        reply = real_with_tools.chat(chat_template_kwargs=switch, max_tokens=1, **fields)
        return reply.json()["usage"]["prompt_tokens"]

    assert prompt_tokens(thinking={"type": "disabled"}) < prompt_tokens()
