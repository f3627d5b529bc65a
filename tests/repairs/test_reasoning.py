import pytest

from deepseek_asgi import MemoryStore, api_keys
from deepseek_asgi.state.store import NO_CALLER
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import assistant, calling, result, tool, user
from tests.support.servers import changes_of


def think_and_call(upstream, reasoning, *ids):
    upstream.script(
        Reply(reasoning=reasoning, tool_calls=[ToolCall("stock", id=each) for each in ids])
    )


def reasoning_sent(upstream):
    messages = upstream.requests[-1].body["messages"]
    return [
        message.get("reasoning_content") for message in messages if message["role"] == "assistant"
    ]


BARE = [user(), calling("a", reasoning=None), result("a")]


def test_real_reasoning_comes_back_in_two_reads_even_without_store(serve, upstream, stream):
    class Counting(MemoryStore):
        reads = 0

        async def get(self, caller_id, keys):
            self.reads += caller_id != NO_CALLER
            return await super().get(caller_id, keys)

    store = Counting()
    gateway = serve(store=store)
    think_and_call(upstream, "First 七.", "a")
    think_and_call(upstream, "Second.", "b", "c")
    gateway.chat([user()], tools=[tool()], store=False, stream=stream)
    gateway.chat(BARE, tools=[tool()], store=False, stream=stream)
    store.reads = 0
    reply = gateway.chat(
        [*BARE, calling("c", reasoning=None), result("c")], tools=[tool()], store=False
    )
    assert reasoning_sent(upstream) == ["First 七.", "Second."]
    assert (changes_of(reply), store.reads) == (["reasoning-restored"], 2)


@pytest.mark.parametrize("own", ["The client's own.", ""])
def test_what_the_client_sent_is_never_overwritten(own, gateway, upstream):
    think_and_call(upstream, "Real.", "a")
    gateway.chat(tools=[tool()])
    reply = gateway.chat([user(), calling("a", reasoning=own), result("a")], tools=[tool()])
    assert (reasoning_sent(upstream), changes_of(reply)) == ([own], [])


@pytest.mark.parametrize(("ttl", "key"), [(3600, "bob"), (0, "ann"), (0.000001, "ann")])
def test_a_miss_sends_an_empty_string_and_keeps_thinking(ttl, key, serve, upstream):
    gateway = serve("ann", auth=api_keys({"ann": "ann", "bob": "bob"}), reasoning_ttl=ttl)
    think_and_call(upstream, "Ann's.", "a")
    gateway.chat(tools=[tool()])
    reply = gateway.chat(BARE, tools=[tool()], key=key)
    assert (reasoning_sent(upstream), changes_of(reply)) == ([""], ["reasoning-missing"])
    assert "thinking" not in upstream.requests[-1].body


def test_each_of_n_choices_is_remembered(gateway, upstream, stream):
    think_and_call(upstream, "For a.", "a")
    think_and_call(upstream, "For b.", "b")
    gateway.chat(tools=[tool()], n=2, stream=stream)
    gateway.chat([*BARE, calling("b", reasoning=None), result("b")], tools=[tool()])
    assert reasoning_sent(upstream) == ["For a.", "For b."]


def test_a_legacy_function_call_has_no_id_and_is_remembered_all_the_same(gateway, upstream, stream):
    functions = [tool()["function"]]
    think_and_call(upstream, "Real.", "a")
    gateway.chat([user()], functions=functions, stream=stream)
    called = assistant(None, function_call={"name": "stock", "arguments": "{}"})
    gateway.chat(
        [user(), called, {"role": "function", "name": "stock", "content": "7"}], functions=functions
    )
    assert reasoning_sent(upstream) == ["Real."]


def test_a_legacy_call_never_gets_another_conversations_reasoning(gateway, upstream):
    functions = [tool()["function"]]
    for name in ("Ann", "Bob"):
        opening = [{"role": "system", "content": name}, user("Yes")]
        think_and_call(upstream, f"About {name}.", name)
        gateway.chat(opening, functions=functions)
    called = assistant(None, function_call={"name": "stock", "arguments": "{}"})
    gateway.chat([*opening, called, {"role": "function", "content": "7"}], functions=functions)
    assert reasoning_sent(upstream) == ["About Bob."]
