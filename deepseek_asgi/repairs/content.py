"""Messages and content parts that DeepSeek can't take as they are."""

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, plain, without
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
    # Such a body can't be decoded, so `Repairs.read` acts for this rule, on the bytes.
    return draft


@rule(
    "developer-role",
    "Sends `developer` as `system`. Chat refuses it, and Pro's Responses takes it for `user`.",
    when="role:developer",
    example={"messages": [{"role": "developer", "content": "Be brief."}, ASK]},
    refusal="unknown variant `developer`",
)
def developer_role(draft: Draft) -> Draft:
    if draft.format is RESPONSES and draft.body["model"] != PRO:
        return draft
    history = draft.history
    return draft.with_history(
        [
            {**item, "role": "system"} if item.get("role") == "developer" else item
            for item in history
        ]
    )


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
    when="parts .refusal",
    example={"messages": [ASK, {"role": "assistant", "refusal": "No."}, ASK]},
    refusal="content or tool_calls must be set",
)
def refusal_text(draft: Draft) -> Draft:
    def as_text(part: JSON, item: JSON) -> JSON:
        is_refusal = part["type"] == "refusal"
        return draft.dialect.text_part(part.get("refusal") or "") if is_refusal else part

    def as_content(item: JSON) -> JSON:
        if not (refusal := item.get("refusal")):
            return item
        if content := item.get("content"):
            parts = (
                content if isinstance(content, list) else [draft.dialect.text_part(plain(content))]
            )
            refusal = [*parts, draft.dialect.text_part(refusal)]
        return {**without(item, "refusal"), "content": refusal}

    return draft.edit_parts(as_text).edit_items(as_content)


@rule(
    "empty-message",
    "Gives a message without content an empty text, and leaves out an empty `tool_calls`.",
    when="no-content .tool_calls .type",
    example={"messages": [ASK, {"role": "assistant", "content": None, "tool_calls": []}, ASK]},
    refusal="empty array",
)
def empty_message(draft: Draft) -> Draft:
    dialect = draft.dialect

    def fill(item: JSON) -> JSON:
        if item.get("tool_calls") == []:
            item = without(item, "tool_calls")
        field = "content" if "role" in item else dialect.result_field
        if item.get(field) is not None or dialect.call_ids(item) or "tools" in item:
            return item
        needs_text = "role" in item or dialect.result_id(item) is not None
        return {**item, field: ""} if needs_text else item

    return draft.edit_items(fill)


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
        text = arguments if isinstance(arguments, str) else encode(arguments or {}).decode()
        return {**call, "type": "function", "arguments": text}

    return draft.edit_calls(spell_out)


@rule(
    "part-shape",
    "Flattens OpenAI's nested `file` part, and rewrites text and image parts of the other route.",
    when="parts",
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
        if image := _image_in(part):
            is_in_shape = part["type"] == "image_url" and isinstance(part["image_url"], dict)
            return part if is_in_shape else {"type": "image_url", "image_url": image}
        return part

    def for_responses(part: JSON, item: JSON) -> JSON:
        if part["type"] == "text":
            return RESPONSES.text_part(part["text"])
        if image := _image_in(part):
            is_in_shape = part["type"] == "input_image" and isinstance(part["image_url"], str)
            flat = {"type": "input_image", "image_url": image["url"], **without(image, "url")}
            return part if is_in_shape else flat
        return part

    return draft.edit_parts(for_chat if draft.format is CHAT else for_responses)


def _image_in(part: JSON) -> JSON | None:
    """The `url` and `detail` of an image, in whichever route's way the part has them."""
    image = part.get("image_url") if part["type"] in ("image_url", "input_image") else None
    fields = image if isinstance(image, dict) else {"url": image}
    if not fields.get("url"):
        return None
    # Nothing else is carried over: the guards have seen only the part as it was sent.
    detail = fields.get("detail") or part.get("detail")
    return {"url": fields["url"], "detail": detail} if detail else {"url": fields["url"]}


@rule(
    "unreadable-part",
    "Puts a note for an image, sound or document in an earlier turn that the model can't read.",
    when="parts",
    example={"messages": [ASK, {"role": "assistant", "content": [_PICTURE]}, ASK]},
    refusal="Image in assistant message",
)
def unreadable_part(draft: Draft) -> Draft:
    note = draft.dialect.text_part("[An attachment that this model can't read was here.]")
    return draft.edit_parts(lambda part, item: note if why_unreadable(draft, part, item) else part)
