import pytest

from deepseek_asgi.testing import Reply
from tests.repairs.repairing import accepted
from tests.support.samples import IMAGE, assistant, output_item, user
from tests.support.servers import changes_of, events_of, eventually

ON, OFF = {"type": "enabled"}, {"type": "disabled"}
FILE = {"type": "file", "file": {"file_id": "file-api-1"}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "AA==", "format": "wav"}}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,AA=="}}


@pytest.mark.parametrize(
    ("sent", "repaired"),
    [
        ({"max_completion_tokens": 50, "max_tokens": 9}, {"max_tokens": 50}),
        ({"max_completion_tokens": 10**6}, {"max_tokens": 393_216}),
        ({"max_tokens": 10.0}, {"max_tokens": 10}),
        ({"thinking": False}, {"thinking": OFF}),
        ({"thinking": True}, {"thinking": ON}),
        ({"user": "ann-1"}, {"user_id": "ann-1"}),
        (
            {"user": "a b"},
            {"user_id": "c8687a08aa5d6ed2044328fa6a697ab8e96dc34291e8c2034ae8c38e6fcc6d65"},
        ),
        ({"top_p": 0}, {"top_p": 1e-6}),
        ({"seed": -1}, {"seed": 2**63 - 1}),
        ({"stop": ["", "END"]}, {"stop": ["END"]}),
        ({"top_logprobs": 2}, {"top_logprobs": 2, "logprobs": True}),
        ({"stream_options": {"include_usage": True}}, {}),
        ({"logit_bias": {"1": 5}}, {"logit_bias": {"1": 5}}),
        ({"model": "deepseek-chat"}, {"thinking": OFF}),
        ({"model": "deepseek-reasoner"}, {"thinking": ON}),
        ({"model": "deepseek-chat", "reasoning_effort": "low"}, {"reasoning_effort": "low"}),
    ],
)
def test_the_right_value_is_sent_and_reported(sent, repaired):
    draft = accepted(**sent)
    assert draft.body == {"model": "deepseek-flash", "messages": [user()], **repaired}
    assert draft.changes


def test_n_makes_concurrent_calls_and_merges_them(gateway, upstream, stream):
    upstream.answer = lambda request: Reply(f"Seed {request.body['seed']}", reasoning="", pace=0.01)
    reply = gateway.chat(n=3, seed=5, stream=stream, stream_options={"include_usage": True})
    chunks = events_of(reply)[:-1] if stream else [reply.json()]
    texts, finished = [""] * 3, []
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        texts[choice["index"]] += choice.get("delta", choice.get("message")).get("content") or ""
        finished += [choice["index"]] * bool(choice["finish_reason"])
    assert (texts, finished) == (["Seed 5", "Seed 6", "Seed 7"], [0, 1, 2])
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks if chunk.get("usage")] == [6]
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_the_sdk_gathers_choices_that_begin_out_of_order(gateway, upstream):
    upstream.answer = lambda asked: Reply(
        str(asked.body["seed"]), delay=0.3 - asked.body["seed"] / 10
    )
    request = {"model": "deepseek-flash", "messages": [user()], "n": 3, "seed": 0}
    with gateway.openai.chat.completions.stream(**request) as events:
        messages = [choice.message for choice in events.get_final_completion().choices]
    assert [(each.role, each.content) for each in messages] == [("assistant", n) for n in "012"]


def test_one_failed_choice_fails_the_answer_and_ends_the_others(gateway, upstream, stream):
    upstream.script(Reply(fault="stall", after=1), Reply("a b", fault="cut", after=2))
    assert "upstream_cut_short" in gateway.chat(n=2, stream=stream).text
    eventually(lambda: upstream.requests[0].disconnected)


def test_a_prefix_goes_to_beta(gateway, upstream):
    assert changes_of(gateway.chat([user(), assistant("It is", prefix=True)])) == ["prefix-beta"]
    assert upstream.requests[0].path == "/beta/chat/completions"


def test_aliases_have_defaults_that_the_caller_outranks(serve, upstream):
    fast = {"model": "deepseek-flash", "thinking": False, "max_tokens": 100}
    gateway = serve(aliases={"gpt-*": fast, "gpt-5": "deepseek-v4-pro", "old": "deepseek-chat"})

    def sent(reply):
        assert reply.status_code == 200
        return {
            k: v for k, v in upstream.requests[-1].body.items() if k not in ("messages", "input")
        }

    assert sent(gateway.chat(model="gpt-4o")) == {**fast, "thinking": OFF}
    assert sent(gateway.chat(model="gpt-5")) == {"model": "deepseek-v4-pro"}
    assert sent(gateway.chat(model="old")) == {"model": "deepseek-flash", "thinking": OFF}
    own = {"reasoning_effort": "low", "max_completion_tokens": 7}
    assert sent(gateway.chat(model="gpt-4o", **own)) == {
        "model": "deepseek-flash",
        "reasoning_effort": "low",
        "max_tokens": 7,
    }
    assert sent(gateway.respond(model="gpt-4o")) == {
        "model": "deepseek-flash",
        "reasoning": {"effort": "none"},
        "max_output_tokens": 100,
    }


def test_an_unknown_model_passes_through_and_is_a_404(gateway, upstream):
    reply = gateway.chat(model="deepseek-next")
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert upstream.requests[0].body["model"] == "deepseek-next"


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"messages": [user([AUDIO])]}, "messages[0].content[0]", "no audio"),
        ({"modalities": ["text", "audio"]}, "modalities", "audio"),
        (
            {"messages": [user([IMAGE])], "model": "deepseek-v4-pro"},
            "messages[0].content[0]",
            "can't see images",
        ),
        ({"messages": [user([PDF])]}, "messages[0].content[0]", "no document"),
        (
            {"messages": [user([FILE]), assistant(), user()]},
            "messages[0].content[0]",
            "allow_file_ids",
        ),
        (
            {"messages": [user([{"type": "file", "file_id": "a"}])]},
            "messages[0].content[0]",
            "allow_file_ids",
        ),
        ({"tools": [{"type": "deepseek_web_search"}]}, "tools[0].type", "allow_server_tools"),
        ({"n": 9}, "n", "at most 8"),
    ],
)
def test_what_cannot_be_done_is_a_400_that_says_so(fields, param, cause, gateway, upstream, stream):
    reply = gateway.chat(stream=stream, **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert cause in reply.json()["error"]["message"]
    assert not upstream.requests


BILLED = {"type": "deepseek_web_search"}
GROUP = {"type": "namespace", "name": "web", "tools": [BILLED]}
LOADED = {"type": "additional_tools", "role": "developer"}
FOUND = {"type": "tool_search_output", "call_id": "a"}
BY_ID = [{"type": "input_file", "file_id": "a"}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [GROUP]}, "tools[0].tools[0].type"),
        ({"tools": [GROUP | {"tools": [GROUP]}]}, "tools[0].tools[0].tools[0].type"),
        ({"input": [user(), LOADED | {"tools": [BILLED]}]}, "input[1].tools[0].type"),
        ({"input": [FOUND | {"tools": [GROUP]}]}, "input[0].tools[0].tools[0].type"),
        ({"input": [output_item("a", BY_ID)]}, "input[0].output[0]"),
        ({"input": [output_item("a", BY_ID) | {"content": []}]}, "input[0].output[0]"),
    ],
)
def test_what_the_owner_has_not_allowed_is_found_wherever_it_is(fields, param, gateway, upstream):
    error = gateway.respond(**fields).json()["error"]
    assert error["param"] == param
    assert "the gateway's owner must allow" in error["message"]
    assert not upstream.requests


@pytest.mark.parametrize("inner", [[1], [{"type": 1}], "a"])
def test_a_tool_that_chat_does_not_have_is_the_upstreams_to_refuse(inner, gateway, upstream):
    assert gateway.chat(tools=[GROUP | {"tools": inner}]).status_code == 400
    assert len(upstream.requests) == 1


def test_the_output_of_a_tool_search_must_be_parts_too(gateway):
    reply = gateway.respond([FOUND | {"tools": [], "output": [1]}])
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "input[0]")


def test_an_old_image_does_not_end_a_conversation_with_pro():
    draft = accepted(model="deepseek-v4-pro", messages=[user([IMAGE]), assistant(), user()])
    assert "can't read" in draft.body["messages"][0]["content"][0]["text"]
    assert draft.changes == ("unreadable-part",)


def test_the_owner_can_opt_in_to_files_and_billed_tools(serve, upstream):
    upstream.judge = lambda request: None
    tools = [{"type": "deepseek_web_search"}]
    serve(allow_file_ids=True, allow_server_tools=True).chat([user([FILE])], tools=tools)
    assert upstream.requests[0].body["tools"] == tools
    assert upstream.requests[0].body["messages"] == [
        user([{"type": "file", "file_id": "file-api-1"}])
    ]
