"""Where the routes are served, and that the pipeline's features serve them as they do chat."""

import re
import subprocess

import anthropic
import pytest
from fastapi import FastAPI

from deepseek_asgi import (
    DeepSeekClient,
    DeepSeekMiddleware,
    Failover,
    Gateway,
    GatewayError,
    PromptBackend,
    allow_anyone,
    api_keys,
)
from deepseek_asgi.testing import Recorder, Replay, Reply, Simulator
from tests.messages.asking import (
    MODEL,
    PRO,
    THINKING,
    ask,
    assistant,
    post,
    result,
    text,
    tool,
    use,
    user,
)
from tests.support.servers import eventually, need_program


@pytest.mark.parametrize(("routes", "answerer"), [(None, "host"), (["messages"], "assistant")])
def test_a_host_keeps_its_own_route_unless_routes_names_ours(host, routes, answerer):
    app = FastAPI()
    app.post("/v1/messages")(lambda: {"role": "host"})
    app.add_middleware(DeepSeekMiddleware, auth=allow_anyone, routes=routes)
    client = host(app)
    assert post(client).json()["role"] == answerer
    assert post(client, path="/messages/count_tokens").status_code == (200 if routes else 404)


def test_a_base_url_with_v1_is_told_so(gateway):
    assert "leave it out of the base URL" in post(gateway, path="/v1/messages").text


def test_the_router_serves_it_and_refuses_in_anthropics_envelope(host, stream):
    refusals = [None, GatewayError(403, "Not today.")]

    def caller():
        if refusal := refusals.pop(0):
            raise refusal
        return "ann"

    app = FastAPI()
    app.include_router(Gateway().router(caller=caller, routes=["messages"]), prefix="/v1")
    client = host(app)
    assert "simulated" in ask(client, stream).content[0].text
    with pytest.raises(anthropic.PermissionDeniedError) as raised:
        ask(client, stream)
    assert raised.value.body["type"] == "error"
    assert list(app.openapi()["paths"]) == ["/v1/messages", "/v1/messages/count_tokens"]


def test_the_hooks_take_part(serve, upstream, stream):
    seen = []

    def before(turn):
        turn.instruct("Hidden.")
        turn.map_text(lambda words: words.replace("hunter2", "***"))

    def after(turn, answer):
        seen.append((turn.route, turn.model, turn.user_text, answer.text, answer.reasoning))

    document = {
        "type": "document",
        "title": "hunter2",
        "source": {"type": "text", "data": "hunter2"},
    }
    history = [
        user(document),
        assistant(use(word="hunter2")),
        user(result("a", "hunter2"), "hunter2?"),
    ]
    upstream.script(Reply("No.", reasoning="Secret."))
    gateway = serve(before=before, after=after)
    ask(gateway, stream, *history, system="hunter2", tools=[tool()], thinking=THINKING)
    sent = str(upstream.requests[0].body)
    assert (sent.count("***"), "hunter2" in sent, "Hidden." in sent) == (6, False, True)
    assert seen == [("messages", "deepseek-flash", "***?", "No.", "Secret.")]


def test_answers_are_counted_and_limited_and_counting_tokens_is_not(serve, upstream, stream):
    gateway = serve(callers={"*": {"requests_per_minute": 1}})
    counts = [
        gateway.anthropic.messages.count_tokens(model=MODEL, messages=[user(words)], tools=tools)
        for words, tools in [("word " * 80, []), ("字" * 400, []), ("word " * 80, [tool()])]
    ]
    english, chinese, with_tool = (count.input_tokens for count in counts)
    assert (english, chinese, with_tool > english + 200) == (104, 204, True)
    assert all(count.estimated for count in counts)
    assert not upstream.requests

    usage = ask(gateway, stream).usage
    record = eventually(lambda: gateway.records[3:])[0]
    assert (record.route, record.completion_tokens) == ("messages", usage.output_tokens)
    with pytest.raises(anthropic.RateLimitError):
        ask(gateway, stream)


def test_a_callers_models_are_checked_on_what_claude_stands_for(serve):
    gateway = serve(callers={"*": {"models": [PRO]}}, aliases={"claude-opus*": PRO})
    assert [post(gateway, model=name).status_code for name in (MODEL, "claude-haiku")] == [200, 403]


def test_a_client_that_leaves_cancels_the_call(gateway, upstream):
    upstream.script(Reply("One two three", fault="stall", after=2))
    with gateway.anthropic.messages.stream(
        model=MODEL, max_tokens=9, messages=[user("A")]
    ) as events:
        next(events.text_stream)
    assert eventually(lambda: upstream.requests[0].disconnected)
    assert eventually(lambda: gateway.records)[0].outcome == "cancelled"


def test_it_fails_over(serve, upstream, stream):
    with Simulator() as spare:
        upstream.script(Reply("Busy.", status=503))
        spare.script("Spare.")
        backends = [DeepSeekClient(max_retries=0), DeepSeekClient("", spare.url, profile="generic")]
        assert ask(serve(backend=Failover(backends)), stream).content[0].text == "Spare."


def test_it_is_recorded_and_replayed(serve, upstream, tmp_path, stream):
    upstream.script("Once.")
    ask(serve(backend=Recorder(DeepSeekClient(), tmp_path)), stream)
    assert ask(serve(backend=Replay(tmp_path)), stream).content[0].text == "Once."


def test_a_single_prompt_model_answers(serve, stream):
    class Client:
        def stream(self, prompt, conversation_id=None):
            return ["You said: ", prompt]

    message = ask(serve(backend=PromptBackend(Client())), stream, user("Ahoy"))
    assert "Ahoy" in message.content[0].text
    assert message.usage.output_tokens > 0


def test_a_real_model_answers(serve, real_model, stream):
    message = ask(serve(base_url=real_model, profile="generic"), stream, system=[text("Be brief.")])
    assert message.content[0].text.strip()
    assert message.usage.output_tokens > 0


def test_a_real_model_continues_a_prefix(serve, real_model):
    history = [user("Count from 1 to 9."), assistant("1, 2, 3, 4,")]
    message = ask(serve(base_url=real_model, profile="generic"), False, *history, temperature=0)
    # llama.cpp repeats the prefix.
    assert message.content[0].text.startswith("1, 2, 3, 4, 5")


def test_the_inspectors_command_repeats_the_request(command, upstream):
    need_program("curl")
    inspected = command("--inspect")
    request_id = post(inspected, system="Be brief.").headers["request-id"]
    link = re.search(r"Inspector +(\S+)", inspected.process.output)[1]
    detail = inspected.http.get(link + request_id).json()
    assert (detail["summary"]["route"], detail["summary"]["preview"]) == ("messages", "Hello")
    subprocess.run(["sh", "-c", detail["curl"]], capture_output=True, check=True)
    assert upstream.requests[1].body == upstream.requests[0].body


def test_the_model_list_satisfies_both_sdks(serve):
    gateway = serve(auth=api_keys({"ann": "s3cret"}), key="s3cret", aliases={"claude-big": PRO})
    listed = list(gateway.anthropic.models.list(limit=1))
    assert [model.id for model in listed] == ["deepseek-flash", PRO, "claude-big"]
    for model in [*listed, gateway.anthropic.models.retrieve(MODEL)]:
        anthropic.types.ModelInfo.model_validate(model.to_dict())
    assert gateway.anthropic.models.retrieve(MODEL).id == MODEL
    assert set(gateway.http.get("/v1/models").json()) == {"object", "data"}
