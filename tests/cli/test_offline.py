"""`--offline` refuses what DeepSeek would."""

import pytest
from hypothesis import given

from deepseek_asgi.cli.offline import judge
from deepseek_asgi.testing import Simulator
from deepseek_asgi.testing.script import Received
from tests.repairs import strategies
from tests.repairs.repairing import path_of, repair
from tests.support.judge import refusal
from tests.support.samples import user
from tests.support.servers import changes_of

OUTPUT_TYPES = ("text", "json_object", "regex", "xml", "")


@pytest.fixture
def offline(command):
    return command("--offline", "--store", "memory", DEEPSEEK_API_KEY=None)


def test_a_mistyped_model_is_refused_on_each_route(offline):
    typo = {"model": "deepseek-flahs"}
    replies = [
        offline.chat(**typo),
        offline.chat(**typo, stream=True),
        offline.respond(**typo),
        offline.post("/completions", prompt="a", **typo),
        offline.post("/messages", messages=[user()], max_tokens=9, **typo),
    ]
    assert replies[0].json()["error"]["code"] == "model_not_found"
    for reply in replies:
        assert reply.status_code == 404
        assert "but you passed deepseek-flahs" in reply.json()["error"]["message"]
    for model in ("deepseek-v4-pro", "deepseek-chat", "deepseek-v4-flash"):
        assert offline.chat(model=model).status_code == 200
    claude = offline.post("/messages", messages=[user()], max_tokens=9, model="claude-opus-5-6")
    assert claude.status_code == 200


def test_an_overflow_is_refused_or_mended_as_with_deepseek(offline):
    error = offline.chat([user("word " * 900_000)]).json()["error"]
    assert error["code"] == "context_length_exceeded"
    mended = offline.chat([user("word " * 700_000)], max_tokens=300_000)
    assert (mended.status_code, changes_of(mended)) == (200, ["cap-to-fit"])


def test_another_servers_models_are_not_judged(command):
    gateway = command("--offline", "--profile", "generic", "--store", "memory")
    assert gateway.chat(model="qwen").status_code == 200


def test_the_librarys_simulator_takes_any_model(serve):
    with Simulator() as simulator:
        assert serve(base_url=simulator.url).chat(model="my-model").status_code == 200


@pytest.mark.parametrize("field", ["messages", "input"])
@pytest.mark.parametrize(
    "fields",
    [
        *({"temperature": each} for each in (-1, 0, 2, 3)),
        *({"top_p": each} for each in (0, 1, 2)),
        *({"top_logprobs": each} for each in (20, 21)),
        *({"stop": list(map(str, range(count)))} for count in (16, 17)),
        {"presence_penalty": 3},
        {"frequency_penalty": -3},
        {"max_tokens": 0},
        {"reasoning_effort": "huge"},
        {"reasoning": {"effort": "huge"}},
        {"thinking": {"type": "deep"}},
        *({"response_format": {"type": each}} for each in OUTPUT_TYPES),
        *({"text": {"format": {"type": each}}} for each in OUTPUT_TYPES),
        {"response_format": {"type": "regex", "regex": "a+"}},
    ],
    ids=str,
)
def test_it_agrees_with_deepseeks_validator_at_the_limits(field, fields):
    draft = repair({"model": "deepseek-flash", field: [user()], **fields})
    is_refused = judge(Received(path_of(draft), draft.body, {})) is not None
    assert is_refused == (refusal(path_of(draft), draft.body) is not None)


@given(strategies.chat_requests | strategies.responses_requests)
def test_it_refuses_no_repaired_request(request):
    draft = repair(request)
    assert judge(Received(path_of(draft), draft.body, {})) is None
