"""The measure of `make clients` excuses only what a client really changed. It needs no client."""

import pytest

from deepseek_asgi.testing.script import Received
from tests.clients.reuse import CacheMiss, client_changes, measure
from tests.support.samples import assistant, flat_tool, tool, user

NOTE = {"role": "system", "content": "Be brief."}
FIRST = {"model": "deepseek-v4-pro", "tools": [tool("a"), tool("b")], "messages": [user()]}


@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({"messages": [user(), assistant(), NOTE, user("And nuts?")]}, []),
        ({"messages": [user("And nuts?")], "conversation_id": "conv_1"}, []),
        ({"tools": [tool("b"), tool("a")], "temperature": 0}, []),
        ({"tools": [tool("a"), tool("b", description="New.")]}, ["tools"]),
        ({"messages": [NOTE, user()]}, ["messages[0]"]),
        ({"reasoning_effort": "max"}, ["reasoning_effort"]),
    ],
)
def test_what_counts_as_the_clients_own_change(fields, changes):
    assert list(client_changes(FIRST, FIRST | fields)) == changes


def test_moving_a_cache_mark_is_no_change():
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    earlier = {"messages": [marked("Bolts?")]}
    later = {"messages": [user("Bolts?"), assistant(), marked("Nuts?")]}
    assert list(client_changes(earlier, later)) == []
    assert list(client_changes(earlier, {"messages": [marked("Nuts?")]})) == ["messages[0]"]


@pytest.mark.parametrize(
    ("model", "changes"), [("deepseek-flash", []), ("deepseek-v4-pro", ["tools"])]
)
def test_loading_a_deferred_tool_is_a_change_only_for_pro(model, changes):
    earlier = {"model": model, "tools": [{"name": "a"}]}
    later = {"model": model, "tools": [{"name": "a"}, {"name": "b", "defer_loading": True}]}
    assert list(client_changes(earlier, later)) == changes


def test_another_order_inside_a_namespace_is_no_change():
    def request(names):
        return {"tools": [{"type": "namespace", "name": "n", "tools": list(map(flat_tool, names))}]}

    assert list(client_changes(request("ab"), request("ba"))) == []
    assert list(client_changes(request("ab"), request("ac"))) == ["tools"]


def test_a_lost_prefix_fails_unless_the_client_changed_it():
    shifted = FIRST | {"messages": [NOTE, user()]}
    received = [Received("/chat/completions", body, {}) for body in (FIRST, shifted)]
    with pytest.raises(CacheMiss):
        measure([FIRST, FIRST], received)
    [turn] = measure([FIRST, shifted], received)
    assert (turn.share < 0.5, turn.excuses) == (True, ["messages[0]"])
