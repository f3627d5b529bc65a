"""What format version 1 stored must open, whole, in every later release. Never rewrite fixtures."""

import json
import shutil
from pathlib import Path

import pytest
from redis import Redis

from tests.support.samples import result, tool, user

FIXTURES = Path(__file__).parent / "format-1"


@pytest.fixture(params=["sqlite", "redis"])
def old_store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(FIXTURES / 'store.sqlite3', tmp_path)}"
    url = request.getfixturevalue("redis").url
    with Redis.from_url(url) as raw:
        for command in json.loads((FIXTURES / "redis.json").read_text()):
            raw.execute_command(*command)
    return url


def test_version_1_opens(old_store, serve, upstream):
    gateway = serve(store=old_store)
    known = json.loads((FIXTURES / "contents.json").read_text())

    gateway.chat([result("c1")], conversation_id=known["conversation_id"], tools=[tool()])
    assert upstream.requests[-1].body["messages"] == [*known["messages"], result("c1")]

    bare = {**known["messages"][-1], "reasoning_content": None}
    gateway.chat([user(), bare, result("c1")], tools=[tool()])
    assert upstream.requests[-1].body["messages"][1]["reasoning_content"] == "Ask the stock tool."

    response = known["response"]
    assert gateway.http.get(f"/v1/responses/{response['id']}").json() == response
    gateway.respond([{"id": response["output"][-1]["id"]}, user()])
    assert upstream.requests[-1].body["input"][0] == response["output"][-1]


def test_a_response_of_version_1_is_deleted_with_its_items(old_store, serve):
    gateway = serve(store=old_store)
    response = json.loads((FIXTURES / "contents.json").read_text())["response"]
    assert gateway.http.delete(f"/v1/responses/{response['id']}").status_code == 200
    for item in response["output"]:
        assert gateway.respond([{"id": item["id"]}, user()]).status_code == 404
