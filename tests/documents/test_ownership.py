"""A file is its caller's alone, lives at one upstream, and goes when the caller is erased."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from deepseek_asgi import Caller, DeepSeekClient, Failover, GatewayError, own_keys
from deepseek_asgi.errors import RetryableError
from deepseek_asgi.state.files import FileIndex
from deepseek_asgi.state.store import StoreError
from tests.documents.conftest import (
    KEYS,
    SECRET,
    by_id,
    error_of,
    for_chat,
    inline,
    on_each_store,
    post_file,
    upload,
)
from tests.support.samples import assistant, output_item, user
from tests.support.servers import changes_of, eventually

OUTAGE = partial(RetryableError, 503, "Down.")


@on_each_store
def test_another_caller_cannot_list_see_name_or_delete_a_file(ann, account):
    file = upload(ann)
    bob = ann.bob
    assert list(bob.openai.files.list()) == []
    for attempt in (
        lambda file_id: bob.http.get(f"/v1/files/{file_id}"),
        lambda file_id: bob.http.get(f"/v1/files/{file_id}/content"),
        lambda file_id: bob.http.delete(f"/v1/files/{file_id}"),
        lambda file_id: bob.respond([user([by_id(file_id)])]),
    ):
        reply = attempt(file.id)
        assert error_of(reply)[:2] == (404, "file_not_found")
        assert reply.text.replace(file.id, "file-api-0") == attempt("file-api-0").text
    assert (len(account.files()), account.seen()) == (1, [])


def test_no_shape_or_place_of_an_id_gets_past(ann, account):
    hers, bob = upload(ann).id, ann.bob
    his = upload(bob).id
    screenshot = {"type": "computer_screenshot", "file_id": hers}
    replies = [
        bob.chat([user([{"type": "file", "file_id": hers}])]),
        bob.chat([user([{"type": "file", "file_id": his, "file": {"file_id": hers}}])]),
        bob.chat([user([{"type": "file", "file_id": hers, "file": {"file_id": his}}])]),
        bob.chat([user([for_chat(inline() | {"file_id": hers})])]),
        bob.chat([user([{"type": "image_url", "image_url": {"file_id": hers}}])]),
        bob.chat([user([by_id(hers)]), assistant(), user([by_id(his)])], stream=True),
        bob.respond([user([{"type": "input_image", "file_id": hers}])]),
        bob.respond([user([{"type": "document", "source": {"file_id": hers}}])]),
        bob.respond([output_item("a", [by_id(hers)])]),
        bob.respond([{"type": "computer_call_output", "call_id": "a", "output": screenshot}]),
        bob.chat([user() | {"attachments": [{"file_id": hers}]}]),
        bob.chat(file_ids=[his, hers]),
    ]
    assert [error_of(reply)[:2] for reply in replies] == [(404, "file_not_found")] * len(replies)
    assert account.seen() == []


def test_a_field_of_the_clients_own_that_is_called_file_id_names_no_file(ann):
    schema = {"type": "object", "properties": {"file_id": {}}, "default": {"file_id": "a"}}
    tools = [{"type": "function", "name": "open", "parameters": schema}]
    reply = ann.respond('{"file_id":"a"}', tools=tools, metadata={"file_id": "a"})
    assert reply.status_code == 200


def test_in_a_stored_history_a_file_that_the_caller_lacks_gets_a_note(ann, account):
    file = upload(ann)
    first = ann.respond([user([by_id(file.id)])]).json()
    smuggled = ann.bob.openai.conversations.create(items=[user([by_id(file.id)])])
    assert "file-gone" in changes_of(ann.bob.respond(conversation=smuggled.id))
    ann.openai.files.delete(file.id)
    assert "file-gone" in changes_of(ann.respond(previous_response_id=first["id"]))
    assert [SECRET in prompt for prompt in account.prompts()] == [True, False, False]
    assert "no longer available" in account.prompts()[-1]


def test_allow_file_ids_still_lets_a_caller_name_any_file(replica, account):
    ann = replica(allow_file_ids=True)
    file = upload(ann)
    assert ann.bob.respond([user([by_id(file.id)])]).status_code == 200
    assert ann.bob.http.delete(f"/v1/files/{file.id}").status_code == 404


def test_a_request_with_a_file_goes_only_to_the_upstream_that_has_it(
    replica, valve, account, upstream
):
    other = DeepSeekClient(base_url=upstream.url, profile="generic")
    for order in ([valve, other], [other, valve]):
        ann = replica(backend=Failover(order))
        for part in (by_id(upload(ann).id), inline()):
            account.http.post("/_script", json=[{"status": 503}])
            assert ann.respond([user([part])]).status_code == 503
            assert ann.respond([user([part])]).status_code == 200
    assert not (upstream.requests or upstream.files)


def test_a_callers_own_key_is_used_for_its_files(replica, valve, account, as_owner, caplog):
    ann = replica(auth=own_keys)
    ann.openai.files.delete(upload(ann).id)
    ann.respond([user([inline()])])
    caller_id = eventually(lambda: ann.records)[0].caller
    as_owner("erase", Caller(caller_id, deepseek_key=KEYS["ann"]))
    assert (set(valve.keys), account.files()) == ({KEYS["ann"]}, [])

    # Without the key, the file can only be forgotten.
    file = upload(ann)
    as_owner("erase", caller_id)
    assert (set(valve.keys), list(ann.openai.files.list())) == ({KEYS["ann"]}, [])
    assert f"{file.id} may still be at" in caplog.text


@on_each_store
def test_files_are_exported_and_erased_even_by_a_gateway_without_the_setting(
    ann, account, as_owner
):
    file, bobs = upload(ann), upload(ann.bob)
    ann.respond([user([inline(filename="inline.pdf")])])
    uploaded, copy = as_owner("export")["files"]
    assert uploaded == file.to_dict() | {"inline": False}
    assert (copy["filename"], copy["inline"]) == ("inline.pdf", True)
    as_owner("erase")
    assert [each["id"] for each in account.files()] == [bobs.id]
    assert as_owner("export", allow_files=True)["files"] == []


def test_a_deletion_that_fails_can_be_made_again(ann, valve, account, as_owner):
    file = upload(ann)
    valve.failure = OUTAGE
    assert ann.http.delete(f"/v1/files/{file.id}").status_code == 503
    with pytest.raises(GatewayError, match="Down"):
        as_owner("erase")
    valve.failure = None
    as_owner("erase")
    assert account.files() == []


def test_a_file_that_the_upstream_has_lost_can_be_deleted(ann, account):
    file = upload(ann)
    account.empty()
    assert ann.openai.files.delete(file.id).deleted


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("send", [post_file, lambda ann: ann.respond([user([inline()])])])
def test_an_upload_in_flight_does_not_outlive_an_erasure(send, ann, valve, account, as_owner):
    valve.is_open.clear()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(send, ann)
        eventually(account.files)
        as_owner("erase", allow_files=True)
        valve.is_open.set()
    assert error_of(reply.result())[:2] == (409, "erased")
    assert account.files() == as_owner("export", allow_files=True)["files"] == []


def test_a_file_that_cannot_be_bound_is_deleted_again(ann, valve, account, monkeypatch):
    async def fail(self, record):
        raise StoreError("down")

    monkeypatch.setattr(FileIndex, "add", fail)
    assert error_of(post_file(ann))[:2] == (503, "store_unavailable")
    assert (len(valve.uploads), account.files()) == (1, [])
