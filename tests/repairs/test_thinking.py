"""Other vendors' switches for thinking, judged by what DeepSeek's validator makes of them."""

import pytest

from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer
from tests.repairs.repairing import accepted, path_of, repair
from tests.support.judge import rendered_prompt
from tests.support.samples import calling, result, tool, user
from tests.support.servers import changes_of

OFF = [
    {"enable_thinking": False},
    {"enable_thinking": "false"},
    {"enable_thinking": False, "reasoning_effort": "high"},
    {"enable_thinking": True, "thinking_budget": 0},
    {"reasoning": {"enabled": False}},
    {"reasoning": {"enabled": False, "effort": "high"}},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"effort": "off"}},
    {"reasoning": {"max_tokens": 0}},
    {"reasoning_effort": "off"},
    {"chat_template_kwargs": {"thinking": False}},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_args": {"enable_thinking": False}},
    {"think": False},
    {"disable_reasoning": True},
    {"thinking": "disabled"},
    {"thinking": {"type": "off"}},
    {"thinking": {"type": "disabled"}},
    {"thinking": {"enabled": False}},
    {"extra_body": {"thinking": {"type": "disabled"}}},
    {"extra_body": {"google": {"thinking_config": {"thinking_budget": 0}}}},
]
ON = [
    {"enable_thinking": True},
    {"thinking_budget": 2000},
    {"reasoning": {"enabled": True}},
    {"reasoning_effort": "default"},
    {"chat_template_kwargs": {"thinking": True}},
    {"disable_reasoning": False},
    {"thinking": "auto"},
    {"thinking": {"type": "auto"}},
    {"thinking": {"type": "adaptive"}},
]

each_route = pytest.mark.parametrize("field", ["messages", "input"])


def prompt_of(draft):
    return rendered_prompt(path_of(draft), draft.body)


def thinks(draft):
    return prompt_of(draft).endswith("<think>")


@each_route
@pytest.mark.parametrize("switch", OFF + ON, ids=str)
def test_a_switch_is_heeded(field, switch):
    assert thinks(accepted(**{field: [user()]}, **switch)) == (switch in ON)


@each_route
@pytest.mark.parametrize(
    "effort", [{"think": "low"}, {"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}]
)
def test_an_effort_is_heeded(field, effort):
    low = prompt_of(accepted(reasoning_effort="low"))
    assert prompt_of(accepted(**{field: [user()]}, **effort)) == low != prompt_of(accepted())


@each_route
def test_a_switch_outranks_the_default_of_a_models_name(field):
    history = {field: [user()]}
    assert thinks(accepted(**history, model="deepseek-chat", enable_thinking=True))
    assert not thinks(accepted(**history, model="deepseek-reasoner", enable_thinking=False))


def test_deepseeks_own_switch_outranks_the_others():
    assert accepted(thinking={"type": "enabled"}, enable_thinking=False).changes == ()
    assert accepted(thinking={"type": "disabled"}, think="high").changes == ()


@pytest.mark.parametrize("unrelated", [{"chat_template_kwargs": {"a": 1}}, {"think": ["no"]}])
def test_a_field_that_holds_no_switch_changes_nothing(unrelated):
    assert accepted(**unrelated).changes == ()


def test_later_repairs_go_by_the_switch():
    history = [user(), calling("a", reasoning=None), result("a")]
    assert accepted(messages=history, enable_thinking=False).changes == ("thinking-switch",)
    forced = accepted(tools=[tool()], tool_choice="required", enable_thinking=True)
    assert forced.changes == ("thinking-switch", "forced-tool-over-thinking")


def test_without_the_rule_the_history_is_repaired_for_thinking():
    repairs = Repairer(Policy(disabled=frozenset({"thinking-switch"})))
    history = [user(), calling("a", reasoning=None), result("a")]
    request = {"model": "deepseek-flash", "messages": history, "enable_thinking": False}
    assert thinks(repair(request, repairs=repairs))


@pytest.mark.parametrize("switch", [{"enable_thinking": False}, {"reasoning": {"enabled": False}}])
def test_a_switch_survives_the_translation_to_chat(serve, switch):
    reply = serve(responses_via_chat=True).respond(**switch)
    assert [item["type"] for item in reply.json()["output"]] == ["message"]
    assert "thinking-switch" in changes_of(reply)
