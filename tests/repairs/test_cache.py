from itertools import pairwise

import pytest

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.profiles import DEEPSEEK, FLASH, PRO
from deepseek_asgi.testing import Reply, ToolCall
from tests.repairs.repairing import REPAIRS, accepted, path_of, read
from tests.support.judge import rendered_prompt
from tests.support.samples import (
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    thought_item,
    tool,
    user,
)


def prompt_for(**request):
    draft = accepted(**request)
    return rendered_prompt(path_of(draft), draft.body)


@pytest.mark.parametrize("model", [FLASH, PRO])
@pytest.mark.parametrize("role", ["system", "developer"])
@pytest.mark.parametrize("field", ["messages", "input"])
def test_a_system_message_on_every_turn_leaves_each_prompt_a_prefix_of_the_next(model, role, field):
    def note(text):
        return {"role": role, "content": text}

    if field == "messages":
        tools, called = [tool()], [calling("a"), result("a")]
        answered = [assistant(reasoning_content="Done.")]
    else:
        tools, called = [flat_tool()], [thought_item(), call_item("a"), output_item("a")]
        answered = [thought_item("Done."), assistant()]
    first = [note("You count."), user(), note("90 left.")]
    second = [*first, *called, note("80 left.")]
    third = [*second, *answered, note("70 left."), user("And nuts?")]
    prompts = [
        prompt_for(model=model, tools=tools, **{field: history})
        for history in (first, second, third)
    ]
    for earlier, later in pairwise(prompts):
        assert later.startswith(earlier)
    texts = ["You count.", "Bolts left?", "90 left.", "Look.", "80 left.", "70 left.", "And nuts?"]
    assert sorted(texts, key=prompts[-1].index) == texts


def test_only_a_late_system_message_becomes_a_reminder_and_only_on_pro():
    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    opening = [{"role": "system", "content": "a"}, {"role": "system", "content": "b"}, user()]
    history = [*opening, {"role": "system", "content": parts}]
    assert accepted(model=PRO, messages=history).body["messages"] == [
        *opening,
        {"role": "latest_reminder", "content": "Be brief.\n\nBe kind."},
    ]
    assert accepted(model=PRO, input=history).body["input"] == [
        *opening,
        user("<system-reminder>\nBe brief.\n\nBe kind.\n</system-reminder>"),
    ]
    assert accepted(model=PRO, messages=opening).changes == ()
    assert accepted(model=FLASH, messages=history).changes == ()


def system(text):
    return {"role": "system", "content": text}


def test_a_system_prompt_after_a_compaction_stays_the_system_prompt():
    compaction = {"type": "compaction", "encrypted_content": "a"}
    draft = accepted(model=PRO, input=[compaction, system("You count."), user()])
    assert system("You count.") in draft.body["input"]


@pytest.mark.parametrize("field", ["messages", "input"])
def test_an_empty_late_system_message_adds_nothing_to_the_prompt(field):
    opening = [system("You count."), user()]
    with_empty = prompt_for(model=PRO, **{field: [*opening, system("")]})
    assert with_empty == prompt_for(model=PRO, **{field: opening})


def test_a_server_with_its_own_name_for_pro_is_sent_no_role_that_only_deepseek_has():
    draft = read(CHAT, encode({"model": PRO, "messages": [user(), system("Be brief.")]}))
    repaired = finish(REPAIRS.repair(draft, DEEPSEEK, {PRO: "vendor/pro"}))
    assert repaired.body["messages"][1] == user("<system-reminder>\nBe brief.\n</system-reminder>")


@pytest.mark.parametrize("model", [FLASH, PRO])
@pytest.mark.parametrize("route", ["chat", "responses", "via-chat"])
@pytest.mark.parametrize("variant", ["plain", "json", "forced", "no-tools"])
def test_a_resumed_conversation_with_late_system_messages_only_adds_to_its_prompt(
    model, route, variant, serve, upstream
):
    gateway = serve(responses_via_chat=route == "via-chat")
    json_mode = {"type": "json_object"}
    if route == "chat":
        ask, answer_call, resume_field = gateway.chat, result, "conversation_id"
        fields = {"tools": [tool()], "response_format": json_mode if variant == "json" else None}
    else:
        ask, answer_call, resume_field = gateway.respond, output_item, "previous_response_id"
        fields = {"tools": [flat_tool()], "instructions": "Be exact."}
        fields["text"] = {"format": json_mode} if variant == "json" else None
    if variant == "forced":
        fields["tool_choice"] = "required"
    if variant == "no-tools":
        del fields["tools"]
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"part": "a"}, "a")]), Reply("{}"))
    for news in (
        [system("You count."), user(), system("90 left.")],
        # This one stands between a call and its result.
        [system("80 left."), answer_call("a")],
        [system("70 left, in JSON."), user("And nuts?")],
    ):
        reply = ask(news, model=model, **fields).raise_for_status().json()
        fields[resume_field] = reply["conversation_id" if route == "chat" else "id"]

    prompts = [rendered_prompt(each.path, each.body) for each in upstream.requests]
    assert len(prompts) == 3
    for earlier, later in pairwise(prompts):
        # What follows the last marker starts the answer, and DeepSeek may render that anew.
        assert later.startswith(earlier.rpartition("<｜Assistant｜>")[0])
    texts = ["You count.", "Bolts left?", "90 left.", "<tool_result>", "80 left.", "70 left"]
    assert sorted(texts, key=prompts[-1].index) == texts
