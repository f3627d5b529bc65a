"""Money budgets, accounts, and `gateway.spending`."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openai
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from deepseek_asgi import Caller, DeepSeekClient, Gateway, GatewayError, MemoryStore, Spending
from deepseek_asgi.pipeline import quotas
from deepseek_asgi.state.memory.counters import FIRST_SWEEP, ProcessCounters
from deepseek_asgi.state.store import Meter
from tests.support.servers import ASK, TIMEOUT

# A token costs a thousandth.
PRICE = {"cache_hit": 1000, "cache_miss": 1000, "output": 1000}
PRICES = {"as_of": "2027-01-01", "currency": "EUR", "models": {"deepseek-flash": PRICE}}


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
async def gateway(request, upstream, store_url, monkeypatch):
    # On a busy machine, a reply could otherwise overtake its own count.
    monkeypatch.setattr(quotas, "UNLIMITED_CHARGE_SECONDS", TIMEOUT)
    store = store_url(request.param)
    async with Gateway(
        store=store, prices=PRICES, callers={"listed": {"cost_budget": 2}}
    ) as gateway:
        yield gateway


async def ask(gateway, caller, model="deepseek-flash", **fields):
    completions = gateway.openai(caller).chat.completions.with_raw_response
    return await completions.create(model=model, messages=ASK, **fields)


async def test_an_account_shares_its_budget_and_not_its_data(gateway, upstream):
    ann, bob = (Caller(name, account="acme", cost_budget=0.02) for name in ("ann", "bob"))
    first = await ask(gateway, ann)
    cost = first.parse().usage.total_tokens / 1000
    assert float(first.headers["x-ratelimit-remaining-cost"]) == pytest.approx(0.02 - cost)
    assert first.headers["x-ratelimit-limit-cost"] == "0.02"
    with pytest.raises(openai.NotFoundError):
        await ask(gateway, bob, extra_body={"conversation_id": first.parse().conversation_id})
    assert (await ask(gateway, bob)).headers["x-ratelimit-remaining-cost"] == "0"
    with pytest.raises(
        openai.RateLimitError, match=r"account's budget of 0\.02 EUR a day"
    ) as refused:
        await ask(gateway, ann)
    assert refused.value.code == "insufficient_quota"
    assert 86_000 < int(refused.value.response.headers["retry-after"]) <= 86_400
    assert len(upstream.requests) == 2
    for outsider in (Caller("ann", cost_budget=0.02), Caller("acme", cost_budget=0.02)):
        assert (await gateway.spending(outsider)).cost == 0


async def test_spending_says_what_is_spent_and_left_and_when_it_resets(gateway):
    ann = Caller(
        "ann", account="acme", token_budget=100, cost_budget=Decimal("1.5"), budget_period="hour"
    )
    unused = await gateway.spending(ann)
    assert (unused.tokens, unused.cost, unused.cost_left, unused.resets_at) == (0, 0, 1.5, None)
    # A member with no budget of its own is counted too.
    reply = await ask(gateway, Caller("bob", account="acme", budget_period="hour"), n=2)
    tokens = reply.parse().usage.total_tokens
    spending = await gateway.spending(ann)
    assert (spending.tokens, spending.tokens_left, spending.currency) == (
        tokens,
        100 - tokens,
        "EUR",
    )
    assert (spending.cost, spending.cost_left) == pytest.approx(
        (tokens / 1000, 1.5 - tokens / 1000)
    )
    assert timedelta(minutes=59) < spending.resets_at - datetime.now(UTC) <= timedelta(hours=1)


@pytest.mark.parametrize(("name", "budget"), [("listed", 2), ("unlimited", None)])
async def test_spending_takes_an_id_and_counts_streams(name, budget, gateway):
    async for chunk in (await ask(gateway, name, stream=True)).parse():
        usage = chunk.usage
    spending = await gateway.spending(name)
    assert (spending.tokens, spending.tokens_left) == (usage.total_tokens, None)
    assert spending.cost_left == (budget and pytest.approx(budget - spending.cost))


@pytest.mark.parametrize("budget", ["token_budget", "cost_budget"])
@pytest.mark.parametrize("source", ["caller", "setting"])
def test_zero_is_a_budget(budget, source, serve, upstream):
    if source == "caller":
        gateway = serve(
            auth=lambda request: Caller("ann", **{budget: 0}), callers={"*": {budget: 99}}
        )
    else:
        gateway = serve(callers={"*": {budget: 0}})
    reply = gateway.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "insufficient_quota")
    assert reply.headers["x-should-retry"] == "false"
    assert not upstream.requests
    assert gateway.http.get("/v1/models").status_code == 200


async def test_no_model_is_free_for_lack_of_a_price(upstream):
    upstream.judge = lambda request: None
    backend = DeepSeekClient(profile="generic", models={"*": "their-name"})
    async with Gateway(prices=PRICES, backend=backend) as gateway:
        ann = Caller("ann", cost_budget=1)
        with pytest.raises(openai.PermissionDeniedError, match="not in the gateway's prices"):
            await ask(gateway, ann, "deepseek-v4-pro")
        tokens = (await ask(gateway, ann)).parse().usage.total_tokens
        assert (await gateway.spending(ann)).cost == pytest.approx(tokens / 1000)


async def test_the_smallest_costs_add_up_to_the_usage_records(upstream):
    records = []

    async def on_usage(record):
        records.append(record)

    async with Gateway(on_usage=on_usage) as gateway:
        for _ in range(5):
            await ask(gateway, "ann")
        spent = (await gateway.spending("ann")).cost
    assert 0 < spent == pytest.approx(sum(record.cost for record in records), abs=1e-8)


async def test_spending_can_be_read_from_a_full_redis_but_not_from_none(redis, upstream):
    async with Gateway(store=redis.url) as gateway:
        await ask(gateway, "ann")
        redis.fill()
        assert (await gateway.spending("ann")).tokens > 0
        redis.stop()
        with pytest.raises(GatewayError) as raised:
            await gateway.spending("ann")
    assert raised.value.code == "store_unavailable"


async def test_a_store_with_no_counters_has_them_in_the_process(upstream):
    class OwnStore(MemoryStore):
        counters = property()

    async with Gateway(store=OwnStore()) as gateway:
        await ask(gateway, "ann")
        assert (await gateway.spending("ann")).tokens > 0


async def test_a_reply_does_not_wait_for_a_count_that_limits_nothing(upstream):
    released = asyncio.Event()

    class SlowCounters(ProcessCounters):
        async def add(self, meter, amount):
            await released.wait()
            return await super().add(meter, amount)

    store = MemoryStore()
    store.counters = SlowCounters()
    async with Gateway(store=store) as gateway:
        tokens = (await asyncio.wait_for(ask(gateway, "ann"), TIMEOUT)).parse().usage.total_tokens
        released.set()
        await asyncio.wait(gateway.core.pipeline.quotas.late_charges)
        assert (await gateway.spending("ann")).tokens == tokens


async def test_counts_in_memory_end_with_their_period_and_no_sooner(monkeypatch):
    now = 1000.0
    monkeypatch.setattr("deepseek_asgi.state.memory.counters.time.time", lambda: now)
    counters = ProcessCounters()
    lasting = Meter("cost", "ann", False, "day")
    await counters.add(lasting, 5)
    for number in range(4 * FIRST_SWEEP):
        now += 1
        await counters.add(Meter("cost", str(number), False, "minute"), 1)
    assert len(counters._counts) <= FIRST_SWEEP
    assert await counters.add(lasting, 1) == (6, 86_400 - 4 * FIRST_SWEEP)
    now += 86_400
    assert await counters.read(lasting, is_ahead_of_charge=True) == (0, 0)
    assert await counters.add(lasting, 1) == (1, 86_400)


def test_a_fastapi_route_can_return_a_spending(upstream):
    app, gateway = FastAPI(), Gateway()

    @app.get("/spent")
    async def spent() -> Spending:
        return await gateway.spending(Caller("ann", token_budget=100))

    assert TestClient(app).get("/spent").json()["tokens_left"] == 100
