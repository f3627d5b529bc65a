"""Requests that can't or may not be served. They get a clear 400, not an answer that misleads."""

from deepseek_asgi.errors import UnreadablePart, bad_request, unsupported
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.inline_files import FILE_PARTS, file_fields
from deepseek_asgi.repairs.draft import Draft, PartPlace
from deepseek_asgi.repairs.profiles import PRO

_SHARED_ACCOUNT = "All callers share one account, so the gateway's owner must allow that with"
_INLINE_DOCUMENT = (
    "DeepSeek reads no document that is sent inline. The gateway can upload a PDF or an office "
    "document, if its owner sets allow_files. A text file needs only its name or media type."
)
_UNKNOWN_DOCUMENT = (
    "DeepSeek reads no document of this type. Send a PDF, an office document, an ebook, or a text "
    "file with its name or media type. An image goes in an image part."
)


def check_allowed(draft: Draft) -> None:
    """Raise if the owner's policy forbids the request, or the upstream can't serve it."""
    if not draft.format.history_field:
        return
    if ".parts" in draft.traits:
        _refuse_parts_for_content(draft)
    has_odd_parts = "odd-parts" in draft.traits
    if draft.profile.has_account_resources:
        if not draft.policy.allow_server_tools:
            _refuse_server_tools(draft)
        if has_odd_parts and not draft.policy.allow_file_ids and draft.files_upstream is None:
            _refuse_file_ids(draft)
    if draft.profile.has_limited_media:
        _refuse_audio_output(draft)
        if has_odd_parts:
            _refuse_new_unreadable_parts(draft)


def why_unreadable(draft: Draft, part: JSON, item: JSON) -> str | None:
    """Return why DeepSeek can't read a content part, or None if it can."""
    kind = part["type"]
    if kind.endswith("text") and "image_url" not in part:
        return None
    if kind == "input_audio":
        return "DeepSeek's models take no audio."
    is_document = False
    if kind in FILE_PARTS and not _file_id(part):
        inline = file_fields(part).get("file_data")
        if inline is None:
            return "DeepSeek reads no document by URL, and the gateway fetches none. Send its data."
        is_document = kind == "input_file" or not str(inline).startswith("data:image/")
    if kind in ("image_url", "input_image", "file", "input_file"):
        if draft.model == PRO:
            return f"{PRO} can't see images or files. Use deepseek-flash."
        if item.get("role") == "assistant":
            return "DeepSeek takes no image or file from the assistant."
    if is_document:
        return _UNKNOWN_DOCUMENT if draft.policy.allow_files else _INLINE_DOCUMENT
    url = part.get("image_url")
    if isinstance(url, dict):
        url = url.get("url")
    if url is not None and not str(url)[:8].lower().startswith(("http://", "https://", "data:")):
        return "An image's URL must be http, https or a data URL."
    return None


def _refuse_parts_for_content(draft: Draft) -> None:
    """Refuse a message in the form of Gemini's or the AI SDK's, which would be read as empty."""
    for position in range(draft.recalled_count, len(draft.history)):
        item = draft.history[position]
        content = item.get("content")
        # An assistant's message that only calls tools is rightly empty.
        is_blank = content is None or (not content and item.get("role") != "assistant")
        if item.get("role") and item.get("parts") and is_blank:
            message = "This message has `parts` and no `content`. Send its text as `content`."
            raise bad_request(message, f"{_item_param(draft, position)}.parts")


def _refuse_server_tools(draft: Draft) -> None:
    message = (
        "The deepseek_* tools reach the web, and `max_tokens` doesn't bound the tokens that they "
        "use. So the gateway's owner must allow them with allow_server_tools."
    )
    place = _find_server_tool(draft.body)
    if place:
        raise unsupported(message, place)
    if ".tools" not in draft.traits:
        return
    for position, item in enumerate(draft.history):
        place = _find_server_tool(item)
        if place:
            raise unsupported(message, f"{_item_param(draft, position)}.{place}")


def _find_server_tool(holder: JSON) -> str | None:
    """Return the place of one in the `tools` of a request, an item or a namespace, at any depth."""
    tools = holder.get("tools")
    # Only some of these lists have a shape that was checked.
    if not isinstance(tools, list):
        return None
    for position, tool in enumerate(tools):
        if not isinstance(tool, dict):
            continue
        if str(tool.get("type")).startswith("deepseek_"):
            return f"tools[{position}].type"
        inner_place = "tools" in tool and _find_server_tool(tool)
        if inner_place:
            return f"tools[{position}].{inner_place}"
    return None


def _refuse_file_ids(draft: Draft) -> None:
    for position, field in draft.part_lists:
        for index, part in enumerate(draft.history[position][field]):
            if ("file_id" in part or "file" in part) and _file_id(part):
                message = f"A file_id can name any of the account's files. {_SHARED_ACCOUNT}"
                param = f"{_item_param(draft, position)}.{field}[{index}]"
                raise unsupported(f"{message} allow_files or allow_file_ids.", param)


def _refuse_audio_output(draft: Draft) -> None:
    if "audio" in (draft.body.get("modalities") or ()) or draft.body.get("audio"):
        raise unsupported("DeepSeek's models can't answer with audio.", "modalities")


def _refuse_new_unreadable_parts(draft: Draft) -> None:
    """Refuse only in the newest turn. An earlier part would end the conversation for good."""
    for position, field in draft.part_lists:
        item = draft.history[position]
        for index, part in enumerate(item[field]):
            reason = why_unreadable(draft, part, item)
            if reason and is_new(draft, position):
                param = f"{_item_param(draft, position)}.{field}[{index}]"
                raise UnreadablePart(reason, param, part["type"])


def is_new(draft: Draft, position: int) -> bool:
    """Return whether the item is a message that follows the model's last turn, or its summary.

    A tool's result or another agent's message is not: no one is there to send it differently.
    """
    if position <= draft.last_answer_position or position < draft.compacted_count:
        return False
    item = draft.history[position]
    return "role" in item and draft.dialect.result_id(item) is None


def part_param(draft: Draft, place: PartPlace, history_field: str | None = None) -> str:
    """Return a part's place in the client's request, as the `param` of an error."""
    item = (
        f"{history_field or draft.dialect.history_field}[{place.position - draft.recalled_count}]"
    )
    return f"{item}.{place.field}[{place.number}]"


def _item_param(draft: Draft, position: int) -> str:
    return f"{draft.dialect.history_field}[{position - draft.recalled_count}]"


def _file_id(part: JSON) -> object:
    return part.get("file_id") or (part.get("file") or {}).get("file_id")
