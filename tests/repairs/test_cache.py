from itertools import pairwise

import pytest

from deepseek_asgi.repairs.profiles import FLASH, PRO
from tests.repairs.repairing import accepted, path_of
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
