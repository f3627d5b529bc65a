"""The requests whose size or shape costs the most. Many are just under one of the limits.

Each shape is a function that returns the path, the body, and what the upstream is to answer.
"""

from functools import partial

from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.limits import (
    MAX_CALLS,
    MAX_ITEMS,
    MAX_PARTS,
    MAX_PROMPT_CHARACTERS,
    MAX_PROMPT_LINES,
    MAX_TOOLS,
    MAX_VALUES,
)

MIB = 1 << 20
# Just under the default `max_body_bytes`.
FULL = 47 * MIB
ASK = {"role": "user", "content": "Hello"}
NO_ARGUMENTS = {"type": "object", "properties": {}}
CODE = '    if item["key"] != expected:  # naïve check\n        return handle(item, depth + 1)\n'


def chat(messages=(ASK,), **fields):
    return "/chat/completions", {"model": "deepseek-flash", "messages": messages, **fields}, "Hi"


def responses(items=(ASK,), **fields):
    return "/responses", {"model": "deepseek-flash", "input": items, **fields}, "Hi"


def anthropic(messages=(ASK,), **fields):
    _, body, answer = chat(messages, max_tokens=100, **fields)
    return "/messages", body, answer


def with_raw_field(value: bytes):
    path, body, answer = chat()
    return path, encode(body)[:-1] + b',"extra":%b}' % value, answer


def raw_list(value: bytes, count: int):
    return with_raw_field(b"[%b]" % b",".join([value] * count))


def user(content):
    return {"role": "user", "content": content}


def calling(*ids):
    function = {"name": "look", "arguments": "{}"}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(call_id, content="7"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def call_item(call_id, arguments="{}", **fields):
    named = {"call_id": call_id, "name": "look", "arguments": arguments}
    return {"type": "function_call", **named, **fields}


def output_item(call_id, output="7"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def tool_use(call_id, **arguments):
    block = {"type": "tool_use", "id": call_id, "name": "look", "input": arguments}
    return {"role": "assistant", "content": [block]}


def tool_result(call_id, content="7"):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content}])


def tools(count, name="tool"):
    return [{"name": f"{name}{n}", "parameters": NO_ARGUMENTS} for n in range(count)]


def chat_tools(count, name="tool"):
    return [{"type": "function", "function": each} for each in tools(count, name)]


def flat_tools(count, **fields):
    return [{"type": "function", **each, **fields} for each in tools(count)]


def agent_chat():
    steps = ((calling(f"c{n}"), result(f"c{n}", CODE * 43)) for n in range(1000))
    return chat([ASK, *(each for step in steps for each in step)], tools=chat_tools(20))


def agent_responses():
    steps = ((call_item(f"c{n}"), output_item(f"c{n}", CODE * 43)) for n in range(1000))
    return responses([ASK, *(each for step in steps for each in step)], tools=flat_tools(20))


def agent_messages():
    steps = ((tool_use(f"c{n}"), tool_result(f"c{n}", CODE * 43)) for n in range(1000))
    declared = [{"name": f"tool{n}", "input_schema": NO_ARGUMENTS} for n in range(20)]
    return anthropic([ASK, *(each for step in steps for each in step)], tools=declared)


def nested_input():
    nested = [{"a": {"a": {"a": 0}}}] * (MAX_VALUES // 4 - 100)
    return anthropic([ASK, tool_use("a", nested=nested), tool_result("a")])


def wide_deferred_tool():
    find = {"name": "find", "input_schema": NO_ARGUMENTS}
    deferred = {**find, "name": "tide", "description": wide_text(), "defer_loading": True}
    loading = tool_result("a", [{"type": "tool_reference", "tool_name": "tide"}])
    return anthropic([ASK, tool_use("a"), loading], tools=[find, deferred])


def wide_document():
    document = {"type": "document", "source": {"type": "text", "data": wide_text()}}
    return anthropic([user([document, {"type": "text", "text": "Sum it up."}])])


def broken_history():
    steps = (
        (calling(f"c{n}", f"c{n}"), result("stray"), ASK, result(f"c{n}"))
        for n in range(MAX_CALLS // 2)
    )
    return chat([each for step in steps for each in step], tools=chat_tools(1))


def legacy_calls():
    asking = {"role": "assistant", "function_call": {"name": "look"}, "content": "x" * 1800}
    return chat([asking, ASK] * MAX_CALLS, functions=tools(1), n=8)


def namespaced_calls():
    group = {"type": "namespace", "name": "a", "tools": flat_tools(MAX_TOOLS - 1)}
    return responses([call_item(f"c{n}", namespace="b") for n in range(MAX_CALLS)], tools=[group])


def calls_with_images():
    parts = [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}] * 2
    steps = ((call_item(f"c{n}", "{"), output_item(f"c{n}", parts)) for n in range(MAX_CALLS - 1))
    return responses([ASK, *(each for step in steps for each in step)])


def loaded_tools():
    deferred = flat_tools(MAX_TOOLS // 2, defer_loading=True)
    loading = {"type": "additional_tools", "tools": deferred}
    return responses([loading, ASK], tools=deferred)


def repeated_description(characters):
    group = {"type": "namespace", "name": "a", "description": "x" * characters}
    return responses(tools=[group | {"tools": flat_tools(4000)}])


def wide_text():
    """One emoji makes every character take four bytes."""
    return "x" * FULL + "🐋"


ORDINARY = {
    "an agent's 4 MB, chat": agent_chat,
    "an agent's 4 MB, Responses": agent_responses,
    "an agent's 4 MB, Messages": agent_messages,
}

# These are over a limit.
REFUSED = {
    "48 MiB of tiny messages": lambda: chat([user("a")] * (FULL // 30)),
    "4.7 MiB of unanswered calls": lambda: chat([calling(*map(str, range(65_000)))]),
    "4.7 MiB of tools": lambda: chat(tools=chat_tools(50_000)),
    "4.3 MiB of tools, Messages": lambda: anthropic(
        tools=[{"name": f"t{n}"} for n in range(MAX_VALUES // 2 - 100)]
    ),
    "48 MiB of {}": partial(raw_list, b"{}", FULL // 3),
    "1 MB of large floats": partial(raw_list, b"1e308", 166_000),
    "48 MiB of long numbers": partial(raw_list, b"9" * 4000, FULL // 4001),
    "a long namespace description": partial(repeated_description, MIB),
}

SERVED = {
    "the most messages": lambda: chat([user("a")] * MAX_ITEMS),
    "the most messages, all broken": broken_history,
    "the most unanswered calls": lambda: chat([calling(*map(str, range(MAX_CALLS)))]),
    "the most calls with one id": lambda: responses([call_item("a"), ASK] * MAX_CALLS),
    "the most legacy calls, n=8": legacy_calls,
    "the most parts": lambda: chat([user([{"type": "input_text", "text": "a"}] * MAX_PARTS)]),
    "the most tools, with bad names": lambda: chat(tools=chat_tools(MAX_TOOLS, "." * 11_000)),
    "the most tools and calls in namespaces": namespaced_calls,
    "the most loaded tools": loaded_tools,
    "the longest namespace description": partial(repeated_description, 1990),
    "the most {}": partial(raw_list, b"{}", MAX_VALUES // 2 - 100),
    "1 MB of {}": partial(raw_list, b"{}", 330_000),
    "the most nested objects": partial(raw_list, b'{"a":{"a":{"a":0}}}', MAX_VALUES // 4 - 100),
    "the most fields": lambda: chat(seed=-1, **{f"f{n}": 1 for n in range(MAX_VALUES - 100)}),
    "the most fields in a message": lambda: chat(
        [ASK | {f"f{n}": 1 for n in range(MAX_VALUES - 100)}], seed=-1, top_p=0
    ),
    "the most large floats": partial(raw_list, b"1e308   ", MAX_VALUES // 5 - 100),
    "the most floats that are hard to round": partial(
        raw_list, b"247032822920623272e-341", MAX_VALUES // 5 - 100
    ),
    "the most metadata": lambda: responses(
        metadata={f"f{n}": "" for n in range(MAX_VALUES - 100)}, stream=True
    ),
    "the most calls with images": calls_with_images,
    "the most long numbers, n=8": lambda: chat(extra=[10**4000] * 49, n=8),
    "48 MiB of text": lambda: chat([user("x" * FULL)]),
    "48 MiB of wide text, n=8": lambda: chat([user(wide_text())], n=8),
    "48 MiB of wide text in JSON mode": lambda: chat(
        [user(wide_text())], response_format={"type": "json_object"}
    ),
    "48 MiB of wide instructions, streamed": lambda: responses(
        instructions=wide_text(), stream=True
    ),
    "48 MiB of escapes": lambda: chat([user('\\"\n' * (FULL // 6))]),
    "48 MiB of lone surrogates": lambda: with_raw_field(b'"%b"' % (b"\\ud83d" * (FULL // 6))),
    "48 MiB of {} in arguments": lambda: responses(
        [call_item("a", '{"a":[' + "{}," * (FULL // 3) + "0]}"), output_item("a")]
    ),
    "48 MiB of user name": lambda: chat(user="é" * (FULL // 2)),
    "the most labels for a single prompt": lambda: chat(
        [ASK, user("\n         user:" * MAX_PROMPT_LINES)]
    ),
    "the most blanks for a single prompt": lambda: chat(
        [ASK, user("\n" + "\u3000" * (MAX_PROMPT_CHARACTERS - 10))]
    ),
    "the most nested objects in a call, Messages": nested_input,
    "the most blocks in a turn, Messages": lambda: anthropic(
        [ASK, {"role": "assistant", "content": [{"type": "a"}] * (MAX_VALUES // 2 - 100)}, ASK]
    ),
    "48 MiB of wide document, Messages": wide_document,
    "48 MiB of wide deferred tool, Messages": wide_deferred_tool,
}

# Callers send these until the gateway is full.
CROWDS = {
    "an agent's 4 MB": agent_chat,
    "8 MiB of wide text": lambda: chat([user("x" * 8 * MIB + "🐋")]),
    "1 MB of {}": SERVED["1 MB of {}"],
    "8 MiB of wide keys": lambda: chat(extra={"x" * 8 * MIB + "🐋": 1}),
    "nested objects": SERVED["the most nested objects"],
    "broken messages": broken_history,
}
