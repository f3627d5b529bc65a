"""Clients whose requests were recorded in `recordings-1/older-repairs/clients`.

The release that made those files lacked the repairs that these requests now get. Each client takes
a function that posts a request, and returns its last reply. The model's last answer is its name.
"""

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

CHAT, RESPONSES = "/chat/completions", "/responses"
PRO = "deepseek-v4-pro"
SEARCH = {"type": "tool_search", "execution": "client", "description": "Find.", "parameters": {}}
SEARCHING = {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {}}
STORE = {"type": "namespace", "name": "store", "tools": [flat_tool(strict=True), flat_tool("a")]}
FOUND = {"type": "tool_search_output", "execution": "client", "call_id": "s", "tools": [STORE]}


def switch_in_chat(post):
    history = [user(), calling("a", reasoning=None), result("a")]
    return post(CHAT, messages=history, enable_thinking=False)


def switch_in_responses(post):
    history = [user(), call_item("a"), output_item("a")]
    return post(RESPONSES, input=history, reasoning={"enabled": False})


def switch_over_a_models_default(post):
    return post(CHAT, model="deepseek-chat", messages=[user()], reasoning={"effort": "low"})


def agent_message(post):
    told = {"type": "agent_message", "content": [{"type": "input_text", "text": "Use JSON."}]}
    text = {"format": {"type": "json_object"}}
    history = [user(), told, assistant(), told]
    return post(RESPONSES, input=history, tools=[flat_tool()], text=text)


def tool_search_on_pro(post):
    history = [user(), thought_item(), SEARCHING, FOUND]
    return post(RESPONSES, model=PRO, input=history, tools=[SEARCH, flat_tool()])


def summary_sent_back(post):
    settings = {"reasoning": {"summary": "auto"}, "store": False, "tools": [flat_tool()]}
    reasoning, answer = post(RESPONSES, input=[user()], **settings).json()["output"]
    kept = {"type": "reasoning", "summary": reasoning["summary"]}
    return post(RESPONSES, input=[user(), kept, answer, user()], **settings)


def summary_stored(post):
    settings = {"reasoning": {"summary": "detailed"}}
    first = post(RESPONSES, input="Nuts left?", **settings).json()
    return post(RESPONSES, input="Sure?", previous_response_id=first["id"], **settings)


def tool_order_in_chat(post):
    post(CHAT, messages=[user("First.")], tools=[tool("a"), tool("b")])
    return post(CHAT, messages=[user("Second.")], tools=[tool("b"), tool("a")])


def tool_order_in_a_namespace(post):
    reordered = STORE | {"tools": STORE["tools"][::-1]}
    post(RESPONSES, input="First.", tools=[STORE, flat_tool("b")])
    return post(RESPONSES, input="Second.", tools=[flat_tool("b"), reordered])


def late_system_on_pro(post):
    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    late = [{"role": "system", "content": parts}, {"role": "system", "content": ""}]
    return post(CHAT, model=PRO, messages=[user(), assistant(), *late, user()])


CLIENTS = (
    switch_in_chat,
    switch_in_responses,
    switch_over_a_models_default,
    agent_message,
    tool_search_on_pro,
    summary_sent_back,
    summary_stored,
    tool_order_in_chat,
    tool_order_in_a_namespace,
    late_system_on_pro,
)
