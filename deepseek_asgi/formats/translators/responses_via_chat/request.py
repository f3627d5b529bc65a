"""A Responses request, rewritten as a chat request."""

from itertools import groupby

import msgspec

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, encode, without, without_nulls
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.shapes import Shape, check_request
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators import TranslatedRequest

# Every other field is forwarded as it is, known or not.
_TRANSLATED_FIELDS = (
    "input",
    "instructions",
    "max_output_tokens",
    "reasoning",
    "text",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
)
# The gateway honours these itself.
_OWN_FIELDS = ("store", "metadata", "background", "stream_options", "truncation")
# These can't be honoured, and are reported here or by the `ignored-` repairs.
_IGNORED_FIELDS = (
    "include",
    "context_management",
    "max_tool_calls",
    "top_logprobs",
    "n",
)
# These are refused if they are set, so here they are null or empty.
_UNSET_FIELDS = ("conversation", "prompt")

_TEXT_PART_TYPES = ("input_text", "output_text", "text")


def as_chat_request(request: JSON) -> Steps[TranslatedRequest]:
    """Translate a request."""
    changes = ["responses-via-chat"]
    history = RESPONSES.history(request)
    items = [item for item in history if _has_chat_form(item)]
    if len(items) < len(history):
        changes.append("items-left-out")
    if any(map(_loses_parts, items)):
        changes.append("parts-left-out")
    yield
    if any(_is_unparsable(item.get("arguments")) for item in items):
        changes.append("arguments-wrapped")
    yield
    if request.get("top_logprobs"):
        changes.append("ignored-top_logprobs")
    if request.get("n") not in (None, 1):
        changes.append("ignored-n")

    messages = yield from _messages(items)
    if request.get("instructions"):
        messages.insert(0, {"role": "system", "content": request["instructions"]})
    if not messages:
        raise unsupported(
            "The upstream has only chat, and none of the input is a message.", "input"
        )
    body = without(request, *_TRANSLATED_FIELDS, *_OWN_FIELDS, *_IGNORED_FIELDS, *_UNSET_FIELDS)
    body = without_nulls(body | {"messages": messages} | _parameters(request) | _tools(request))
    yield
    # A forwarded field may mean something in chat, and chat's repairs rely on its type.
    check_request(body, CHAT.request_shape)
    return TranslatedRequest(body, tuple(changes))


def _parameters(request: JSON) -> JSON:
    reasoning = request.get("reasoning") or {}
    text = request.get("text") or {}
    parameters = {"reasoning_effort": reasoning.get("effort"), "verbosity": text.get("verbosity")}
    if "enabled" in reasoning:
        # OpenRouter's switch, which is the same in chat.
        parameters["reasoning"] = {"enabled": reasoning["enabled"]}
    if request.get("max_output_tokens"):
        parameters["max_tokens"] = int(request["max_output_tokens"])
    output_format = RESPONSES.output_format(request)
    if output_format.get("type", "text") != "text":
        parameters["response_format"] = CHAT.wire_tool(without_nulls(output_format))
    return without_nulls(parameters)


def _tools(request: JSON) -> JSON:
    if not request.get("tools"):
        # Servers refuse the other two fields where there are no tools.
        return {}
    tools = [without_nulls(without(tool, "defer_loading")) for tool in request["tools"]]
    choice = request.get("tool_choice")
    if isinstance(choice, dict):
        choice = CHAT.wire_tool(choice)
    return {
        "tools": [CHAT.wire_tool(tool) for tool in tools],
        "tool_choice": choice,
        "parallel_tool_calls": request.get("parallel_tool_calls"),
    }


def _has_chat_form(item: JSON) -> bool:
    is_message = item.get("type") in ("message", None) and bool(item.get("role"))
    return is_message or RESPONSES.is_by_model(item) or RESPONSES.result_id(item) is not None


def _loses_parts(item: JSON) -> bool:
    """Return whether one of the model's items has more than text, which is all that chat takes."""
    content = item.get("content")
    if not isinstance(content, list) or all(part.get("text") is not None for part in content):
        return False
    return RESPONSES.is_by_model(item)


def _messages(items: list[JSON]) -> Steps[list[JSON]]:
    messages: list[JSON] = []
    for is_by_model, group in groupby(items, RESPONSES.is_by_model):
        if not is_by_model:
            for item in group:
                messages.append(_client_message(item))
                yield
            continue
        # Chat has one message for each turn, where Responses has reasoning, text and calls apart.
        answers = list(group)
        turns = RESPONSES.turns(answers)
        # Each turn ends where the next one starts.
        ends = [turn.start for turn in turns[1:]] + [len(answers)]
        for turn, end in zip(turns, ends, strict=True):
            messages.append(_assistant_message(answers[turn.start : end], turn.reasoning))
            yield
    return messages


def _assistant_message(items: list[JSON], reasoning: str | None) -> JSON:
    texts = [text_of(item.get("content"), "") for item in items if item.get("role") == "assistant"]
    message: JSON = {"role": "assistant", "content": "\n\n".join(filter(None, texts))}
    if reasoning:
        message["reasoning_content"] = reasoning
    calls = [_tool_call(item) for item in items if RESPONSES.call_ids(item)]
    if calls:
        message["tool_calls"] = calls
    return message


def _tool_call(item: JSON) -> JSON:
    if item["type"] == "custom_tool_call":
        call = {"type": "custom", "name": item["name"], "input": item.get("input")}
    else:
        # A tool search has no name, and its arguments are an object.
        arguments = arguments_text(item.get("arguments") or None)
        if _is_unparsable(arguments):
            arguments = encode({"arguments": arguments}).decode()
        name = item.get("name") or "tool_search"
        call = {"type": "function", "name": name, "arguments": arguments}
    return {"id": item["call_id"], **CHAT.wire_tool(call)}


def _is_unparsable(arguments: object) -> bool:
    """Return whether arguments are a string that is no JSON object, as a token cap leaves them.

    llama.cpp parses those of earlier calls, and would fail on every later turn.
    """
    if not arguments or not isinstance(arguments, str):
        return False
    try:
        # A shape with no fields skips the values, which no limit has counted.
        msgspec.json.decode(arguments, type=Shape)
    except (msgspec.DecodeError, RecursionError):
        return True
    return False


def _client_message(item: JSON) -> JSON:
    call_id = RESPONSES.result_id(item)
    if call_id is not None:
        return {"role": "tool", "tool_call_id": call_id, "content": _content(item.get("output"))}
    # Few chat templates know the `developer` role.
    role = "system" if item["role"] == "developer" else item["role"]
    return {"role": role, "content": _content(item.get("content"))}


def _content(content: str | list[JSON] | None) -> str | list[JSON]:
    if not content or isinstance(content, str):
        return content or ""
    if len(content) == 1 and content[0]["type"] in _TEXT_PART_TYPES:
        # Not every server takes a list for every role.
        return text_of(content)
    return [_part(part) for part in content]


def _part(part: JSON) -> JSON:
    kind = part["type"]
    if kind in _TEXT_PART_TYPES:
        return CHAT.text_part(part["text"])
    if kind == "input_image" and part.get("image_url"):
        image = {"url": part["image_url"], "detail": part.get("detail")}
        return {"type": "image_url", "image_url": without_nulls(image)}
    if kind in ("input_image", "input_file"):
        return {"type": "file", "file": without_nulls(without(part, "type", "detail"))}
    return part
