"""`prompt_cache_options.comparison_response_id`."""

import anyio
import pytest

from deepseek_asgi import MemoryStore, api_keys
from deepseek_asgi.formats.codec import decode, encode, without
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply, ToolCall
from tests.cache_diagnosis.changes import FLASH, PRO, prose
from tests.long_histories.conftest import HISTORY, OVER_1000, TRIGGER
from tests.support.responses import checked
from tests.support.samples import call_item, flat_tool, output_item, user
from tests.support.servers import changes_of, eventually

HIT = {"type": "cache_hit"}
NOT_FOUND = {"type": "comparison_response_not_found"}
UNAVAILABLE = {"type": "unavailable"}


def against(response):
    return {"prompt_cache_options": {"comparison_response_id": response["id"]}}


def verdict(gateway, earlier, input="More?", **body):
    return checked(gateway.respond(input, **against(earlier), **body))["prompt_cache_diagnostics"]


def resumed(gateway, earlier, **body):
    return verdict(gateway, earlier, previous_response_id=earlier["id"], **body)


@pytest.mark.parametrize("store", ["memory", "sqlite", "redis", "postgres"])
def test_the_sdk_reads_it_and_it_is_stored_with_the_response(serve, store_url, store, stream):
    client = serve(store=store_url(store)).openai
    first = client.responses.create(model=FLASH, input=prose("bolts"))
    second = client.responses.create(
        model=PRO,
        input="More?",
        previous_response_id=first.id,
        prompt_cache_options={"comparison_response_id": first.id},
        stream=stream,
    )
    if stream:
        second = list(second)[-1].response
    diagnostics = second.prompt_cache_diagnostics
    assert (diagnostics.type, diagnostics.reason) == ("cache_miss", "model_changed")
    assert diagnostics.cache_missed_tokens == first.usage.input_tokens
    assert diagnostics.comparison_reusable_tokens == first.usage.input_tokens
    assert client.responses.retrieve(second.id).prompt_cache_diagnostics == diagnostics
    assert first.prompt_cache_diagnostics is None


def test_a_background_response_has_it(gateway):
    first = checked(gateway.respond())
    queued = gateway.respond(background=True, **against(first)).json()
    url = f"/v1/responses/{queued['id']}"
    found = eventually(lambda: gateway.http.get(url).json().get("prompt_cache_diagnostics"))
    assert found == HIT
    assert resumed(gateway, queued) == HIT


def test_the_turns_of_a_conversation_are_compared(gateway):
    conversation = gateway.http.post("/v1/conversations", json={}).json()["id"]
    first = checked(gateway.respond(conversation=conversation))
    assert verdict(gateway, first, conversation=conversation) == HIT


def test_only_the_other_options_are_reported_as_ignored(gateway):
    options = against(checked(gateway.respond()))
    assert changes_of(gateway.respond(**options)) == []
    options["prompt_cache_options"]["ttl"] = "30m"
    assert changes_of(gateway.respond(**options)) == ["ignored-prompt_cache_options"]


def test_an_id_that_is_no_string_is_refused(gateway):
    error = gateway.respond(**against({"id": 7})).json()["error"]
    assert error["param"] == "prompt_cache_options.comparison_response_id"


def test_unknown_unstored_and_foreign_responses_are_not_found(serve):
    gateway = serve(key="a" * 16, auth=api_keys({"ann": "a" * 16, "bob": "b" * 16}))
    chat = {"id": gateway.chat().json()["conversation_id"]}
    unstored, foreign = (
        checked(gateway.respond(store=False)),
        checked(gateway.respond(key="b" * 16)),
    )
    for earlier in ({"id": "resp_none"}, chat, unstored, foreign):
        assert verdict(gateway, earlier) == NOT_FOUND


def test_an_alias_counts_as_what_it_stands_for(serve):
    gateway = serve(aliases={"quick": {"model": FLASH, "reasoning_effort": "none"}})
    first = checked(gateway.respond(model="quick"))
    assert resumed(gateway, first, model="quick") == HIT
    assert resumed(gateway, first, reasoning={"effort": "none"}) == HIT
    assert resumed(gateway, first)["reason"] == "reasoning_effort_changed"


def test_another_user_has_another_cache(gateway):
    first = checked(gateway.respond(user="ann@example.com"))
    assert resumed(gateway, first, user="ann@example.com") == HIT
    assert resumed(gateway, first, user="bob")["reason"] == "prompt_cache_key_changed"


def test_the_hosts_additions_count_and_its_instructions_are_not_stored(serve):
    instructions = iter(["It is noon.", "It is noon.", "It is dusk.", ""])

    def before(turn):
        turn.instruct(next(instructions))
        turn.add_context(f"On {turn.user_text}")

    store = MemoryStore()
    gateway = serve(before=before, store=store)
    first = checked(gateway.respond())
    assert resumed(gateway, first) == HIT
    assert resumed(gateway, first)["reason"] == "input_changed"
    assert resumed(gateway, first)["reason"] == "input_changed"
    assert not any(b"It is" in value for value in anyio.run(stored, store).values())


def test_the_estimate_doesnt_tell_how_much_of_a_hidden_text_was_guessed(serve):
    secret = prose("the password")
    gateway = serve(before=lambda turn: turn.instruct(secret if turn.user_text == "Go" else ""))
    estimates = set()
    for known in (0, 1000):
        guess = secret[:known].ljust(len(secret), "?")
        earlier = checked(gateway.respond([{"role": "system", "content": guess}, user("Do")]))
        estimates.add(verdict(gateway, earlier, "Go")["cache_missed_tokens"])
    assert len(estimates) == 1


async def stored(store, caller_id="anyone"):
    keys = await store.keys(caller_id)
    assert keys
    return dict(zip(keys, await store.get(caller_id, keys), strict=True))


def test_restored_reasoning_counts_for_as_long_as_it_is_kept(serve, upstream):
    store = MemoryStore()
    gateway = serve(store=store)
    upstream.script(Reply(tool_calls=[ToolCall("stock", id="a")]))
    gateway.respond(tools=[flat_tool()])
    dropped = {"input": [user("Hello"), call_item("a"), output_item("a")], "tools": [flat_tool()]}
    second = checked(gateway.respond(**dropped))
    assert verdict(gateway, second, **dropped) == HIT
    reasoning = [key for key in anyio.run(stored, store) if key[:2] not in ("r:", "b:", "i:")]
    anyio.run(store.delete, "anyone", reasoning)
    assert verdict(gateway, second, **dropped) == UNAVAILABLE


def test_a_compaction_is_named_once(gateway):
    first = checked(gateway.respond(HISTORY))
    summary = checked(gateway.respond([TRIGGER], previous_response_id=first["id"]))
    after = checked(gateway.respond(previous_response_id=summary["id"], **against(first)))
    assert after["prompt_cache_diagnostics"]["reason"] == "context_compacted"
    assert resumed(gateway, after) == HIT


def test_a_compaction_within_a_turn_is_named_once(gateway):
    first = checked(gateway.respond([*HISTORY, user("And nuts?")]))
    options = {"previous_response_id": first["id"], "context_management": OVER_1000}
    second = checked(gateway.respond("And washers?", **options, **against(first)))
    assert second["prompt_cache_diagnostics"]["reason"] == "context_compacted"
    assert resumed(gateway, second) == HIT
    reusable = resumed(gateway, second, model=PRO)["comparison_reusable_tokens"]
    assert reusable < 300 < second["usage"]["input_tokens"]


def test_a_response_of_an_earlier_release_cant_be_compared(serve):
    store = MemoryStore()
    gateway = serve(store=store)
    first = checked(gateway.respond())
    [(key, record)] = [each for each in anyio.run(stored, store).items() if each[0][:2] == "r:"]
    anyio.run(store.delete, "anyone", [key])
    anyio.run(store.put, "anyone", {key: encode(without(decode(record), "basis"))}, 60)
    assert resumed(gateway, first) == UNAVAILABLE


def test_a_truncated_prompt_cant_be_compared(gateway, upstream):
    first = checked(gateway.respond(HISTORY))
    upstream.script(Reply("This model's maximum context length is exceeded.", status=400))
    assert resumed(gateway, first, truncation="auto") == UNAVAILABLE


def test_a_comparison_that_fails_spoils_no_answer(serve, monkeypatch):
    store = MemoryStore()
    gateway = serve(store=store, max_body_bytes=5000)
    first = checked(gateway.respond("a" * 3000))
    longer = checked(gateway.respond("b" * 3000, **against(first)))
    assert longer["prompt_cache_diagnostics"]["reason"] == "input_changed"

    async def fail(*arguments):
        raise StoreError("down")

    monkeypatch.setattr(store, "get", fail)
    assert verdict(gateway, first) == UNAVAILABLE
    eventually(lambda: gateway.pipeline.buffers.total == 0)
