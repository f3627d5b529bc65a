"""Finds the client's text in a request, to read it or to rewrite it.

Nothing is changed in place, and what has no new text stays the very same object.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.formats.content import unencrypted_text
from deepseek_asgi.formats.responses import compaction
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.draft import Draft

# The fields of a request that hold a conversation, or that are stored with it.
_TEXT_FIELDS = ("messages", "input", "instructions", "prompt", "suffix", "prediction")
_PART_FIELDS = ("content", "output")
# The fields that hold definitions, in which only the descriptions are text.
_DEFINITION_FIELDS = ("tools", "functions", "response_format", "text")
# In a conversation, every string is text unless it is under one of these, or under an id. So an
# item or a field that we don't know is rewritten too.
_NOT_TEXT = frozenset(
    {
        # Names and switches.
        *("type", "role", "id", "name", "namespace", "status", "phase", "execution", "kind"),
        *("detail", "format", "cache_control"),
        # Media.
        *("image_url", "file_data", "file_url", "input_audio", "audio"),
        # What an upstream has signed, and takes back only as it was.
        *("encrypted_content", "signature"),
    }
)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<colon>\s*+:)?')


def newest_user_texts(draft: Draft) -> list[str]:
    """Return the pieces of text in the newest user message, or a completion's prompts."""
    if not draft.format.history_field:
        prompt = draft.body["prompt"]
        prompts = [prompt] if isinstance(prompt, str) else prompt
        if not all(isinstance(each, str) for each in prompts):
            raise unsupported("This gateway's hooks need the prompt as text.", "prompt")
        return prompts
    if draft.last_user_position < 0:
        return []
    content = draft.history[draft.last_user_position].get("content")
    if isinstance(content, list):
        return [part["text"] for part in content if part.get("text")]
    return [content] if content else []


class TextMapper:
    """Passes each of a request's texts through a function."""

    def __init__(self, function: Callable[[str], str]) -> None:
        self._function = function

    def request(self, request: JSON) -> JSON:
        """Return the request with its texts rewritten."""
        mapped: JSON = _map_children(request, self._top_level_field)
        return mapped

    def _top_level_field(self, field: str, value: Any) -> Any:
        if field in _TEXT_FIELDS:
            return self._conversation_field(field, value)
        if field in _DEFINITION_FIELDS:
            return self._definition_field(field, value)
        if field == "metadata":
            return self._data_field(field, value)
        return value

    def _conversation_field(self, field: str, value: Any) -> Any:
        if field in _NOT_TEXT or field.endswith("_id"):
            return value
        if field == "tools":
            return self._definition_field(field, value)
        if field == "arguments":
            return self._arguments(value)
        if isinstance(value, str):
            return self._function(value)
        if isinstance(value, dict) and compaction.is_ours(value, compaction.PLAIN):
            return self._compaction(value)
        mapped = _map_children(value, self._conversation_field, field)
        if field in _PART_FIELDS and isinstance(mapped, dict):
            text = unencrypted_text(mapped)
            rewritten = text and self._function(text)
            if rewritten != text:
                return {**mapped, "encrypted_content": rewritten}
        return mapped

    def _compaction(self, item: JSON) -> JSON:
        """Rewrite the text in an item that is not encrypted, and so may be the client's own."""
        contents = finish(compaction.read_contents(compaction.unpack_plain(item)))
        mapped = self._conversation_field("input", contents)
        if mapped is contents:
            return item
        return {**item, "encrypted_content": compaction.pack_plain(mapped)}

    def _definition_field(self, field: str, value: Any) -> Any:
        if isinstance(value, str):
            return self._function(value) if field == "description" else value
        return _map_children(value, self._definition_field)

    def _data_field(self, field: str, value: Any) -> Any:
        """Rewrite every string of a value whose fields the client has named."""
        if isinstance(value, str):
            return self._function(value)
        return _map_children(value, self._data_field)

    def _arguments(self, arguments: Any) -> Any:
        """Rewrite the strings in a call's arguments, so that they stay JSON and keep their form."""
        if not isinstance(arguments, str):
            return self._data_field("", arguments)
        try:
            # `Raw` checks the text without building its values, which no limit has counted.
            msgspec.json.decode(arguments, type=msgspec.Raw)
            return _JSON_STRING.sub(self._json_string, arguments)
        except (msgspec.DecodeError, RecursionError):
            return self._function(arguments)

    def _json_string(self, literal: re.Match[str]) -> str:
        if literal["colon"]:
            # It is a key.
            return literal[0]
        text = decode(literal[0])
        mapped = self._function(text)
        return literal[0] if mapped == text else encode(mapped).decode()


def _map_children(value: Any, map_field: Callable[[str, Any], Any], list_field: str = "") -> Any:
    """Pass an object's fields, or a list's entries under `list_field`, through `map_field`."""
    mapped: Any
    if isinstance(value, dict):
        mapped = {field: map_field(field, child) for field, child in value.items()}
    elif isinstance(value, list):
        mapped = [map_field(list_field, child) for child in value]
    else:
        return value
    # Values compare by identity first, so this is quick.
    return value if mapped == value else mapped
