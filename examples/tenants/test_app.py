"""The app's tests. They need no key, since the `deepseek` fixture stands in for DeepSeek."""

import openai
import pytest
from fastapi.testclient import TestClient

from deepseek_asgi.testing import Reply

from .app import create_app

FLASH = "deepseek-flash"


@pytest.fixture
def http(deepseek, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE", str(tmp_path / "app.sqlite3"))
    monkeypatch.setenv("DEEPSEEK_ASGI_STORE", f"sqlite:///{tmp_path}/gateway.sqlite3")
    monkeypatch.setenv("DEMO_PASSWORD", "open-sesame")
    with TestClient(create_app()) as client:
        yield client


def log_in(http, name):
    """Log in for plain requests, and return an OpenAI client for the same user."""
    token = http.post("/login", json={"name": name, "password": "open-sesame"}).json()["token"]
    http.headers["authorization"] = f"Bearer {token}"
    return openai.OpenAI(base_url="http://testserver/v1", api_key=token, http_client=http)


def test_strangers_are_refused(http, deepseek):
    assert http.post("/login", json={"name": "sales", "password": "guess"}).status_code == 401
    assert http.post("/v1/responses", json={"model": FLASH, "input": "Hi"}).status_code == 401
    assert not deepseek.requests


def test_a_token_is_of_no_use_after_logging_out(http):
    log_in(http, "sales")
    assert http.get("/v1/conversations").status_code == 200
    http.post("/logout")
    assert http.get("/v1/conversations").status_code == 401


@pytest.mark.parametrize(("name", "shop"), [("sales", "bicycle shop"), ("counter", "bookshop")])
def test_each_tenant_has_a_prompt_that_its_users_never_see(name, shop, http, deepseek):
    client = log_in(http, name)
    response = client.responses.create(model=FLASH, input="Hi")
    assert shop in deepseek.requests[0].body["input"][0]["content"]
    assert shop not in response.to_json()
    assert shop not in client.responses.input_items.list(response.id).to_json()


def test_addresses_reach_neither_deepseek_nor_the_audit_table(http, deepseek):
    deepseek.script("Done.")
    log_in(http, "sales").responses.create(model=FLASH, input="Write to buyer@example.com")
    assert deepseek.requests[0].body["input"][-1]["content"] == "Write to [email]"
    assert http.get("/audit").json() == [
        {"user": "sales", "question": "Write to [email]", "answer": "Done.", "outcome": "completed"}
    ]
    log_in(http, "counter")
    assert http.get("/audit").json() == []


def test_a_cut_stream_is_audited(http, deepseek):
    deepseek.script(Reply("It comes in red", reasoning="", fault="cut", after=3))
    question = [{"role": "user", "content": "Colours?"}]
    stream = log_in(http, "sales").chat.completions.create(
        model=FLASH, messages=question, stream=True
    )
    with pytest.raises(openai.APIError):
        list(stream)
    [row] = http.get("/audit").json()
    assert (row["answer"], row["outcome"]) == ("It comes", "failed")


def test_a_password_is_refused_at_no_cost(http, deepseek):
    with pytest.raises(openai.PermissionDeniedError, match="paste passwords"):
        log_in(http, "sales").responses.create(model=FLASH, input="My password is 1234")
    assert not deepseek.requests


def test_the_apps_own_call_passes_the_hooks_and_is_charged_to_the_tenant(http, deepseek):
    deepseek.script("A short one.")
    log_in(http, "sales")
    reply = http.post("/summary", json={"text": "A long letter from buyer@example.com"})
    assert reply.json() == {"summary": "A short one."}
    assert deepseek.requests[0].body["input"][-1]["content"] == "A long letter from [email]"
    log_in(http, "workshop")
    spending = http.get("/spending").json()
    assert spending["spent"] > 0
    assert spending["spent"] + spending["left"] == pytest.approx(50)
    log_in(http, "counter")
    assert http.get("/spending").json() == {"spent": 0, "left": 5, "resets_at": None}


def test_a_tenant_with_no_money_is_refused_on_every_route(http, deepseek):
    with pytest.raises(openai.RateLimitError, match="budget of 0 USD"):
        log_in(http, "trial").responses.create(model=FLASH, input="Hi")
    assert http.post("/summary", json={"text": "Hi"}).status_code == 429
    assert not deepseek.requests


def test_users_export_and_erase_only_their_own_data(http):
    for name in ("workshop", "sales"):
        client = log_in(http, name)
        chat = client.conversations.create()
        client.responses.create(model=FLASH, input=f"A note from {name}", conversation=chat.id)
    exported = http.get("/my-data").text
    assert "A note from sales" in exported
    assert "A note from workshop" not in exported
    assert "bicycle shop" not in exported

    spent = http.get("/spending").json()["spent"]
    assert http.delete("/my-data").status_code == 204
    assert "A note" not in http.get("/my-data").text
    assert http.get("/spending").json()["spent"] == spent
    log_in(http, "workshop")
    assert "A note from workshop" in http.get("/my-data").text


def test_by_default_chats_and_spending_outlast_the_app(deepseek, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEEPSEEK_ASGI_STORE", raising=False)
    monkeypatch.delenv("DATABASE", raising=False)
    monkeypatch.setenv("DEMO_PASSWORD", "open-sesame")
    with TestClient(create_app()) as http:
        client = log_in(http, "sales")
        chat = client.conversations.create()
        client.responses.create(model=FLASH, input="Hi", conversation=chat.id)
    with TestClient(create_app()) as http:
        items = log_in(http, "sales").conversations.items.list(chat.id, order="asc")
        assert items.data[0].content[0].text == "Hi"
        assert http.get("/spending").json()["spent"] > 0
