"""Repairs of messages and content parts that DeepSeek can't take as they are."""

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.content import UNREADABLE, unencrypted_text
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.refusals import why_unreadable
from deepseek_asgi.repairs.rule import ALL_FORMATS, ASK, a_calling_turn, a_result, rule

_PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
_PICTURE = {"type": "image_url", "image_url": {"url": _PIXEL}}


@rule(
    "lone-surrogate",
    "Puts U+FFFD for half a surrogate pair, as left by a client that cut an emoji in two.",
    formats=ALL_FORMATS,
    example={"messages": [{"role": "user", "content": "Cut \ud83d"}]},
    refusal="hex escape",
)
def lone_surrogate(draft: Draft) -> Draft:
    # Such a body can't be decoded, so `Repairer.read` acts for this rule, on the bytes.
    return draft


@rule(
    "developer-role",
    "Sends `developer` as `system`. Chat refuses it, and Pro's Responses takes it for `user`.",
    when="role:developer",
    example={"messages": [{"role": "developer", "content": "Be brief."}, ASK]},
    refusal="unknown variant `developer`",
)
def developer_role(draft: Draft) -> Draft:
    if draft.format is RESPONSES and draft.model != PRO:
        return draft

    def as_system(item: JSON) -> JSON:
        if item.get("role") == "developer":
            return {**item, "role": "system"}
        return item

    return draft.edit_items(as_system)


@rule(
    "old-prefix",
    "Takes `prefix` off a message that is no longer the last.",
    formats=(CHAT,),
    when=".prefix",
    example={"messages": [ASK, {"role": "assistant", "content": "It is", "prefix": True}, ASK]},
    refusal="prefix set true with message which is not final",
)
def old_prefix(draft: Draft) -> Draft:
    *earlier, last = draft.history
    kept = [without(message, "prefix") if message.get("prefix") else message for message in earlier]
    return draft.with_history([*kept, last])


@rule(
    "refusal-text",
    "Keeps an earlier refusal as the assistant's text.",
    when="odd-parts .refusal",
    example={"messages": [ASK, {"role": "assistant", "refusal": "No."}, ASK]},
    refusal="content or tool_calls must be set",
)
def refusal_text(draft: Draft) -> Draft:
    text_part = draft.dialect.text_part

    def as_text(part: JSON, item: JSON) -> JSON:
        if part["type"] == "refusal":
            return text_part(part.get("refusal") or "")
        return part

    def as_content(item: JSON) -> JSON:
        refusal = item.get("refusal")
        if not refusal:
            return item
        content = item.get("content")
        if not content:
            content = refusal
        elif isinstance(content, list):
            content = [*content, text_part(refusal)]
        else:
            content = [text_part(content), text_part(refusal)]
        return {**without(item, "refusal"), "content": content}

    return draft.edit_parts(as_text).edit_items(as_content)


@rule(
    "empty-message",
    "Gives a message without content an empty text, and leaves out an empty `tool_calls`.",
    when="no-content .tool_calls .type",
    example={"messages": [ASK, {"role": "assistant", "content": None, "tool_calls": []}, ASK]},
    refusal="empty array",
)
def empty_message(draft: Draft) -> Draft:
    if not draft.any_item(_is_empty):
        return draft
    return draft.edit_items(lambda item: _filled(item, draft.dialect))


def _is_empty(item: JSON, dialect: Dialect) -> bool:
    return _filled(item, dialect) is not item


def _filled(item: JSON, dialect: Dialect) -> JSON:
    if item.get("tool_calls") == []:
        item = without(item, "tool_calls")
    field = "content" if "role" in item else dialect.result_field
    if item.get(field) is not None or dialect.call_ids(item) or "tools" in item:
        return item
    if "role" in item or dialect.result_id(item) is not None:
        return {**item, field: ""}
    return item


@rule(
    "call-shape",
    "Gives an earlier call its `type`, and its arguments as a string.",
    when=".tool_calls .call_id",
    example={
        "messages": [
            ASK,
            a_calling_turn() | {"tool_calls": [{"id": "a", "function": {"name": "clock"}}]},
            a_result("a"),
        ]
    },
    refusal="missing field",
)
def call_shape(draft: Draft) -> Draft:
    def spell_out(call: JSON) -> JSON:
        arguments = call.get("arguments")
        if call["type"] == "custom" or (call["type"] and isinstance(arguments, str)):
            return call
        if not isinstance(arguments, str):
            arguments = encode(arguments or {}).decode()
        return {**call, "type": "function", "arguments": arguments}

    return draft.edit_calls(spell_out)


@rule(
    "part-shape",
    "Flattens OpenAI's nested `file` part, and rewrites text and image parts of the other route.",
    when="odd-parts",
    example={
        "messages": [{"role": "user", "content": [{"type": "file", "file": {"file_data": _PIXEL}}]}]
    },
    refusal="file must have a file_id or file_data",
)
def part_shape(draft: Draft) -> Draft:
    def for_chat(part: JSON, item: JSON) -> JSON:
        if part["type"] == "file" and part.get("file"):
            return {**without(part, "file"), **part["file"]}
        if part["type"] in ("input_text", "output_text"):
            return CHAT.text_part(part["text"])
        image = _image_in(part)
        if not image or (part["type"] == "image_url" and isinstance(part["image_url"], dict)):
            return part
        return {"type": "image_url", "image_url": image}

    def for_responses(part: JSON, item: JSON) -> JSON:
        if part["type"] == "text":
            return RESPONSES.text_part(part["text"])
        image = _image_in(part)
        if not image or (part["type"] == "input_image" and isinstance(part["image_url"], str)):
            return part
        return {"type": "input_image", "image_url": image["url"], **without(image, "url")}

    return draft.edit_parts(for_chat if draft.format is CHAT else for_responses)


def _image_in(part: JSON) -> JSON | None:
    """Return the `url` and `detail` of an image part of either format, or None for another part."""
    if part["type"] not in ("image_url", "input_image"):
        return None
    image = part.get("image_url")
    if not isinstance(image, dict):
        image = {"url": image}
    if not image.get("url"):
        return None
    # Nothing else is carried over: the refusals have seen only the part as it was sent.
    detail = image.get("detail") or part.get("detail")
    if detail:
        return {"url": image["url"], "detail": detail}
    return {"url": image["url"]}


@rule(
    "unreadable-part",
    "Puts a note for a part that the model can't read, in an earlier turn or in a tool result.",
    when="odd-parts",
    example={"messages": [ASK, {"role": "assistant", "content": [_PICTURE]}, ASK]},
    refusal="Image in assistant message",
)
def unreadable_part(draft: Draft) -> Draft:
    dialect = draft.dialect
    note = dialect.text_part(UNREADABLE)

    def readable(part: JSON, item: JSON) -> JSON:
        if why_unreadable(draft, part, item):
            return note
        if part["type"] == dialect.text_part_type:
            return part
        # A tool passes on whatever it got, and DeepSeek would refuse the whole request.
        is_result = dialect.result_id(item) is not None
        # Of such a message, `late-system` keeps only the text.
        is_system_on_pro = item.get("role") == "system" and draft.model == PRO
        if is_result or (is_system_on_pro and part.get("text") is None):
            return as_known_part(dialect, part)
        return part

    return draft.edit_parts(readable)


def as_known_part(dialect: Dialect, part: JSON) -> JSON:
    """Return an image or a file as it is. Any other part becomes its text, or else a note."""
    kinds = ("image_url", "file") if dialect is CHAT else ("input_image", "input_file")
    if part["type"] in kinds and (_image_in(part) or part.get("file_id") or part.get("file_data")):
        return part
    text = unencrypted_text(part)
    if text is None:
        text = part.get("text")
    return dialect.text_part(UNREADABLE if text is None else text)
