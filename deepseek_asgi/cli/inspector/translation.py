"""Finds what a translation to chat made of each message and field, by translating it alone."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

from deepseek_asgi.cli.inspector.messages import SYSTEM_FIELDS
from deepseek_asgi.cli.inspector.outline import Entry, Outline
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, decode
from deepseek_asgi.formats.messages.history import History
from deepseek_asgi.formats.messages.request import to_chat
from deepseek_asgi.formats.messages.tools import Toolbox
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators.responses_via_chat.request import as_chat_request
from deepseek_asgi.repairs.trail import MESSAGES_VIA_CHAT, RESPONSES_VIA_CHAT

TRANSLATIONS = (MESSAGES_VIA_CHAT, RESPONSES_VIA_CHAT)

# These follow a message that is translated alone, since a request's last one is treated apart.
_QUESTION = {"role": "user", "content": "."}
_ANSWER = {"role": "assistant", "content": "."}


class Group(NamedTuple):
    """The positions of messages that are translated together, and what comes of them."""

    positions: list[int]
    messages: list[JSON]
    changes: list[str]


def groups_of(cause: str, outline: Outline) -> Steps[list[Group]]:
    """Translate a request's messages in the smallest groups that can be translated alone."""
    if cause == MESSAGES_VIA_CHAT:
        return _groups_of_messages(outline)
    return _groups_of_items(outline.messages)


def changes_for_field(cause: str, field: Entry) -> Steps[tuple[str, ...]]:
    """Return the changes that the translation reports for a request with only this field."""
    request = {"model": "any", field.place: _decoded(field)}
    try:
        if cause == MESSAGES_VIA_CHAT:
            return (yield from to_chat(request | {"messages": [_QUESTION]})).changes
        return (yield from as_chat_request(request | {"input": [_QUESTION]})).changes
    except GatewayError:
        # It needs another field, as a tool choice needs tools.
        return ()


def _groups_of_messages(outline: Outline) -> Steps[list[Group]]:
    toolbox = Toolbox({"tools": [_decoded(tool) for tool in outline.tools]}, [])
    groups = []
    for positions in _runs(outline.messages, lambda entry: entry.title == "assistant"):
        first = outline.messages[positions[0]]
        own = [_decoded(outline.messages[position]) for position in positions]
        closing = [_QUESTION] if first.title == "assistant" else [_ANSWER, _QUESTION]
        request = {"messages": own + closing}
        if first.place in SYSTEM_FIELDS:
            request = {"system": own[0], "messages": closing}
        elif first.title == "system":
            # Whether it is cleared depends on what really follows it.
            request = {"messages": [own[0] | {"clear_at": None}, *closing]}
        changes: list[str] = []
        messages = yield from History(toolbox, changes).translate(request)
        groups.append(Group(positions, messages[: -len(closing)], changes))
    return groups


def _groups_of_items(entries: list[Entry]) -> Steps[list[Group]]:
    groups = []
    # The model's items since the last other one that chat has a form for.
    turn: list[int] = []
    for position, entry in enumerate(entries):
        if isinstance(entry.value.data, dict) and RESPONSES.is_by_model(entry.value.data):
            turn.append(position)
            continue
        group = yield from _translate_items(entries, [position])
        if turn and group.messages:
            groups.append((yield from _translate_items(entries, turn)))
            turn = []
        groups.append(group)
    if turn:
        groups.append((yield from _translate_items(entries, turn)))
    return groups


def _translate_items(entries: list[Entry], positions: list[int]) -> Steps[Group]:
    items = [_decoded(entries[position]) for position in positions]
    first = entries[positions[0]]
    if not isinstance(items[0], dict):
        items = [{"role": first.title, "content": items[0]}]
    body, changes = yield from as_chat_request({"model": "any", "input": [*items, _QUESTION]})
    return Group(positions, body["messages"][:-1], list(changes))


def _runs(entries: list[Entry], joins: Callable[[Entry], bool]) -> list[list[int]]:
    """Return positions in lists: one for each run of entries that join, and one for each other."""
    runs = []
    for is_joined, run in groupby(range(len(entries)), lambda at: joins(entries[at])):
        positions = list(run)
        runs += [positions] if is_joined else [[position] for position in positions]
    return runs


def _decoded(entry: Entry) -> Any:
    return decode(entry.value.encoded)
