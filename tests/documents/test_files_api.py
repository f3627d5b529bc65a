"""The routes of the Files API."""

import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types import FileObject
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from deepseek_asgi import ConfigurationError, DeepSeekClient, Gateway, MemoryStore
from deepseek_asgi.pipeline.files import slots
from deepseek_asgi.testing import Recorder, Replay
from tests.documents.conftest import (
    KEYS,
    PDF,
    SECRET,
    by_id,
    error_of,
    for_chat,
    inline,
    on_each_store,
    post_file,
    upload,
    zipped,
)
from tests.support.samples import user
from tests.support.servers import TIMEOUT, eventually, read_until

FORM = {"content-type": "multipart/form-data; boundary=b"}
PURPOSE = b'--b\r\ncontent-disposition: form-data; name="purpose"\r\n\r\nuser_data\r\n'
FILE = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n' % PDF
END = b"--b--\r\n"


@on_each_store
def test_a_file_is_uploaded_read_and_deleted_across_replicas(replica, account):
    first, second = replica(), replica()
    file = upload(first, purpose="assistants")
    FileObject.model_validate(file.to_dict())
    assert (file.filename, file.bytes, file.purpose) == ("report.pdf", len(PDF), "assistants")
    assert second.openai.files.wait_for_processing(file.id) == file
    assert list(second.openai.files.list()) == [file]

    second.sdk_chat([user([for_chat(by_id(file.id) | {"filename": "report.pdf"})])])
    second.openai.responses.create(model="deepseek-flash", input=[user([by_id(file.id)])])
    assert [SECRET in prompt for prompt in account.prompts()] == [True, True]
    assert account.seen()[0]["body"]["messages"] == [user([{"type": "file", "file_id": file.id}])]
    with pytest.raises(openai.BadRequestError, match="gives no file's content back"):
        second.openai.files.content(file.id)

    assert second.openai.files.delete(file.id).deleted
    assert account.files() == list(first.openai.files.list()) == []


def test_the_purpose_is_the_one_that_the_content_needs(ann, account):
    cases = [
        (PDF, "upload", "user_data", "rich_layout_recognition"),
        (PDF, "a.pdf", "text_recognition", "text_recognition"),
        (zipped("word/document.xml"), "upload", "assistants", "rich_layout_recognition"),
        (b"\xd0\xcf\x11\xe0", "old.ppt", "user_data", "rich_layout_recognition"),
        (zipped("xl/workbook.xml"), "a.xlsx", "user_data", "user_data"),
        (b"Words", "a.txt", "text_recognition", "user_data"),
        (b"\x89PNG", "a.png", "vision", "user_data"),
    ]
    for content, name, purpose, _ in cases:
        FileObject.model_validate(upload(ann, content, name, purpose).to_dict())
    assert [file["purpose"] for file in account.files()] == [case[-1] for case in cases]


def test_the_purpose_may_follow_the_file_in_a_body_of_unknown_length(ann, account):
    reply = ann.http.post("/v1/files", content=iter([FILE, PURPOSE, END]), headers=FORM)
    assert [(file["id"], file["bytes"]) for file in account.files()] == [
        (reply.json()["id"], len(PDF))
    ]


def test_a_name_stays_text(ann, account):
    assert upload(ann, name="年报 2026.pdf").filename == "年报 2026.pdf"
    ann.respond([user([inline(filename='a"\r\nx-evil: 1\\')])])
    assert [file["filename"] for file in account.files()] == ["年报 2026.pdf", "a___x-evil: 1_"]


def test_the_list_comes_in_pages(ann):
    ids = [upload(ann, purpose=purpose).id for purpose in ["user_data", "vision"] * 2]
    files = ann.openai.files
    assert [file.id for file in files.list(limit=3)] == ids[::-1]
    assert [file.id for file in files.list(limit=1, order="asc", purpose="vision")] == ids[1::2]
    page = ann.http.get("/v1/files?limit=2").json()
    assert (page["first_id"], page["last_id"], page["has_more"]) == (ids[3], ids[2], True)
    for param, value in [("limit", "0"), ("limit", "x"), ("order", "up"), ("after", "file-1")]:
        assert error_of(ann.http.get("/v1/files", params={param: value}))[::2] == (400, param)


@pytest.mark.parametrize(
    ("store", "default"), [("memory", "2592000"), ("sqlite", None)], indirect=["store"]
)
def test_a_file_expires_if_asked_or_if_the_store_will_forget_it(default, ann, valve):
    file = upload(ann, expires_after={"anchor": "created_at", "seconds": 3600})
    assert file.expires_at == file.created_at + 3600
    assert (upload(ann).expires_at is None) == (default is None)
    assert [form.get("expires_after[seconds]") for form in valve.uploads] == ["3600", default]


def test_a_bad_form_is_refused_and_nothing_is_uploaded(replica, valve):
    ann = replica(max_file_bytes=len(PDF))

    def post(*pieces):
        return ann.http.post("/v1/files", content=iter(pieces), headers=FORM)

    too_short = {"expires_after[anchor]": "created_at", "expires_after[seconds]": "60"}
    cases = [
        (ann.post("/files"), 400, "multipart/form-data"),
        (post(b"junk"), 400, "can't be read"),
        (post(FILE, END), 400, "'purpose'"),
        (post(PURPOSE, END), 400, "'file'"),
        (post(PURPOSE, FILE), 400, "closing boundary"),
        (post(PURPOSE, FILE, FILE, END), 400, "Too many files"),
        (post(PURPOSE, FILE.replace(b'; filename="a"', b""), END), 400, "not a plain field"),
        (post(PURPOSE, FILE.replace(b'"a"', b'"%b"' % (b"a" * 513)), END), 400, "512 characters"),
        (post_file(ann, b""), 400, "empty"),
        (post_file(ann, purpose="batch"), 400, "no batches"),
        (post_file(ann, **too_short), 400, "3600"),
        (post_file(ann, PDF + b"."), 413, "max_file_bytes"),
        (post(PURPOSE, FILE, b"." * 200_000), 413, "max_file_bytes"),
    ]
    for reply, status, cause in cases:
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    assert valve.uploads == []
    assert post_file(ann).status_code == 200


@pytest.mark.parametrize(("length", "status"), [(10**9, b"413"), (1000, b"408")])
def test_an_upload_that_is_too_large_or_stalls_is_not_waited_for(length, status, replica):
    ann = replica(upload_timeout=0.1)
    head = (
        f"POST /v1/files HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {KEYS['ann']}\r\n"
        f"content-type: {FORM['content-type']}\r\ncontent-length: {length}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", ann.port), TIMEOUT) as connection:
        connection.sendall(head.encode() + FILE)
        assert read_until(connection, b"\r\n").split()[1] == status


def test_a_large_file_is_not_held_in_memory(replica, account):
    ann = replica(max_body_bytes=1 << 20)
    upload(ann)
    pieces = [PURPOSE, FILE, *[b"." * (1 << 16)] * 512, b"\r\n" + END]
    tracemalloc.start()
    try:
        reply = ann.http.post("/v1/files", content=iter(pieces), headers=FORM)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reply.json()["bytes"] == account.files()[1]["bytes"] > 32 << 20
    assert peak < 16 << 20


def test_a_caller_has_only_so_many_files(replica):
    ann = replica(max_files_per_caller=1)
    file = upload(ann)
    assert error_of(post_file(ann)) == (429, "too_many_files", None)
    assert post_file(ann.bob).status_code == 200
    ann.openai.files.delete(file.id)
    assert post_file(ann).status_code == 200


def test_a_caller_has_only_so_many_uploads_in_flight(replica, valve, monkeypatch):
    monkeypatch.setattr(slots, "MAX_OF_A_CALLER", 1)
    monkeypatch.setattr(slots, "WAIT_SECONDS", 1)
    ann = replica()
    valve.is_open.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post_file, ann)
        eventually(lambda: valve.uploads)
        second = post_file(ann)
        valve.is_open.set()
    assert (first.result().status_code, second.status_code) == (200, 429)
    assert "Too many files are being uploaded" in second.text


def test_a_busy_upstream_is_sent_the_file_again_and_a_bare_404_means_gone(serve, host):
    bodies = []

    async def files(request):
        if request.method == "GET":
            return JSONResponse({"data": []})
        bodies.append(await request.body())
        if len(bodies) == 1:
            return JSONResponse({"error": {"message": "Busy"}}, 429)
        return JSONResponse({"id": "file-api-1"})

    url = host(Starlette(routes=[Route("/files", files, methods=["GET", "POST"])])).origin
    gateway = serve(base_url=url, allow_files=True, max_retries=1)
    assert gateway.openai.files.delete(upload(gateway).id).deleted
    assert [PDF in body for body in bodies] == [True, True]


def test_without_the_setting_the_400_names_it(gateway, upstream):
    replies = [
        post_file(gateway),
        gateway.http.get("/v1/files"),
        gateway.http.get("/v1/files/a"),
        gateway.http.get("/v1/files/a/content"),
        gateway.http.delete("/v1/files/a"),
        gateway.respond([user([inline()])]),
        gateway.chat([user([for_chat(inline())])]),
        gateway.respond([user([by_id("a")])]),
    ]
    assert {(reply.status_code, "allow_files" in reply.text) for reply in replies} == {(400, True)}
    assert not (upstream.files or upstream.requests)


class StoreWithoutLogs:
    def __init__(self):
        store = MemoryStore()
        self.get, self.put, self.delete = store.get, store.put, store.delete
        self.erase, self.aclose = store.erase, store.aclose


async def test_a_set_up_that_cannot_have_files_does_not_start(upstream):
    for keywords in ({"profile": "generic"}, {"backend": "prompt"}, {"store": StoreWithoutLogs()}):
        with pytest.raises(ConfigurationError, match="allow_files needs"):
            Gateway(allow_files=True, **keywords)
    await Gateway(store=StoreWithoutLogs()).erase("ann")


async def test_the_in_process_client_uploads_to_the_simulator(upstream):
    async with Gateway(allow_files=True) as gateway:
        client = gateway.openai("ann")
        file = await client.files.create(file=PDF, purpose="user_data")
        assert upstream.files[file.id]["purpose"] == "rich_layout_recognition"
        await client.files.delete(file.id)
    assert upstream.files == {}


def test_uploads_are_recorded_and_replayed(serve, account, tmp_path):
    def use(backend):
        gateway = serve(backend=backend, allow_files=True)
        file = upload(gateway)
        answer = gateway.sdk_chat([user([for_chat(by_id(file.id)), for_chat(inline())])])
        return file.id, answer.choices, gateway.openai.files.delete(file.id)

    recorded = use(Recorder(DeepSeekClient("sk-unused", account.url), tmp_path))
    assert use(Replay(tmp_path)) == recorded
