"""Who can read the inspector, what it never shows, and how much it keeps."""

import os
import subprocess
from functools import partial

import pytest
from playwright.sync_api import expect

from deepseek_asgi.cli.inspector import capture, journal, stages
from tests.inspector.conftest import KEYS
from tests.support.samples import user
from tests.support.servers import eventually, need_program, read_until

NASTY = "<img src=x onerror=\"document.title='run'\"> ' $(touch ran) `touch ran`\nJSON\n\x1b七"


def run_copied(page, folder):
    """Copy the shown request as curl, run that, and return the command and what it printed."""
    need_program("curl")
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = page.evaluate("() => navigator.clipboard.readText()")
    environment = {**os.environ, "DEEPSEEK_ASGI_KEYS": KEYS}
    done = subprocess.run(
        ["sh"], input=copied.encode(), cwd=folder, env=environment, capture_output=True
    )
    return copied, done.stdout.decode()


def test_text_stays_text_in_the_page_and_in_the_copied_command(visit, served, upstream, tmp_path):
    upstream.script(NASTY)
    served.chat([{"role": "developer", "content": NASTY}, user(NASTY)], **{NASTY: NASTY})
    page = visit(served)
    expect(page.locator(".answer")).to_contain_text("<img src=x")
    expect(page.locator(".hunks")).to_contain_text("<img src=x")
    assert (page.locator("img").count(), page.title()) == (0, "deepseek-asgi inspector")

    copied, _ = run_copied(page, tmp_path)
    assert "s3cret" not in copied + page.content()
    assert upstream.requests[1].body == upstream.requests[0].body
    assert not (tmp_path / "ran").exists()


def test_curl_has_the_query_and_the_body_of_a_request_that_was_refused_unread(
    visit, served, upstream, tmp_path
):
    body = '{"model": "deepseek-flash", "seed": 1, "messages": [{"role": "user", "content": "Hi"}]}'
    address = "/v1/chat/completions?api-version=1&include[]=a%20b&api_key=other&k=s3cret"
    refused = served.http.post(address, content=body, headers={"authorization": "Bearer wrong"})
    assert refused.status_code == 401
    page = visit(served)
    copied, printed = run_copied(page, tmp_path)
    assert "?api-version=1&include[]=a%20b&api_key=REDACTED&k=REDACTED'" in copied
    assert body in copied
    assert "chat.completion" in printed
    assert "s3cret" not in page.content()


def test_curl_repeats_any_body_byte_for_byte(served, tmp_path):
    need_program("curl")
    reader = served.inspector
    for body in (
        b'{"a": 1.0, "b": "\\ud83d \\\\ %s \'"}\n',
        b"@not json \xff\x00\t\r\x1b[2J\\n \\c \xe2\x80\xae",
        b'{"model": 1, "text": "%s"}' % ("七".encode() * 100_000),
    ):
        served.http.post("/v1/chat/completions", content=body)
        first = reader.latest()
        assert first["curl"].replace("\n", "").isprintable()
        environment = {**os.environ, "DEEPSEEK_ASGI_KEYS": KEYS}
        subprocess.run(["sh"], input=first["curl"].encode(), env=environment, capture_output=True)
        again = reader.latest()["summary"]["request_id"]
        assert again != first["summary"]["request_id"]
        assert served.http.get(f"{reader.link}{again}/sent").content == body


def test_a_key_in_a_wrong_path_is_not_shown(served):
    served.http.get("/v1/s3cret/models")
    shown = served.inspector.latest()
    assert shown["summary"]["address"] == "GET /v1/REDACTED/models"
    assert "s3cret" not in str(shown)


def test_only_this_machine_with_this_runs_token_can_read_it(served, command):
    listing = served.inspector.link + "requests"
    policy = served.http.get(listing).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "require-trusted-types-for 'script'" in policy
    for headers in (
        {"origin": "http://localhost:1"},
        {"host": "rebound.example"},
        {"x-forwarded-for": "192.0.2.1"},
    ):
        refused = served.http.get(listing, headers=headers)
        assert refused.status_code == 403
        assert "access-control-allow-origin" not in refused.headers
    path = listing.removeprefix(served.origin)
    assert command("--inspect").http.get(path).status_code == 403
    assert command().http.get(path).status_code == 404
    assert served.http.post("/inspect/wrong/chat").status_code == 403


def test_a_whole_body_is_served_as_plain_text(gateway):
    request_id = gateway.http.post("/v1/responses", content="<script>").headers["x-request-id"]
    body = gateway.http.get(f"{gateway.inspector.link}{request_id}/sent")
    assert body.text == "<script>"
    assert body.headers["content-type"].startswith("text/plain")
    assert body.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    "resource", ["req_gone", "req_gone/row", "..%2Fjournal.py", "{id}/row?number=99", "{id}/x"]
)
def test_what_is_not_there_is_a_404(gateway, resource):
    resource = resource.format(id=gateway.chat().headers["x-request-id"])
    assert gateway.http.get(gateway.inspector.link + resource).status_code == 404


def test_the_buffer_is_bounded_in_count_and_bytes(gateway, monkeypatch):
    for _ in range(journal.MAX_REQUESTS + 5):
        gateway.http.get("/nowhere")
    assert len(gateway.inspector.get("requests")) == journal.MAX_REQUESTS
    monkeypatch.setattr(journal, "MAX_BYTES", 1_200_000)
    for _ in range(7):
        # It is kept as it came, and once more for all its stages together.
        gateway.chat([user("x" * 100_000)], store=False)
    eventually(lambda: len(gateway.inspector.get("requests")) == 5)


def test_a_request_that_is_too_large_keeps_its_row_and_says_so(gateway, visit, monkeypatch):
    monkeypatch.setattr(stages, "MAX_PIECES", 10)
    gateway.chat([user(str(number)) for number in range(20)])
    page = visit(gateway)
    expect(page.locator("main")).to_contain_text("too large to compare")
    monkeypatch.setattr(capture, "MAX_BODY_BYTES", 1000)
    gateway.chat([user("x" * 2000)])
    expect(page.locator("main")).to_contain_text("The body was not kept")


def test_a_refusal_does_not_wait_for_ever_for_a_body_that_never_comes(served):
    with served.open_socket(key="wrong", length=10_000) as connection:
        assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 401")
    assert served.inspector.latest()["is_kept"] is False


def test_without_the_inspector_no_step_is_kept(serve):
    drafts = []

    def before(turn):
        [run] = gateway.pipeline.runs.values()
        drafts.append(run.draft)

    gateway = serve(before=before)
    gateway.chat()
    assert [(draft.trail, draft.step) for draft in drafts] == [(None, None)]


def test_a_key_within_a_longer_part_of_the_address_is_not_shown(served):
    served.http.get("/v1/s3cret:x?k=Bearer%20s3cret&s3cret&password=other")
    shown = served.inspector.latest()
    assert shown["summary"]["address"] == "GET /v1/REDACTED?k=REDACTED&REDACTED&password=REDACTED"
    assert "s3cret" not in str(shown)


def test_each_route_that_asks_for_no_answer_ends_and_is_listed(inspect, caplog):
    gateway = inspect(allow_files=True)
    response = gateway.respond().json()["id"]
    conversation = gateway.http.post("/v1/conversations", json={}).json()["id"]
    question = {"messages": [{"role": "user", "content": "Hi"}]}
    requests = [
        lambda: gateway.http.get("/v1/models"),
        lambda: gateway.http.get("/v1/models/deepseek-flash"),
        lambda: gateway.http.post(
            "/v1/files", data={"purpose": "user_data"}, files={"file": ("a.pdf", b"%PDF-1")}
        ),
        lambda: gateway.http.get("/v1/files"),
        lambda: gateway.post("/responses/input_tokens", input="Hi"),
        lambda: gateway.post("/messages/count_tokens", **question),
        lambda: gateway.http.get(f"/v1/responses/{response}/input_items"),
        lambda: gateway.http.delete(f"/v1/responses/{response}"),
        lambda: gateway.http.get(f"/v1/conversations/{conversation}/items"),
    ]
    for send in requests:
        reply = send()
        assert reply.status_code == 200, reply.text
        shown = partial(gateway.inspector.get, reply.headers["x-request-id"])
        eventually(lambda shown=shown: shown()["summary"]["outcome"] == "completed")
    assert gateway.inspector.latest()
    assert "Traceback" not in caplog.text
