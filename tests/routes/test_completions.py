import openai
import pytest

from deepseek_asgi.testing import Reply
from tests.support.servers import changes_of, events_of
from tests.support.shared import assert_valid

# The SDK has deprecated this route. Editors still use it.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def test_fills_in_the_middle_under_beta(gateway, upstream):
    upstream.script("return a + b", "return a + b")
    request = {
        "model": "deepseek-chat",
        "prompt": "def add(a, b):",
        "suffix": "\n",
        "max_tokens": 9000,
    }
    reply = gateway.post("/completions", **request)
    assert_valid("CreateCompletionResponse", reply.json())
    assert reply.json()["choices"][0]["text"] == "return a + b"
    assert changes_of(reply) == ["retired-model", "token-cap"]
    assert upstream.requests[0].path == "/beta/completions"
    assert upstream.requests[0].body == {**request, "model": "deepseek-flash", "max_tokens": 4096}

    choices = [
        chunk.choices[0] for chunk in gateway.openai.completions.create(**request, stream=True)
    ]
    assert "".join(choice.text for choice in choices) == "return a + b"
    assert [choice.finish_reason for choice in choices] == [None] * 4 + ["stop"]


def test_several_prompts_and_choices_are_in_openais_order(gateway, upstream):
    upstream.answer = lambda request: Reply(request.body["prompt"])
    reply = gateway.openai.completions.create(model="deepseek-flash", prompt=["a", "b"], n=2)
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate("aabb"))
    assert gateway.post("/completions", prompt=[1, 2]).json()["error"]["param"] == "prompt"


def test_a_cut_stream_raises(gateway, upstream):
    upstream.script(Reply("a b c", fault="cut", after=2))
    with pytest.raises(openai.APIError, match="cut off"):
        list(gateway.openai.completions.create(model="deepseek-flash", prompt="a", stream=True))


def test_usage_comes_in_a_closing_chunk(gateway):
    reply = gateway.post(
        "/completions", prompt="a", stream=True, stream_options={"include_usage": True}
    )
    assert (
        events_of(reply)[-2]["choices"],
        events_of(reply)[-2]["usage"]["completion_tokens"],
    ) == ([], 8)
