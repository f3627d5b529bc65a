from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest
from starlette.testclient import TestClient

from deepseek_asgi import Caller, ConfigurationError, RedisStore, allow_anyone, api_keys, create_app
from deepseek_asgi.state.store import Meter
from deepseek_asgi.testing import Reply
from tests.support.samples import OBJECT, schema_format, user
from tests.support.servers import ASK, eventually, read_until
from tests.support.shared import assert_valid


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def replicas(request, serve, store_url):
    """Two gateways that share their counts. In memory, that is one gateway twice."""
    store = store_url(request.param)

    def start(**keywords):
        if request.param == "memory":
            return [serve(**keywords)] * 2
        return [serve(store=store, **keywords) for _ in range(2)]

    return start


def test_requests_a_minute(replicas, upstream):
    one, other = replicas(
        auth=api_keys({Caller("ann", requests_per_minute=2): "unused", "bob": "bob"})
    )
    replies = [gateway.chat() for gateway in (one, other, one)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "0", "0"]
    assert 1 <= int(replies[2].headers["retry-after"]) <= 61
    assert_valid("ErrorResponse", replies[2].json())
    assert len(upstream.requests) == 2
    assert one.chat(key="bob").status_code == 200


def test_a_token_budget(replicas, upstream, stream):
    one, other = replicas(auth=lambda request: Caller("ann", token_budget=30, budget_period="hour"))
    first = one.chat()
    spent = tokens_of(first)
    assert tokens_left(first) == 30 - spent
    # A stream's headers go out before its tokens are known.
    assert tokens_left(other.chat(stream=stream)) == (30 - spent if stream else 0)
    refused = one.chat(stream=stream)
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "insufficient_quota")
    assert 3000 < int(refused.headers["retry-after"]) <= 3601
    assert len(upstream.requests) == 2


def test_n_schema_retries_and_leaving_early_all_count(serve, upstream):
    gateway = serve(callers={"*": {"token_budget": 10_000}})
    gateway.chat(n=3)
    gateway.chat(response_format=schema_format(OBJECT))
    upstream.script(Reply("word " * 100, reasoning="", fault="stall", after=101))
    with gateway.open_socket(stream=True, messages=[user("x" * 4000)]) as connection:
        read_until(connection, b" word")
    eventually(lambda: len(gateway.records) == 3)

    assert [record.attempts for record in gateway.records] == [3, 3, 1]
    assert (gateway.records[0].completion_tokens, gateway.records[2].estimated) == (30, True)
    assert gateway.records[2].prompt_tokens > 1000
    assert gateway.records[2].completion_tokens > 0
    used = sum(record.prompt_tokens + record.completion_tokens for record in gateway.records)
    assert tokens_left(gateway.chat(stream=True)) == 10_000 - used


def test_models_are_checked_after_aliasing(serve, upstream, stream):
    gateway = serve(
        callers={"anyone": {"models": ["*-flash"]}}, aliases={"my-flash": "deepseek-v4-pro"}
    )
    assert gateway.chat(model="deepseek-chat").status_code == 200
    for refused in (
        gateway.chat(model="my-flash", stream=stream),
        gateway.respond(model="deepseek-v4-pro"),
    ):
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "model_not_allowed")
    assert len(upstream.requests) == 1
    assert [model.id for model in gateway.openai.models.list()] == ["deepseek-flash"]


def test_a_callers_own_limit_outranks_its_entry_which_outranks_the_default(serve):
    keys = api_keys({Caller("a", requests_per_minute=1): "a", "b": "b", "c": "c"})
    limits = {
        name: {"requests_per_minute": count} for name, count in {"a": 9, "b": 2, "*": 3}.items()
    }
    gateway = serve(auth=keys, callers=limits)
    assert [gateway.chat(key=key).headers["x-ratelimit-limit-requests"] for key in "abc"] == list(
        "123"
    )


def test_a_limit_that_cannot_be_counted_is_not_waived(serve, redis, upstream):
    gateway = serve(store=redis.url, callers={"*": {"requests_per_minute": 9}})
    assert gateway.chat().status_code == 200
    redis.stop()
    assert (gateway.chat().status_code, len(upstream.requests)) == (503, 1)
    redis.start()
    assert gateway.chat().status_code == 200


@pytest.mark.parametrize(
    "limits",
    [
        {"models": "deepseek-flash"},
        {"token_budget": -1},
        {"budget_period": "week"},
        {"cost_budget": -0.5},
        {"cost_budget": float("nan")},
        {"cost_budget": "5"},
        {"account": 7},
        {"account": ""},
    ],
)
def test_a_wrong_limit_is_refused(limits):
    with pytest.raises(ConfigurationError, match=next(iter(limits))):
        Caller("ann", **limits)


def test_requests_that_queue_for_a_slot_cannot_overshoot_the_budget(serve, upstream):
    gateway = serve(callers={"*": {"token_budget": 1}}, max_in_flight_per_caller=1)
    upstream.script(Reply("Spent.", delay=0.3))
    with ThreadPoolExecutor(5) as pool:
        statuses = sorted(pool.map(lambda _: gateway.chat().status_code, range(5)))
    assert (statuses, len(upstream.requests)) == ([200, 429, 429, 429, 429], 1)


def test_changing_a_budget_does_not_forget_what_was_spent(serve):
    budgets = iter([1000, 5])
    gateway = serve(auth=lambda request: Caller("ann", token_budget=next(budgets)))
    assert [gateway.chat().status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("kind", ["memory", "sqlite", "redis", "postgres"])
def test_limits_work_quietly_with_a_loop_for_each_request(
    kind, store_url, upstream, stream, caplog
):
    store = store_url(kind)
    limits = {"*": {"requests_per_minute": 2, "token_budget": 1000}}
    app = create_app(auth=allow_anyone, store=store, callers=limits, max_in_flight=1)
    body = {"model": "deepseek-flash", "messages": ASK, "stream": stream}
    replies = [TestClient(app).post("/v1/chat/completions", json=body) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert caplog.messages == []
    with TestClient(app):
        pass


def test_an_attempt_that_was_billed_and_then_retried_is_counted(serve, upstream):
    gateway = serve(callers={"*": {"token_budget": 10_000}}, max_retries=1)
    upstream.script(Reply(fault="cut"))
    reply = gateway.chat([user("x" * 4000)], reasoning_effort="none")
    counted = reply.json()["usage"]["prompt_tokens"]
    [record] = eventually(lambda: gateway.records)
    assert (record.attempts, record.prompt_tokens, record.estimated) == (2, 1004 + counted, True)


BUDGET = {"*": {"token_budget": 1000}}


def tokens_left(reply):
    return int(reply.headers["x-ratelimit-remaining-tokens"])


def tokens_of(reply):
    return reply.json()["usage"]["total_tokens"]


@pytest.mark.parametrize("limit", ["token_budget", "requests_per_minute"])
def test_a_redis_that_cannot_count_refuses_limited_callers(limit, serve, redis, upstream):
    keys = api_keys({Caller("ann", **{limit: 1000}): "unused", "bob": "bob"})
    gateway = serve(store=redis.url, auth=keys)
    assert gateway.chat().status_code == 200
    with redis.read_only():
        refused = [gateway.chat()]
    redis.fill()
    refused.append(gateway.chat())
    assert [reply.status_code for reply in refused] == [503, 503]
    assert {reply.json()["error"]["code"] for reply in refused} == {"store_unavailable"}
    assert len(upstream.requests) == 1
    assert gateway.chat(key="bob").status_code == 200
    redis.make_room()
    assert gateway.chat().status_code == 200


def chat_while(gateway, upstream, mishap):
    """Make one call, during which something happens between the check and the charge."""
    answer = upstream.answer
    upstream.answer = lambda request: mishap() or answer(request)
    reply = gateway.chat()
    upstream.answer = answer
    return reply


def test_a_call_is_charged_even_if_redis_fills_up_meanwhile(serve, redis, upstream):
    one, other = (serve(store=redis.url, callers=BUDGET) for _ in range(2))
    spent = tokens_of(chat_while(one, upstream, redis.fill))
    redis.make_room()
    assert tokens_left(other.chat()) == 1000 - 2 * spent


def test_tokens_that_are_spent_while_redis_is_down_are_charged_later_once(serve, redis, upstream):
    gateway = serve(store=redis.url, callers=BUDGET)
    spent = tokens_of(chat_while(gateway, upstream, redis.stop))
    assert gateway.chat().status_code == 503
    redis.start()
    assert [tokens_left(gateway.chat()) for _ in range(2)] == [1000 - 2 * spent, 1000 - 3 * spent]


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_an_evicted_counter_is_put_back_for_all_replicas(policy, serve, redis, caplog):
    one, other = (serve(store=redis.url, callers={"*": {"token_budget": 1}}) for _ in range(2))
    assert one.chat().status_code == 200
    redis.call("EXPIRE", *redis.keys("tokens"), 600)
    assert one.chat().status_code == 429
    redis.fill(policy)
    eventually(lambda: not redis.keys("tokens"))
    redis.make_room()
    refused = [one.chat(), other.chat()]
    assert [reply.status_code for reply in refused] == [429, 429]
    assert all(int(reply.headers["retry-after"]) <= 601 for reply in refused)
    assert sum("Redis had lost" in message for message in caplog.messages) == 1


def test_a_counter_that_is_evicted_during_a_call_is_put_back(serve, redis, upstream):
    gateway = serve(store=redis.url, callers=BUDGET)
    spent = tokens_of(gateway.chat())

    def evict():
        redis.call("FLUSHALL")

    spent += tokens_of(chat_while(gateway, upstream, evict))
    assert tokens_left(gateway.chat(stream=True)) == 1000 - spent


def test_a_counter_whose_period_has_ended_is_not_put_back(serve, redis):
    gateway = serve(store=redis.url, callers={"*": {"token_budget": 1}})
    gateway.chat()
    redis.call("EXPIRE", *redis.keys("tokens"), 1)
    gateway.chat()
    eventually(lambda: not redis.keys("tokens"))
    assert gateway.chat().status_code == 200


def meter(caller_id):
    return Meter("tokens", caller_id, False, "day")


async def test_a_process_keeps_copies_of_the_most_recently_used_counters(redis, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.state.redis.counters.MAX_COPIES", 2)
    async with aclosing(RedisStore(redis.url)) as store:
        for caller in "abac":
            await store.counters.add(meter(caller), 1)
        redis.call("FLUSHALL")
        readings = [
            await store.counters.read(meter(each), is_ahead_of_charge=True) for each in "acb"
        ]
    assert [reading.spent for reading in readings] == [2, 1, 0]


def test_counters_of_format_1_are_honoured(serve, redis):
    key = "deepseek-asgi:limits:LIMITER/tokens/4ada7c00eb75434984220b39671bf0e6/1000000000000000"
    redis.call("SET", f"{key}/1/day", 400, "EX", 600)
    reply = serve(store=redis.url, callers=BUDGET).chat()
    assert tokens_left(reply) == 600 - tokens_of(reply)
    assert int(redis.call("GET", f"{key}/1/day")) == 400 + tokens_of(reply)
    assert 0 < redis.call("TTL", f"{key}/1/day") <= 600
