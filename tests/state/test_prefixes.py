"""A history that begins as an earlier one did is read only from there on, to the same effect."""

import asyncio
import gc
import json
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi import Caller, GatewayError, MemoryStore, SQLiteStore, api_keys
from deepseek_asgi.backends.base import Backend, UpstreamResponse
from deepseek_asgi.core import Core
from deepseek_asgi.formats import blocks, history_encoder, limits, prefixes
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline.buffers import DECODED_GROWTH
from deepseek_asgi.repairs import repairer
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.settings import Settings
from deepseek_asgi.state import memory
from deepseek_asgi.state.memory import prefixes as kept_prefixes
from tests.repairs import strategies
from tests.support.samples import (
    call_item,
    calling,
    completion,
    output_item,
    result,
    thought_item,
    user,
)

MODEL = "deepseek-flash"
ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "7"}]}
SPELLINGS = {
    "compact": {"separators": (",", ":"), "ensure_ascii": False},
    "spaced": {},
    "indented": {"indent": 1},
}


class Sink(Backend):
    """Notes the bytes that it is sent, whatever they say."""

    profile = DEEPSEEK

    def __init__(self, via_chat=False):
        self.responses_via_chat = via_chat
        self.sent = []

    def send(self, request):
        async def answer():
            self.sent.append(request.encode_body(request.body))
            is_chat = request.path == CHAT.path
            whole = {"status": "completed", "output": [json.loads(encode(ANSWER))]}
            yield [completion(content="7") if is_chat else whole]

        response = UpstreamResponse()
        response.batches = answer()
        return response


class Rig:
    """A pipeline, and all that can be seen of a request to it."""

    def __init__(self, store=None, via_chat=False, before=None, **settings):
        self.backend = Sink(via_chat)
        self.store = store or MemoryStore()
        self.core = Core(Settings(**settings), self.backend, store=self.store, before=before)

    async def send(self, format, body, caller="ann"):
        self.backend.sent = []
        try:
            async with self.core.pipeline.start("test", is_observed=False) as run:
                await run.admit(Caller(caller), generates=True)
                await run.prepare(format, body)
                draft = run.draft
                known = sum(len(each.items) for each in draft.sent.blocks if each.spelling)
                values = draft.size().values
                reply = await run.result()
                stored = await self._stored(format, reply, caller)
                return known, (self.backend.sent, run.changes(), values, stored)
        except GatewayError as error:
            return 0, (self.backend.sent, error.status, error.envelope())

    async def known(self, history, caller="ann", format=CHAT, spelling="compact", **fields):
        """Send a history, and return how many of its items did not have to be read."""
        request = {"model": MODEL, format.history_field: history, **fields}
        known, (sent, *_) = await self.send(format, spelled(request, spelling), caller)
        assert sent
        return known

    async def _stored(self, format, reply, caller):
        stored_id = reply.get("conversation_id" if format is CHAT else "id")
        snapshots = self.core.responses.snapshots
        snapshot = stored_id and await snapshots.load(caller, stored_id, lambda size: None)
        return snapshot and encode(snapshot.input)


def spelled(request, spelling):
    # Half a surrogate pair can only be written as an escape.
    return json.dumps(request, **SPELLINGS[spelling]).encode(errors="backslashreplace")


def turns(count, name="a", format=CHAT):
    """Three items for each turn, of which eleven turns make a block and a large enough body."""
    history = []
    for number in range(count):
        call_id, text = f"{name}{number}", f'{name} is "naïve".\n' * 200
        if format is CHAT:
            history += [user(name), calling(call_id), result(call_id, text)]
        else:
            history += [thought_item(name), call_item(call_id), output_item(call_id, text)]
    return history


@contextmanager
def in_miniature():
    with (
        patch.object(blocks, "BLOCK_LENGTHS", (8, 2)),
        patch.object(prefixes, "MIN_BODY_BYTES", 0),
        patch.object(history_encoder, "MIN_TEXT_BYTES", 6),
        patch.object(limits, "MAX_VALUES", 250),
    ):
        yield


def held_texts(store):
    """Return the strings that can be reached from a store's prefixes."""
    texts, level = set(), [store.prefixes._prefixes]
    while level:
        # A copy, since on Python 3.13 the collector sees no values in an instance's own dict.
        level += [{**vars(each)} for each in level if isinstance(each, blocks.Block)]
        texts.update(each for each in level if isinstance(each, str))
        level = gc.get_referents(*(each for each in level if isinstance(each, dict | list | tuple)))
    return texts


@st.composite
def conversations(draw):
    """A format, and the bodies of requests whose history mostly grows."""
    format = draw(st.sampled_from([CHAT, RESPONSES]))
    settings = draw(
        strategies.chat_settings() if format is CHAT else strategies.responses_settings()
    )
    settings = {field: value for field, value in settings.items() if field not in ("stream", "n")}
    numbers = iter(range(1000))
    sound = st.builds(lambda: turns(1, f"c{next(numbers)}_", format))
    sloppy = st.lists(strategies.messages if format is CHAT else strategies.items, max_size=4)
    additions = sound if draw(st.booleans()) else sound | sloppy
    spelling = draw(st.sampled_from(list(SPELLINGS)))
    history, bodies = [user()], []
    for _ in range(draw(st.integers(2, 7))):
        step = draw(st.sampled_from(["grow"] * 6 + ["edit", "shorten", "bad item", "bad byte"]))
        at = draw(st.integers(0, len(history) - 1))
        if step == "edit":
            history = [*history[:at], *draw(sloppy), *history[at + 1 :], user()]
        elif step == "shorten":
            history = history[: at + 1]
        else:
            history = history + draw(additions)
        sent = [*history, {"role": 5}] if step == "bad item" else history
        request = {format.history_field: sent, **settings}
        body = spelled(dict(reversed(request.items())) if at % 2 else request, spelling)
        if step == "bad byte":
            at = draw(st.integers(0, len(body) - 1))
            body = (
                body[:at] + draw(st.sampled_from([b"", b'"', b",", b"]", b"\xff"])) + body[at + 1 :]
            )
        bodies.append(body)
    return format, bodies


def test_a_request_fares_the_same_whether_or_not_its_start_was_seen_before():
    known_counts = []

    async def compare(format, bodies, via_chat):
        warm, cold = Rig(via_chat=via_chat), Rig(via_chat=via_chat)
        for body in bodies:
            known, outcome = await warm.send(format, body)
            known_counts.append(known)
            # This has no blocks at all.
            with patch.object(prefixes, "MAX_BODY_BYTES", 0):
                assert await cold.send(format, body) == (0, outcome)

    @given(conversations(), st.booleans())
    def check(conversation, via_chat):
        asyncio.run(compare(*conversation, via_chat))

    with in_miniature():
        check()
    assert sum(map(bool, known_counts)) > len(known_counts) / 5
    assert max(known_counts) > 8


@pytest.mark.parametrize("format", [CHAT, RESPONSES], ids=["chat", "responses"])
@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_only_what_follows_the_known_blocks_is_read(format, spelling):
    rig, history = Rig(), turns(400, format=format)
    lengths = [33, 36, 66, 69, 1200, 1200]
    known = [await rig.known(history[:end], format=format, spelling=spelling) for end in lengths]
    assert known == [0, 32, 32, 64, 0, 1184]

    edited = [*history[:1100], user("Changed."), *history[1101:]]
    assert await rig.known(edited, format=format, spelling=spelling) == 1088


async def test_known_blocks_count_only_where_they_are_the_historys_start():
    rig, history = Rig(), turns(12)
    await rig.known(history)
    own = encode([user("Mine.")])
    for body in (
        b'{"model":"m","other":{"messages":%b},"messages":%b}' % (encode(history), own),
        b'{"model":"m","messages":%b,"messages":%b}' % (encode(history), own),
    ):
        _, ([sent], *_) = await rig.send(CHAT, body)
        assert json.loads(sent)["messages"] == [user("Mine.")]


@pytest.mark.parametrize(
    "opening", [b'"messages":5', b'"other":{"messages":[1,2]}', b'"other":{"messages":[]}']
)
async def test_a_history_behind_another_field_of_its_name_is_served_but_not_kept(opening):
    history = turns(12)
    for escaped in (b"messages", rb"mess\u0061ges"):
        rig = Rig()
        body = b'{"model":"m",%b,"%b":%b}' % (opening, escaped, spelled(history, "spaced"))
        for _ in range(2):
            known, ([sent], *_) = await rig.send(CHAT, body)
            assert (known, json.loads(sent)["messages"]) == (0, history)


def test_the_openai_sdks_history_is_decoded_once_and_for_each_caller_apart(serve, upstream):
    gateway = serve(auth=api_keys({"ann": "sk-ann", "bob": "sk-bob"}), key="sk-ann")
    history = turns(13)
    with patch.object(repairer, "decode_request", wraps=repairer.decode_request) as read_whole:
        for key, length, whole_readings in [("ann", 36, 1), ("ann", 39, 1), ("bob", 39, 2)]:
            sdk = gateway.openai.with_options(api_key=f"sk-{key}")
            sdk.chat.completions.create(model=MODEL, messages=history[:length])
            assert read_whole.call_count == whole_readings
            assert upstream.requests[-1].body["messages"] == history[:length]


async def test_no_text_is_kept_that_the_store_was_not_given():
    async def redact(turn):
        turn.map_text(lambda text: text.replace("secret", "*"))

    history = [*turns(11), user("secret"), *turns(11, "b")]
    for rig, fields in [(Rig(), {"store": False}), (Rig(conversations=False), {})]:
        await rig.known(history, **fields)
        assert held_texts(rig.store) == set()

    rig = Rig(before=redact)
    assert [await rig.known(history) for _ in range(2)] == [0, 32]
    assert "a0" in held_texts(rig.store)
    assert "secret" not in held_texts(rig.store)


def test_a_conversation_that_can_be_deleted_leaves_no_prefix(serve):
    store = MemoryStore()
    sdk = serve(store=store).openai
    conversation = sdk.conversations.create()
    sdk.responses.create(model=MODEL, conversation=conversation.id, input=turns(12, "a", RESPONSES))
    assert held_texts(store) == set()


async def test_a_store_that_other_processes_can_erase_has_no_prefixes(tmp_path):
    rig = Rig(SQLiteStore(tmp_path / "db"))
    assert [await rig.known(turns(12)) for _ in range(2)] == [0, 0]
    await rig.core.aclose()


async def test_erasing_a_caller_drops_its_prefixes_at_once():
    rig = Rig()
    for caller in ("ann", "bob"):
        await rig.known(turns(12, caller), caller)
    await rig.store.erase("ann")
    assert held_texts(rig.store) & {"ann0", "bob0"} == {"bob0"}


@pytest.mark.parametrize(("ttl", "lifetime"), [(86400, 600), (100, 100)])
async def test_a_prefix_expires_no_later_than_what_was_stored(monkeypatch, ttl, lifetime):
    now = time.time()
    for module in (memory, kept_prefixes):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: now))
    rig = Rig(conversation_ttl=ttl)
    await rig.known(turns(12))
    now += lifetime - 1
    assert await rig.known(turns(12), store=False) == 32
    now += 1
    assert await rig.known(turns(12), store=False) == 0
    now += 60
    await rig.known([user()], "bob")
    assert held_texts(rig.store) == set()


@pytest.mark.parametrize("rest", [[], [user("y" * 1_000_000)]], ids=["short", "long"])
async def test_a_request_counts_the_bytes_of_its_prefix_and_the_copy_of_its_rest(rest):
    rig = Rig()
    body = spelled({"model": MODEL, "messages": turns(12) + rest}, "spaced")
    held = []
    for _ in range(2):
        async with rig.core.pipeline.start("test", caller=Caller("ann")) as run:
            await run.prepare(CHAT, body)
            held.append(rig.core.pipeline.buffers.total)
            await run.result()
    [[block]] = rig.store.prefixes.get("ann", "chat")
    copied = len(body) - len(block.spelling)
    extra = (len(block.encoded) + len(block.spelling) + copied) / DECODED_GROWTH
    # The copy also has the item that takes the prefix's place.
    assert held[1] - held[0] == pytest.approx(extra, abs=40)


async def test_a_greedy_caller_evicts_only_its_own_prefixes():
    rig = Rig(MemoryStore(max_bytes=4 << 20))
    await rig.known(turns(12), "bob")
    for number in range(20):
        await rig.known(turns(12, str(number)))
        assert rig.store.prefixes.size <= 1 << 20
    assert await rig.known(turns(12), "bob") == 32
    assert [await rig.known(turns(12, name)) for name in ("19", "0")] == [32, 0]
    # One that would take more than half of the room is not kept.
    assert [await rig.known(turns(60, "long")) for _ in range(2)] == [0, 0]


async def test_a_caller_has_one_prefix_for_each_of_its_latest_histories():
    rig = Rig()
    for length in (12, 24, 36):
        await rig.known(turns(length))
    assert [len(each) for each in rig.store.prefixes.get("ann", "chat")] == [3]
    for number in range(kept_prefixes.MAX_PER_CALLER):
        await rig.known(turns(12, str(number)))
    assert [len(each) for each in rig.store.prefixes.get("ann", "chat")] == [1] * 64
