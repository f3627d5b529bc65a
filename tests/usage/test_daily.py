"""What a gateway counts in its daily totals, on each way in."""

import asyncio
import subprocess
import sys
from contextlib import closing

import openai
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from deepseek_asgi import (
    ConfigurationError,
    DeepSeekMiddleware,
    Gateway,
    MemoryStore,
    SQLiteStore,
    allow_anyone,
    api_keys,
    create_app,
)
from deepseek_asgi.state.totals import sheets
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, Client, eventually, free_port, is_listening

CHAT = {"model": "deepseek-flash", "messages": ASK}


def rows_in(store, *columns):
    async def read():
        found = [total.as_json() async for total in sheets.read(store.logs, sheets.last_days(2))]
        await store.aclose()
        return sorted(tuple(row[column] for column in columns) for row in found)

    return asyncio.run(read())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.db"


def test_each_way_in_names_its_client(upstream, file):
    gateway = Gateway(store=SQLiteStore(file), usage_totals=True)
    app = FastAPI()
    app.include_router(gateway.router(caller=lambda: "ann"), prefix="/router")
    routes = ["chat", "responses", "messages", "websocket"]
    app.add_middleware(DeepSeekMiddleware, auth=allow_anyone, gateway=gateway, routes=routes)
    asked = {"model": "deepseek-flash", "input": "Hello"}

    with TestClient(app) as http:
        http.post("/v1/chat/completions", json=CHAT, headers={"user-agent": "curl/8.5.0"})
        http.post("/v1/chat/completions", json=CHAT, headers={"user-agent": ""})
        http.post("/router/chat/completions", json=CHAT, headers={"user-agent": "opencode/1.1"})
        message = {**CHAT, "max_tokens": 100}
        http.post("/v1/messages", json=message, headers={"user-agent": "claude-cli/2.1 (cli)"})
        later = {**asked, "background": True}
        queued = http.post("/v1/responses", json=later, headers={"user-agent": "litellm/1"}).json()
        url = f"/v1/responses/{queued['id']}"
        eventually(lambda: http.get(url).json()["status"] == "completed")
        with http.websocket_connect("/v1/responses", headers={"user-agent": "codex_exec/1"}) as ws:
            for _ in range(2):
                ws.send_json({"type": "response.create", **asked})
                while ws.receive_json()["type"] != "response.completed":
                    pass
        http.portal.call(lambda: gateway.openai("bob").chat.completions.create(**CHAT))

    assert rows_in(SQLiteStore(file), "client", "caller", "requests") == [
        ("(unknown)", "anyone", 1),
        ("claude-code", "anyone", 1),
        ("codex", "anyone", 2),
        ("curl", "anyone", 1),
        ("litellm", "anyone", 1),
        ("openai-python", "bob", 1),
        ("opencode", "ann", 1),
    ]


def test_totals_match_the_records_while_the_gateway_runs(serve, upstream, file):
    gateway = serve("a", auth=api_keys({"a": "a"}), store=f"sqlite:///{file}", usage_totals=True)
    upstream.script("Fine.", Reply("a b c", fault="cut", after=3), Reply(status=503))
    gateway.chat(key="wrong")
    gateway.chat(messages=[])
    gateway.http.get("/v1/models")
    for _ in range(3):
        gateway.chat(stream=True)

    columns = ("requests", "failed_requests", "estimated_requests")
    eventually(lambda: rows_in(SQLiteStore(file), *columns) == [(3, 2, 1)])
    for column in ("prompt_tokens", "completion_tokens", "cost"):
        expected = sum(getattr(record, column) or 0 for record in gateway.records)
        assert expected > 0
        assert rows_in(SQLiteStore(file), column) == [(pytest.approx(expected),)]


async def test_a_model_without_a_price_is_named_only_if_it_answers(upstream):
    upstream.judge = lambda request: None
    upstream.script("Fine.", Reply("No such model.", status=400))
    async with Gateway(usage_totals=True, profile="generic") as gateway:
        chat = gateway.openai("ann").chat.completions
        await chat.create(model="llama", messages=ASK)
        with pytest.raises(openai.BadRequestError):
            await chat.create(model="my password is swordfish", messages=ASK)
        rows = await gateway.daily_totals()
    assert [(row["model"], row["cost"], row["unpriced_requests"]) for row in rows] == [
        ("(other)", 0, 0),
        ("llama", None, 1),
    ]


async def test_export_lists_a_callers_totals_and_erase_takes_its_id_off(upstream, file):
    async with Gateway(store=SQLiteStore(file), usage_totals=True) as gateway:
        for caller in ("ann@example.com", "bob"):
            await gateway.openai(caller).chat.completions.create(**CHAT)
        ann, bob = (await gateway.export("ann@example.com"))["usage"], await gateway.export("bob")
        assert await gateway.daily_totals() == [*ann, *bob["usage"]]

    # This one keeps no totals of its own.
    async with Gateway(store=SQLiteStore(file)) as gateway:
        assert (await gateway.export("ann@example.com"))["usage"] == ann
        await gateway.erase("ann@example.com")
        assert "usage" not in await gateway.export("ann@example.com")
    assert not any(b"ann@example" in each.read_bytes() for each in file.parent.glob("store.db*"))

    async with Gateway(store=SQLiteStore(file), usage_totals=True) as gateway:
        assert await gateway.daily_totals() == [{**ann[0], "caller": "(erased)"}, *bob["usage"]]


async def test_a_request_after_an_erasure_is_the_callers_again(upstream):
    async with Gateway(usage_totals=True) as gateway:
        await gateway.openai("ann").chat.completions.create(**CHAT)
        await gateway.erase("ann")
        await gateway.openai("ann").chat.completions.create(**CHAT)
        assert [row["caller"] for row in await gateway.daily_totals()] == ["(erased)", "ann"]


async def test_daily_totals_says_what_it_needs(upstream):
    with pytest.raises(ConfigurationError, match="usage_totals=True"):
        await Gateway().daily_totals()
    with pytest.raises(ConfigurationError, match="above 0"):
        await Gateway(usage_totals=True).daily_totals(0)


def test_a_store_without_logs_serves_unless_totals_are_asked_for(serve):
    class OwnStore(MemoryStore):
        logs = property()

    assert serve(store=OwnStore()).chat().status_code == 200
    with pytest.raises(ConfigurationError, match="usage_totals needs a store that has `logs`"):
        create_app(auth=allow_anyone, store=OwnStore(), usage_totals=True)


def test_a_mount_keeps_none_by_default(upstream, file):
    program = f"""
import sqlite3, sys
from starlette.testclient import TestClient
from deepseek_asgi import allow_anyone, create_app
with TestClient(create_app(auth=allow_anyone, store="sqlite:///{file}")) as http:
    print(http.post("/v1/chat/completions", json={CHAT}).status_code)
print(*[name for name in sys.modules if "state.totals" in name or "usage.daily" in name])
print(*sqlite3.connect("{file}").execute("SELECT name FROM sqlite_master WHERE name = 'logs'"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["200"]


def test_an_app_with_no_lifespan_loses_nothing_at_sigterm(upstream, spawn, tmp_path, file):
    (tmp_path / "host.py").write_text(f"""
from starlette.applications import Starlette
from starlette.routing import Mount
from deepseek_asgi import create_app, local_only
gateway = create_app(auth=local_only, store="sqlite:///{file}", usage_totals=True)
app = Starlette(routes=[Mount("", gateway)])
""")
    port = free_port()
    process = spawn(sys.executable, "-m", "uvicorn", "host:app", "--port", port)
    process.wait_for(lambda: is_listening(port))
    with closing(Client(f"http://127.0.0.1:{port}")) as client:
        client.chat()
    process.__exit__()
    assert rows_in(SQLiteStore(file), "requests") == [(1,)]
