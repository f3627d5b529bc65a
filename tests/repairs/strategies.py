"""Requests that OpenAI's clients could send, sloppy ones included."""

from hypothesis import strategies as st

from tests.support import samples
from tests.support.samples import IMAGE, OBJECT

one_of = st.sampled_from
texts = one_of(["", "a", "Bolts left?", "七 😀", "cut \ud83d", "as JSON"])
ids = one_of(["a", "b", "c", "a_2", ""])
names = one_of(["stock", "other", "store.stock", "store/stock", "x" * 130])


def fields(always=None, /, **optional):
    as_strategy = lambda v: v if isinstance(v, st.SearchStrategy) else st.just(v)  # noqa: E731
    return st.fixed_dictionaries(
        {name: as_strategy(value) for name, value in (always or {}).items()},
        optional={name: as_strategy(value) for name, value in optional.items()},
    )


_kinds = ["string", "integer", "number", "boolean", "null", "array", "object"]
_values = one_of([None, True, 1, 1.5, "a", -1])
_leaves = fields(
    type=one_of([*_kinds, "int", None]) | st.lists(one_of(_kinds), max_size=2),
    enum=st.lists(_values, max_size=2),
    const=_values,
    default=_values,
    format=one_of(["email", "date-time", None]),
    pattern=one_of(["^a", "(", "(?=a)", r"[^\0]"]),
    minimum=one_of([0, 1.5, 2**63]),
    exclusiveMaximum=one_of([9, True]),
    minLength=one_of([1, None]),
    description=one_of(["About.", None]),
) | one_of([{"$ref": "#"}, {"$ref": "#/$defs/gone"}, *({"type": kind} for kind in _kinds)])


def _objects(inner):
    return fields(
        {"type": "object", "properties": st.dictionaries(one_of("ab"), inner, max_size=2)},
        required=st.lists(one_of("ab"), max_size=2) | st.none(),
        additionalProperties=st.booleans() | inner,
    )


_nested = st.recursive(
    _leaves,
    lambda inner: (
        _objects(inner)
        | fields({"type": "array"}, items=inner | st.lists(inner, max_size=1))
        | fields({"anyOf": st.lists(inner, max_size=2)}, type=one_of(_kinds))
        | fields({"oneOf": st.lists(inner, max_size=2)})
    ),
    max_leaves=4,
)
schemas = _objects(_nested)
parameters = schemas | one_of([OBJECT, {}, None, {"anyOf": [OBJECT]}])
output_schemas = one_of(
    [
        OBJECT,
        {"type": "array", "items": OBJECT},
        {"type": "object", "properties": {}},
        {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}},
    ]
)
functions = fields({"name": names}, parameters=parameters, strict=one_of([True, True, False, None]))

_text_parts = st.builds(lambda text: {"type": "text", "text": text}, texts)
_contents = texts | st.lists(_text_parts, max_size=2)
_odd_parts = st.lists(one_of([{"type": "input_audio"}, {"type": "resource"}]), max_size=2)
_calls = st.builds(samples.call, ids, names) | fields(
    {"id": ids, "type": "custom", "custom": fields({"name": names, "input": texts})}
)
messages = st.one_of(
    fields({"role": one_of(["system", "developer"]), "content": _contents}),
    fields({"role": "user", "content": _contents | st.just([IMAGE])}, name="ann"),
    fields(
        {"role": "assistant"},
        content=_contents | one_of([None, [{"type": "refusal", "refusal": "No."}]]),
        refusal="No.",
        reasoning_content=texts | st.none(),
        tool_calls=st.lists(_calls, max_size=3),
    ),
    fields({"role": "assistant", "function_call": fields({"name": names, "arguments": "{}"})}),
    fields({"role": "tool", "tool_call_id": ids, "content": _contents | _odd_parts}),
    fields({"role": "function", "name": names, "content": texts | st.none()}),
)

_shared = {
    "stream": st.booleans(),
    "temperature": one_of([0, 1, 2]),
    "top_p": one_of([0, 0.5, 1]),
    "parallel_tool_calls": st.booleans(),
    "user": texts,
    "top_logprobs": one_of([0, 20]),
    "enable_thinking": st.booleans(),
    "chat_template_kwargs": one_of([{"thinking": False}, {"reasoning_effort": "low"}]),
}
_efforts = one_of(["none", "minimal", "high", "xhigh", "off", "auto", None])


def _choices(mentions, allowed):
    modes = one_of(["auto", "required"])
    some = st.lists(one_of(mentions), max_size=2)
    return one_of(["none", "auto", "required", *mentions]) | st.builds(allowed, modes, some)


@st.composite
def chat_settings(draw):
    request = draw(
        fields(
            {"model": one_of(["deepseek-flash", "deepseek-chat", "deepseek-reasoner"])},
            **_shared,
            max_completion_tokens=one_of([1, 10**6]),
            seed=one_of([-(2**63), 7, 2**63]),
            stop=one_of(["", "a", ["", "a"], [], None]),
            n=one_of([1, 2, None]),
            logprobs=st.booleans(),
            stream_options={"include_usage": True},
            thinking=one_of([True, False, {"type": "enabled"}, {"type": "auto"}, "off"]),
            reasoning_effort=_efforts,
            response_format=one_of([{"type": "text"}, {"type": "json_object"}])
            | output_schemas.map(samples.schema_format),
        )
    )
    tool = fields({"type": "function", "function": functions}) | fields(
        {"type": "custom", "custom": fields({"name": names})}
    )
    if tools := draw(st.lists(tool, max_size=3, unique_by=lambda each: each[each["type"]]["name"])):
        mentions = [{"type": t["type"], t["type"]: {"name": t[t["type"]]["name"]}} for t in tools]
        choices = _choices(
            mentions,
            lambda mode, some: {
                "type": "allowed_tools",
                "allowed_tools": {"mode": mode, "tools": some},
            },
        )
        tools += draw(st.lists(st.just({"type": "custom", "name": "Patch"}), max_size=1))
        return request | draw(fields({"tools": tools}, tool_choice=choices))
    return request | draw(fields(functions=st.lists(functions, min_size=1, max_size=2)))


_flat_functions = functions.map(lambda each: {"type": "function", **each})
_found_tools = _flat_functions | fields(
    {"type": "namespace", "name": "found", "tools": st.lists(_flat_functions, max_size=2)}
)
_search = {"call_id": ids | st.none(), "execution": one_of(["client", "server"])}
_agent_parts = st.builds(
    lambda text: [{"type": "encrypted_content", "encrypted_content": text}], texts
)
items = st.one_of(
    fields({"role": one_of(["system", "developer", "user", "assistant"]), "content": texts}),
    st.builds(samples.thought_item, texts),
    fields({"type": "reasoning", "summary": one_of([[], [{"type": "summary_text", "text": "a"}]])}),
    st.builds(samples.call_item, ids, names),
    st.builds(samples.output_item, ids, texts),
    fields({"type": "custom_tool_call", "call_id": ids, "name": names, "input": texts}),
    fields({"type": "custom_tool_call_output", "call_id": ids, "output": texts}),
    st.just({"type": "web_search_call", "id": "w", "status": "completed"}),
    fields({"type": "agent_message", "content": _agent_parts}, author="/root"),
    fields({"type": "tool_search_call", "arguments": {}, **_search}),
    fields({"type": "tool_search_output", "tools": st.lists(_found_tools, max_size=2), **_search}),
)


@st.composite
def responses_settings(draw):
    formats = one_of([{"type": "text"}, {"type": "json_object"}]) | fields(
        {"type": "json_schema", "name": "a", "schema": output_schemas}, strict=st.booleans()
    )
    request = draw(
        fields(
            {"model": one_of(["deepseek-flash", "deepseek-v4-pro", "deepseek-chat"])},
            **_shared,
            instructions=texts,
            max_output_tokens=one_of([16, 10**6]),
            reasoning=fields(effort=_efforts, summary="auto", enabled=st.booleans()),
            text=fields(format=formats),
        )
    )
    named = _flat_functions | fields({"type": "custom", "name": names | st.just("apply_patch")})
    tools = draw(st.lists(named, max_size=3, unique_by=lambda each: each["name"]))
    mentions = [{"type": each["type"], "name": each["name"]} for each in tools]
    namespace = fields({"type": "namespace", "name": "n.s", "tools": st.lists(named, max_size=2)})
    tools += draw(
        st.lists(namespace | one_of([{"type": "web_search"}, {"type": "mcp"}]), max_size=1)
    )
    search = fields({"type": "tool_search", "execution": "client"}, parameters=parameters)
    tools += draw(st.lists(search, max_size=1))
    choices = _choices(
        mentions or [{"type": "file_search"}],
        lambda mode, some: {"type": "allowed_tools", "mode": mode, "tools": some},
    )
    return request | draw(fields({"tools": tools}, tool_choice=choices))


def with_history(settings, field, item):
    # A hosted search is left out, so a history of nothing else is no input at all.
    histories = st.lists(item, min_size=1, max_size=8).filter(
        lambda history: any(not each.get("type", "").startswith("tool_search") for each in history)
    )
    return st.builds(lambda request, history: {**request, field: history}, settings, histories)


chat_requests = with_history(chat_settings(), "messages", messages)
responses_requests = with_history(responses_settings(), "input", items)
