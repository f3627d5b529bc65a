"""What can't be done, or may not be: a clear 400 in place of an answer that ignores it."""

from collections.abc import Iterable

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO, Profile

_SHARED_ACCOUNT = "All callers share one account, so the gateway's owner must allow that with"


def check_allowed(draft: Draft, profile: Profile) -> None:
    if not isinstance(draft.format, Dialect):
        return
    if not draft.policy.allow_server_tools:
        _refuse_server_tools(draft)
    if profile.is_deepseek:
        _refuse_what_deepseek_lacks(draft)
    if draft.part_lists:
        _check_parts(draft, profile)


def why_unreadable(draft: Draft, part: JSON, item: JSON) -> str | None:
    kind = part["type"]
    if kind == "input_audio":
        return "DeepSeek's models take no audio."
    if kind in ("file", "input_file") and not _file_id(part):
        inline = (part.get("file") or part).get("file_data")
        if kind == "input_file" or not str(inline).startswith("data:image/"):
            return "DeepSeek reads no document that is sent inline or by URL. Send its text."
    if kind in ("image_url", "input_image", "file", "input_file"):
        if draft.body["model"] == PRO:
            return f"{PRO} can't see images or files. Use deepseek-flash."
        if item.get("role") == "assistant":
            return "DeepSeek takes no image or file from the assistant."
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    if url is not None and not str(url)[:8].lower().startswith(("http://", "https://", "data:")):
        return "An image's URL must be http, https or a data URL."
    return None


def _refuse_server_tools(draft: Draft) -> None:
    message = f"The deepseek_* tools are billed for each use. {_SHARED_ACCOUNT} allow_server_tools."
    if place := _find_server_tool(draft.body):
        raise unsupported(message, place)
    for position, item in enumerate(draft.history if ".tools" in draft.traits else ()):
        if place := _find_server_tool(item):
            raise unsupported(message, f"{_item_param(draft, position)}.{place}")


def _find_server_tool(holder: JSON) -> str | None:
    """The place of one in the `tools` of a request, an item or a namespace, at any depth."""
    tools = holder.get("tools")
    # Only some of these lists have a shape that was checked.
    for position, tool in enumerate(tools if isinstance(tools, list) else ()):
        if not isinstance(tool, dict):
            continue
        if str(tool.get("type")).startswith("deepseek_"):
            return f"tools[{position}].type"
        if "tools" in tool and (inner := _find_server_tool(tool)):
            return f"tools[{position}].{inner}"
    return None


def _refuse_what_deepseek_lacks(draft: Draft) -> None:
    if "audio" in (draft.body.get("modalities") or ()) or draft.body.get("audio"):
        raise unsupported("DeepSeek's models can't answer with audio.", "modalities")


def _check_parts(draft: Draft, profile: Profile) -> None:
    def param(position: int, field: str, index: int) -> str:
        return f"{_item_param(draft, position)}.{field}[{index}]"

    unreadable: dict[int, tuple[str, str]] = {}
    for position, field in draft.part_lists:
        item = draft.history[position]
        for index, part in enumerate(item[field]):
            if _file_id(part) and not draft.policy.allow_file_ids:
                message = f"A file_id can name any of the account's files. {_SHARED_ACCOUNT}"
                raise unsupported(f"{message} allow_file_ids.", param(position, field, index))
            if profile.is_deepseek and (reason := why_unreadable(draft, part, item)):
                unreadable.setdefault(position, (reason, param(position, field, index)))
    # What an earlier turn held is noted and passed over, or it would end the conversation for good.
    if unreadable and (new := _new_among(draft, unreadable)):
        raise unsupported(*unreadable[new[0]])


def _new_among(draft: Draft, positions: Iterable[int]) -> list[int]:
    history, dialect = draft.history, draft.dialect
    last_turn = max((turn.start for turn in draft.turns), default=-1)
    questions = (place for place, item in enumerate(history) if item.get("role") == "user")
    last_question = max(questions, default=-1)
    return [
        at
        for at in positions
        if at > last_turn and (at > last_question or dialect.result_id(history[at]) is None)
    ]


def _item_param(draft: Draft, position: int) -> str:
    return f"{draft.dialect.history_field}[{position - draft.recalled}]"


def _file_id(part: JSON) -> object:
    return part.get("file_id") or (part.get("file") or {}).get("file_id")
