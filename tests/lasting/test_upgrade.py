"""The released commit and this code side by side on one store, as during an upgrade."""

import io
import subprocess
import zipfile

import pytest

from tests.lasting.conftest import STALLED, as_owner, code_of, ended, leave_in_mid_answer
from tests.support.responses import checked
from tests.support.samples import user
from tests.support.servers import need, need_program
from tests.support.shared import ROOT

RELEASED = "3c1993a"


@pytest.fixture(params=["redis", "sqlite"])
def url(request, store_url):
    return store_url(request.param)


@pytest.fixture
def released(command, tmp_path):
    """Start the released commit's command."""
    home = tmp_path / "released"
    home.mkdir()
    export = [need_program("git"), "archive", "--format", "zip", RELEASED, "deepseek_asgi"]
    archive = subprocess.run(export, cwd=ROOT, capture_output=True, check=False)
    need(f"commit {RELEASED}", archive.returncode == 0)
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(home)

    def start(*arguments, **variables):
        client = command(*arguments, PYTHONPATH=str(home), **variables)
        # So it is the released code that runs.
        assert client.http.get("/v1/conversations").status_code == 404
        return client

    return start


def test_each_goes_on_from_what_the_other_stored(released, command, url, upstream):
    new = command("--store", url)
    conversation = new.openai.conversations.create(items=[user("Kept")]).id
    in_conversation = checked(new.respond(conversation=conversation))
    old = released("--store", url)

    chat_id = response_id = None
    for turns, replica in enumerate([old, new, old, new]):
        chat_id = replica.chat(conversation_id=chat_id).json()["conversation_id"]
        assert len(upstream.requests[-1].body["messages"]) == 2 * turns + 1
        response_id = replica.respond([user()], previous_response_id=response_id).json()["id"]
        assert len(upstream.requests[-1].body["input"]) == 3 * turns + 1

    upstream.script(STALLED)
    stopped = ended(new, leave_in_mid_answer(new)[0]["response"]["id"])
    finished = ended(new, new.respond(background=True).json()["id"])
    for response in (stopped, finished):
        assert old.http.get(f"/v1/responses/{response['id']}").json() == response
        assert old.respond(previous_response_id=response["id"]).is_success
    assert old.http.get(f"/v1/responses/{in_conversation['id']}").status_code == 404
    assert len(new.openai.conversations.items.list(conversation).data) == 4

    assert len(as_owner(url, "export", "local")["chats"]) == 1
    as_owner(url, "erase", "local")
    assert old.chat(conversation_id=chat_id).status_code == 404
    assert old.chat().json()["conversation_id"]


def test_both_count_against_the_same_limits_in_redis(released, command, redis):
    limits = {"DEEPSEEK_ASGI_CALLERS": '{"*": {"requests_per_minute": 4, "token_budget": 9999}}'}
    old, new = (start("--store", redis.url, **limits) for start in (released, command))
    replies = [replica.chat() for replica in (old, new, old, new)]
    spent = sum(reply.json()["usage"]["total_tokens"] for reply in replies)
    assert replies[-1].headers["x-ratelimit-remaining-tokens"] == str(9999 - spent)
    assert code_of(old.chat()) == code_of(new.chat()) == (429, "rate_limit_exceeded")
