"""Inline PDFs and office documents, which are uploaded once and then named by their ids."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from deepseek_asgi import DeepSeekClient, GatewayError
from deepseek_asgi.errors import RetryableError
from deepseek_asgi.pipeline.files import copies
from tests.documents.conftest import (
    KEYS,
    PDF,
    SECRET,
    error_of,
    for_chat,
    inline,
    on_each_store,
    upload,
    zipped,
)
from tests.support.samples import assistant, output_item, user
from tests.support.servers import changes_of, eventually

ASKED = [user([inline()])]
CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}


def numbered(count):
    return [inline(PDF + b"%d" % number) for number in range(count)]


@on_each_store
def test_it_is_uploaded_once_for_each_caller_and_content(replica, valve, account):
    ann, elsewhere = replica(), replica()
    first = ann.respond(ASKED)
    assert "document-uploaded" in changes_of(first)
    elsewhere.respond(previous_response_id=first.json()["id"], stream=True)
    elsewhere.chat([user([for_chat(inline(media_type=None, filename="renamed"))])])
    ann.respond([user(), CALL, output_item("a", [inline()])])
    [form] = valve.uploads
    assert (form["purpose"], form["expires_after[seconds]"]) == (
        "rich_layout_recognition",
        "604800",
    )
    ann.bob.respond(ASKED)
    assert len(account.files()) == 2
    prompts = account.prompts()
    assert [SECRET in prompt for prompt in prompts] == [True] * 5
    asked, resumed = (entry["body"]["input"] for entry in account.seen()[:2])
    assert resumed[:1] == asked

    [stored] = ann.openai.responses.input_items.list(first.json()["id"])
    assert stored.content[0].to_dict() == inline()
    assert list(ann.openai.files.list()) == []


@on_each_store
def test_requests_at_once_share_one_upload(replica, valve, account):
    clients = [replica(), replica()]
    valve.is_open.clear()
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(each.respond, [user([inline()] * 2)]) for each in clients * 2]
        eventually(lambda: valve.uploads and all(len(each.pipeline.runs) == 2 for each in clients))
        valve.is_open.set()
    assert [reply.result().status_code for reply in replies] == [200] * 4
    assert len(valve.uploads) == 1


def test_an_upload_outlives_a_client_that_leaves(ann, valve):
    valve.is_open.clear()
    with ann.open_socket(KEYS["ann"], messages=[user([for_chat(inline())])]):
        eventually(lambda: valve.uploads)
    assert eventually(lambda: ann.records)[0].outcome == "cancelled"
    valve.is_open.set()
    assert (ann.respond(ASKED).status_code, len(valve.uploads)) == (200, 1)


def test_a_spreadsheet_on_an_upstream_that_has_only_chat(replica, account):
    ann = replica(backend=DeepSeekClient("sk-unused", account.url, responses_via_chat=True))
    ann.respond([user([inline(zipped("xl/workbook.xml"), None, "a.xlsx")])])
    [file], [request] = account.files(), account.seen()
    assert file["purpose"] == "user_data"
    assert request["body"]["messages"] == [user([{"type": "file", "file_id": file["id"]}])]


def test_a_copy_near_its_end_is_replaced_and_still_erased(ann, account, as_owner, monkeypatch):
    monkeypatch.setattr(copies, "MARGIN_SECONDS", copies.LIFETIME)
    assert [ann.respond(ASKED).status_code for _ in range(2)] == [200, 200]
    assert len(account.files()) == 2
    as_owner("erase")
    assert account.files() == []


def test_a_copy_that_was_deleted_upstream_is_made_again(ann, account):
    ann.respond(ASKED)
    account.http.post("/_script", json=[{"status": 400, "body": "Refused"}] * 2)
    assert "Refused" in ann.respond(ASKED).text
    account.empty()
    assert error_of(ann.respond(ASKED))[:2] == (503, "document_lost")
    assert ann.respond(ASKED).status_code == 200


def test_the_oldest_copy_gives_way_unless_the_request_needs_it(replica, account):
    ann = replica(max_files_per_caller=2)
    first, second, third = numbered(3)
    for parts in ([first], [second], [third, first]):
        assert ann.respond([user(parts)]).status_code == 200
    kept = [file["id"] for file in account.files()]
    assert [part["file_id"] for part in account.seen()[-1]["body"]["input"][0]["content"]] == kept[
        ::-1
    ]
    assert [upload(ann).id, upload(ann).id] == [file["id"] for file in account.files()]


def test_a_failed_upload_is_tried_again_by_the_next_request(ann, valve):
    valve.failure = partial(RetryableError, 503, "Busy.")
    assert ann.respond(ASKED).status_code == 503
    valve.failure = None
    assert ann.respond(ASKED).status_code == 200


def test_one_that_cannot_be_parsed_is_refused_when_new_and_gets_a_note_later(ann, valve):
    valve.failure = partial(GatewayError, 400, "It has a password.")
    reply = ann.respond(ASKED)
    assert error_of(reply) == (400, "invalid_file", "input[0].content[0]")
    assert "It has a password." in reply.text
    assert "unreadable-part" in changes_of(ann.respond([*ASKED, assistant(), user()]))
    assert len(valve.uploads) == 1


@pytest.mark.parametrize(
    ("parts", "model", "cause"),
    [
        ([inline()], "deepseek-v4-pro", "can't see images or files"),
        ([inline() | {"file_data": "data:application/pdf;base64,?"}], None, "not valid base64"),
        ([inline(PDF * 2)], None, "max_file_bytes"),
        ([inline(zipped("a"), "application/zip", "a.zip")], None, "no document of this type"),
        (numbered(21), None, "at most 20 documents"),
    ],
)
def test_what_cannot_be_read_is_refused_unpaid(parts, model, cause, replica, valve):
    ann = replica(max_file_bytes=len(PDF) + 2)
    reply = ann.respond([user(parts)], model=model or "deepseek-flash")
    assert (error_of(reply)[2], cause in reply.text) == ("input[0].content[0]", True)
    assert valve.uploads == []


def test_beyond_deepseeks_limit_the_oldest_documents_get_notes(ann, account):
    oldest, *others = numbered(21)
    reply = ann.respond([user([oldest]), assistant(), user(others)])
    assert {"document-uploaded", "unreadable-part"} <= set(changes_of(reply))
    assert account.prompts()[0].count(SECRET) == len(account.files()) == 20


def test_a_url_is_never_fetched(ann, host):
    asked = []

    async def site(scope, receive, send):
        asked.append(scope)

    url = host(site, lifespan="off").origin
    reply = ann.respond([user([{"type": "input_file", "file_url": f"{url}/a.pdf"}])])
    assert (reply.status_code, "fetches none" in reply.text, asked) == (400, True, [])


def test_a_cache_diagnosis_uses_the_copies_that_there_are_and_uploads_none(
    replica, valve, monkeypatch
):
    ann = replica()
    options = {"prompt_cache_options": {"comparison_response_id": ann.respond(ASKED).json()["id"]}}
    assert ann.respond(ASKED, **options).json()["prompt_cache_diagnostics"]["type"] == "cache_hit"
    # As if the copy had expired.
    monkeypatch.setattr(copies, "KIND", "later")
    assert ann.respond(**options).json()["prompt_cache_diagnostics"]["type"] == "unavailable"
    assert len(valve.uploads) == 1
