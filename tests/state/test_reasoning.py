"""What remembered reasoning costs, in the store and in a run's memory."""

import pytest

from deepseek_asgi import MemoryStore
from deepseek_asgi.formats.base import AssistantTurn
from deepseek_asgi.formats.codec import digest, encode
from deepseek_asgi.state.reasoning import ReasoningMemory
from deepseek_asgi.state.store import BATCH_LENGTH
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import call_item, calling, flat_tool, output_item, result, tool, user

THOUGHT = "Think. " * 3000
IDS = [f"call{number}" for number in range(100)]


class Watched(MemoryStore):
    """Counts the copies of the reasoning that are read and written."""

    read = written = 0

    async def get(self, caller_id, keys):
        values = await super().get(caller_id, keys)
        self.read += sum(THOUGHT.encode() in value for value in values if value)
        return values

    async def put(self, caller_id, entries, ttl):
        self.written += sum(THOUGHT.encode() in value for value in entries.values())
        await super().put(caller_id, entries, ttl)


def think(gateway, upstream, ids, thought=THOUGHT):
    calls = [ToolCall("stock", id=each) for each in ids]
    upstream.script(Reply(reasoning=thought, tool_calls=calls))
    assert gateway.chat(tools=[tool()], store=False).status_code == 200


def bare_turns(*turns):
    history = [user()]
    for ids in turns:
        history += [calling(*ids, reasoning=None), *map(result, ids)]
    return history


def copies_sent(upstream):
    return encode(upstream.requests[-1].body).count(THOUGHT.encode())


def test_a_turn_is_stored_recalled_and_renewed_once(serve, upstream):
    store = Watched()
    gateway = serve(store=store)
    think(gateway, upstream, IDS)
    assert store.written == 1
    gateway.chat(bare_turns(IDS), tools=[tool()], store=False)
    assert (store.read, store.written, copies_sent(upstream)) == (1, 2, 1)


async def test_a_copy_for_each_call_is_counted_once_and_renewed_as_one():
    store, reserved = Watched(), []
    copies = {f"t:{digest(each.encode())}": encode([THOUGHT, IDS[0]]) for each in IDS}
    await store.put("a", copies, 60)
    memory, turns = ReasoningMemory(store, 60), [AssistantTurn(0, IDS, None)]
    recalled = await memory.recall("a", turns, reserved.append)
    assert (recalled, len(reserved)) == (dict.fromkeys(IDS, (THOUGHT, IDS[0])), 1)

    store.read = store.written = 0
    await store.put("a", memory.entries([], recalled), 60)
    assert await memory.recall("a", turns, reserved.append) == recalled
    assert (store.read, store.written) == (1, 1)


async def test_a_recall_that_is_refused_reads_no_further():
    def refuse(encoded):
        raise OverflowError

    store = Watched()
    memory = ReasoningMemory(store, 60)
    await store.put(
        "a", memory.entries([AssistantTurn(0, [each], THOUGHT) for each in IDS], {}), 60
    )
    with pytest.raises(OverflowError):
        await memory.recall("a", [AssistantTurn(0, IDS, None)], refuse)
    assert store.read == BATCH_LENGTH


@pytest.mark.parametrize("ids", [IDS[:6], IDS[:1] * 6], ids=["many", "repeated"])
def test_recalled_reasoning_counts_against_the_limit_on_a_request(ids, serve, upstream, stream):
    gateway = serve(max_body_bytes=5 * len(THOUGHT))
    for each in set(ids):
        think(gateway, upstream, [each], THOUGHT + each)
    turns = [[each] for each in ids]
    assert gateway.chat(bare_turns(*turns[:4]), tools=[tool()], stream=stream).status_code == 200
    assert copies_sent(upstream) == 4
    refused = gateway.chat(bare_turns(*turns), tools=[tool()], stream=stream)
    assert refused.status_code == 413
    assert refused.json()["error"]["code"] == "request_too_large"


def test_calls_that_are_rejoined_count_their_reasoning_once(serve, upstream):
    gateway = serve(max_body_bytes=5 * len(THOUGHT))
    think(gateway, upstream, IDS)
    pairs = [[call_item(each), output_item(each)] for each in IDS]
    rejoined = [item for pair in pairs for item in pair]
    assert gateway.respond([user(), *rejoined], tools=[flat_tool()]).status_code == 200
    assert copies_sent(upstream) == 1
    apart = [item for pair in pairs for item in (user(), *pair)]
    assert gateway.respond(apart, tools=[flat_tool()]).status_code == 413
