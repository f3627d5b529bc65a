"""A run is read in the host's own task, which the host and a backend may both cancel."""

import asyncio
from itertools import dropwhile

import pytest
from starlette.responses import PlainTextResponse

from deepseek_asgi import (
    Caller,
    DeepSeekMiddleware,
    Gateway,
    MemoryStore,
    PromptBackend,
    allow_anyone,
    create_app,
)
from deepseek_asgi.asgi import keepalive
from deepseek_asgi.shield import shielded
from tests.support.servers import eventually

ANN = Caller("ann", token_budget=10**6, cost_budget=10)


class TimingOut:
    """A host whose `asyncio.timeout` expires in the midst of a call that the gateway makes."""

    def __init__(self, store):
        self.records = []
        self.timeouts = 0
        self.gateway = Gateway(store=store, on_usage=self._note)
        self._app = DeepSeekMiddleware(
            PlainTextResponse(""), gateway=self.gateway, auth=self._auth, routes=["responses"]
        )

    async def _auth(self, request):
        return ANN

    async def _note(self, record):
        self.records.append(record)

    def expire_during(self, owner, name):
        call = getattr(owner, name)

        async def expire_first(*arguments):
            setattr(owner, name, call)
            self._timeout.reschedule(0)
            while not self._timeout.expired():
                await asyncio.sleep(0)
            await asyncio.sleep(0)
            return await call(*arguments)

        setattr(owner, name, expire_first)

    async def __call__(self, scope, receive, send):
        has_started = False

        async def noting_send(message):
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            async with asyncio.timeout(None) as self._timeout:
                await self._app(scope, receive, noting_send)
        except TimeoutError:
            self.timeouts += 1
            if not has_started:
                await send({"type": "http.response.start", "status": 504})
            await send({"type": "http.response.body"})


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def app(store, upstream):
    return TimingOut(store)


def test_a_timeout_during_the_charge_loses_none_of_it(app, store, host, stream):
    app.expire_during(store.counters, "add")
    host(app, lifespan="off").respond(stream=stream)
    eventually(lambda: app.records)
    [record] = app.records
    spent = asyncio.run(app.gateway.spending(ANN))
    assert (app.timeouts, record.error) == (1, "cancelled")
    assert spent.tokens == record.prompt_tokens + record.completion_tokens > 0
    assert spent.cost == pytest.approx(record.cost)


def test_a_timeout_while_a_response_is_stored_leaves_it_whole(app, store, host, stream):
    app.expire_during(store, "put")
    server = host(app, lifespan="off")
    server.respond(stream=stream)
    [stored] = asyncio.run(app.gateway.export(ANN))["responses"]
    assert app.timeouts == 1
    assert server.http.get(f"/v1/responses/{stored['id']}").json()["status"] == "completed"


async def test_a_cancellation_outranks_the_failure_of_shielded_work():
    waiter = None

    async def fail():
        waiter.cancel()
        await asyncio.sleep(0)
        raise ValueError

    async def wait():
        with pytest.raises(asyncio.CancelledError) as raised:
            await shielded(fail())
        return raised.value.__cause__

    waiter = asyncio.create_task(wait())
    assert isinstance(await waiter, ValueError)


# Once the stream has begun, they are not even put off.
@pytest.mark.parametrize(("opening", "put_off"), [("", 0.02), ("One", 3600)])
def test_pings_go_on_after_a_backend_has_cancelled_its_own_task(
    opening, put_off, host, monkeypatch
):
    monkeypatch.setattr(keepalive, "WIND_DOWN_SECONDS", put_off)

    class Client:
        async def stream(self, prompt, conversation_id=None):
            yield opening
            # A task group on Python 3.11 does this to its parent when a child fails.
            asyncio.current_task().cancel()
            with pytest.raises(asyncio.CancelledError):
                await asyncio.sleep(0)
            await asyncio.Event().wait()

    app = create_app(auth=allow_anyone, backend=PromptBackend(Client()), ping_interval=0.02)
    request = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with host(app).http.stream("POST", "/v1/chat/completions", json=request) as reply:
        assert ": ping" in dropwhile(lambda line: opening not in line, reply.iter_lines())
