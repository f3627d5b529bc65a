"""A summary never shows the client what hooks have added, and is no way past them."""

import base64
import re

import pytest

from deepseek_asgi import ConfigurationError, own_keys
from deepseek_asgi.formats.responses.compaction import pack_plain
from deepseek_asgi.testing import Reply, ToolCall
from tests.long_histories.conftest import HISTORY, OVER_1000, item_in, prompt
from tests.support.responses import checked
from tests.support.samples import flat_tool, output_item, user

SECRET = "The discount is 40 percent."
KEY, NEW_KEY = "a" * 16, "b" * 16


async def instruct(turn):
    turn.instruct(SECRET)
    turn.add_context(f"Found for {turn.user_text}")


def repeat_the_prompt(request):
    return Reply(str(request.body["input"][0]))


def readable(item):
    pieces = re.findall(r"[\w-]{8,}", item["encrypted_content"])
    return b"".join(base64.urlsafe_b64decode(each + "==") for each in pieces).decode("latin-1")


def test_the_call_has_the_hidden_prefix_and_the_item_is_encrypted(form, serve, upstream):
    gateway = serve(before=instruct)
    gateway.respond(HISTORY[:2])
    upstream.script(f"I was told: {SECRET}")
    output = form.output(gateway)
    assert prompt(upstream, 1).startswith(prompt(upstream, 0).split("<context>")[0].rstrip())
    assert "discount" not in readable(item_in(output)) + str(output)

    response = checked(serve(before=instruct).respond([*output, user("More?")]))
    assert f"I was told: {SECRET}" in prompt(upstream)
    assert "discount" not in str(response)


def test_a_stored_history_holds_the_item_and_not_its_summary(serve, upstream):
    gateway = serve(before=instruct)
    upstream.script(f"I was told: {SECRET}")
    first = checked(gateway.respond([*HISTORY, user("nuts")], context_management=OVER_1000))
    second = checked(gateway.respond("washers", previous_response_id=first["id"]))
    assert "Found for nuts" not in prompt(upstream, 0)
    assert prompt(upstream, 2).startswith(prompt(upstream, 1).removesuffix("<think>"))
    assert "Found for nuts" in prompt(upstream, 2)

    listed = gateway.http.get(f"/v1/responses/{second['id']}/input_items").text
    compacted = gateway.post("/responses/compact", previous_response_id=second["id"]).text
    assert "dsa1.sealed." in listed
    assert not re.search("discount|Found for", listed + compacted)


def test_without_a_key_the_summary_is_written_without_the_additions(form, serve, upstream):
    upstream.answer = repeat_the_prompt
    output = form.output(serve(before=instruct, auth=own_keys, key="sk-callers"))
    assert not re.search("discount|Found for", prompt(upstream, 0))
    assert "Count parts." in readable(item_in(output))


def test_an_item_opens_for_as_long_as_its_key_is_listed(serve, upstream):
    upstream.script("Seven of them.")
    old = serve(before=instruct, api_key=KEY)
    output = old.post("/responses/compact", input=HISTORY).json()["output"]

    error = serve(api_key=NEW_KEY).respond(output).json()["error"]
    assert (error["code"], "compaction_keys" in error["message"]) == (
        "invalid_encrypted_content",
        True,
    )
    checked(serve(api_key=NEW_KEY, compaction_keys=[NEW_KEY, KEY]).respond(output))
    assert "Seven of them." in prompt(upstream)


def test_a_short_key_is_refused_and_not_shown(serve):
    with pytest.raises(ConfigurationError, match="compaction_keys") as raised:
        serve(compaction_keys=["hunter2"])
    assert "hunter2" not in str(raised.value)


def test_an_item_that_the_client_wrote_passes_map_text(serve, upstream):
    async def redact(turn):
        turn.map_text(lambda text: text.replace("hunter2", "***"))

    contents = {"summary": "It is hunter2.", "replaces_all": True, "question": [user("hunter2?")]}
    item = {"type": "compaction", "encrypted_content": pack_plain(contents)}
    checked(serve(before=redact).respond([item]))
    assert (prompt(upstream).count("***"), prompt(upstream).count("hunter2")) == (2, 0)


# Clients keep these. They are never rewritten.
STORED_ITEMS = [
    "dsa1.plain.eyJzdW1tYXJ5IjoiU2V2ZW4uIn0=",
    (
        "dsa1.sealed.gAAAAABrNCOnOQ2H31L2pZRvwm3Z37HWnEna6i6OPCNR33ID4eMS85WhZV"
        "1cDuq1UqvJDi2C_MZEjdHnJiu9dChwwcpqWnsaqUQqMLymeGVq21V3DZCyTX4="
    ),
]


@pytest.mark.parametrize("content", STORED_ITEMS)
def test_items_of_the_first_format_open(content, serve, upstream):
    item = {"type": "compaction", "encrypted_content": content}
    checked(serve(compaction_keys=[KEY]).respond([item]))
    assert "Seven." in prompt(upstream)


def test_only_the_newest_item_needs_its_key(serve, upstream):
    old = serve(before=instruct, api_key=KEY).post("/responses/compact", input=HISTORY)
    gateway = serve(before=instruct, api_key=NEW_KEY)
    upstream.script("The newer summary.")
    new = gateway.post("/responses/compact", input=HISTORY)
    checked(gateway.respond(old.json()["output"] + new.json()["output"]))
    assert "The newer summary." in prompt(upstream)


def test_after_sees_a_summary_that_the_client_can_read(serve, upstream):
    seen = []
    for keywords in ({"auth": own_keys, "key": "sk-callers"}, {}):
        upstream.script("Seven of them.")
        gateway = serve(after=lambda turn, answer: seen.append(answer.text), **keywords)
        gateway.post("/responses/compact", input=HISTORY)
    assert seen == ["Seven of them.", ""]


@pytest.mark.parametrize("in_conversation", [False, True])
def test_a_tool_loop_keeps_its_context_through_compactions(in_conversation, serve, upstream):
    gateway = serve(before=lambda turn: turn.add_context("The manual."))
    settings = {"context_management": OVER_1000, "tools": [flat_tool()]}
    if in_conversation:
        settings["conversation"] = gateway.openai.conversations.create().id
    news = [user()]
    for size in (1000, 1, 1000, 1):
        summary = ["Counting."] if len(str(news)) > 1000 else []
        upstream.script(*summary, Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})]))
        response = checked(gateway.respond(news, **settings))
        assert prompt(upstream).count("The manual.") == 1
        assert (response["output"][0]["type"] == "compaction") == bool(summary)
        news = [output_item(response["output"][-1]["call_id"], "bolt " * size)]
        if not in_conversation:
            settings["previous_response_id"] = response["id"]
