"""Inline text files, which become text with no setting."""

import base64
import json

import pytest

from deepseek_asgi import DeepSeekClient
from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.formats.inline_files import InlineFile
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.testing import Recorder, Replay
from tests.documents.conftest import PDF, encoded, error_of, for_chat, inline, zipped
from tests.support.samples import assistant, user
from tests.support.servers import changes_of

TEXT = "Grüße, 世界: 100% hunter2"
NOTES = inline(TEXT.encode(), "text/plain", "notes.txt")
AS_TEXT = f'<file name="notes.txt">\n{TEXT}\n</file>'
CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}


def test_the_model_reads_it_on_both_routes(gateway, upstream, stream):
    replies = [
        gateway.chat([user([for_chat(NOTES)])], stream=stream),
        gateway.respond([user([NOTES])], stream=stream),
    ]
    assert all("file-as-text" in changes_of(reply) for reply in replies)
    chat, response = (request.body for request in upstream.requests)
    assert chat["messages"] == [user([{"type": "text", "text": AS_TEXT}])]
    assert response["input"][0]["content"] == [{"type": "input_text", "text": AS_TEXT}]


def test_a_tools_result_may_be_one(gateway, upstream):
    result = {"type": "function_call_output", "call_id": "a", "output": [NOTES]}
    assert gateway.respond([user(), CALL, result]).status_code == 200
    assert upstream.requests[0].body["input"][-1]["output"][0]["text"] == AS_TEXT


@pytest.mark.parametrize(
    ("data", "filename", "kind"),
    [
        (encoded(b"a", "text/markdown;charset=utf-8"), "", "text"),
        (encoded(b"a", "application/ld+json"), "", "text"),
        (encoded(b"a", None), "Main.RS", "text"),
        (encoded(b"a", "image/svg+xml"), "", "text"),
        (encoded(b"a", "application/octet-stream"), "Makefile", "text"),
        (encoded(b"a", "application/vnd.ms-excel"), "sales.csv", "text"),
        (encoded(b"a", "video/mp2t"), "index.ts", "text"),
        (encoded(b"a", "application/vnd.ms-excel"), "sales.xls", "converted"),
        (encoded(PDF, "text/plain"), "notes.txt", "paged"),
        (encoded(PDF, None), "", "paged"),
        (encoded(zipped("_rels/.rels", "ppt/presentation.xml"), None), "", "paged"),
        (encoded(zipped("_rels/.rels", "xl/workbook.xml"), None), "", "converted"),
        (encoded(b"II*\0", "image/tiff"), "", "paged"),
        (encoded(b"\x89PNG", None), "", "image"),
        (encoded(zipped("a"), "application/zip"), "a.zip", None),
        ("not base64", "", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_kind_of_a_file(data, filename, kind):
    assert InlineFile(data, filename).kind() == kind


def test_long_data_is_decoded_whole_in_each_encoding():
    content = TEXT.encode() * 9000
    escaped = "".join(f"%{byte:02x}" for byte in content)
    for data in (encoded(content), base64.encodebytes(content).decode(), f"data:,{escaped}"):
        assert finish(InlineFile(data, "").read()) == content


def test_a_byte_order_mark_goes_and_a_name_stays_in_its_tag(gateway, upstream):
    gateway.respond([user([inline(b"\xef\xbb\xbfa,b", None, '">\n.csv')])])
    [part] = upstream.requests[0].body["input"][0]["content"]
    assert part["text"] == '<file name="\\">\\n.csv">\na,b\n</file>'


def test_hooks_see_and_rewrite_it_on_every_way_in(serve, upstream):
    seen = []

    def before(turn):
        seen.append(turn.user_text)
        turn.map_text(lambda text: text.replace("hunter2", "***"))

    gateway = serve(before=before)
    gateway.chat([user([for_chat(NOTES)])])
    conversation = gateway.openai.conversations.create(items=[user([NOTES])]).id
    added = gateway.post(f"/conversations/{conversation}/items", items=[user([NOTES])])
    assert changes_of(added) == ["file-as-text"]
    gateway.respond([user([NOTES])], conversation=conversation)
    assert seen == [AS_TEXT] * 4
    sent = json.dumps([request.body for request in upstream.requests])
    assert (sent.count("***"), sent.count("hunter2")) == (4, 0)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (inline(TEXT.encode("utf-16"), "text/plain", "a.txt"), "not UTF-8"),
        (NOTES | {"file_data": "Plain words, which are not encoded."}, "not valid base64"),
    ],
)
def test_a_bad_one_is_refused_when_new_and_gets_a_note_later(part, cause, gateway, upstream):
    reply = gateway.respond([user([part])])
    assert error_of(reply) == (400, "invalid_value", "input[0].content[0]")
    assert cause in reply.text
    assert (
        error_of(gateway.post("/conversations", items=[user([part])]))[2] == "items[0].content[0]"
    )
    assert "unreadable-part" in changes_of(gateway.respond([user([part]), assistant(), user()]))


@pytest.mark.parametrize(
    ("profile", "as_it_was_sent"),
    [("deepseek", {"type": "text", "text": UNREADABLE}), ("generic", for_chat(NOTES))],
)
@pytest.mark.parametrize("via_chat", [False, True])
def test_a_recording_from_before_it_became_text_replays(
    profile, as_it_was_sent, via_chat, serve, upstream, tmp_path
):
    def ask(backend, part):
        gateway = serve(backend=backend)
        if via_chat:
            return gateway.respond([user([part]), assistant(), user()])
        return gateway.chat([user([for_chat(part)]), assistant(), user()])

    upstream.script("Recorded")
    backend = DeepSeekClient(base_url=upstream.url, profile=profile, responses_via_chat=via_chat)
    ask(Recorder(backend, tmp_path), NOTES)
    assert ask(Replay(tmp_path), inline(b"Other", "text/plain", "notes.txt")).status_code == 404

    [file] = tmp_path.glob("*.json")
    recording = json.loads(file.read_text())
    recording["request"]["messages"][0]["content"] = [as_it_was_sent]
    file.write_text(json.dumps(recording))
    assert "Recorded" in ask(Replay(tmp_path), NOTES).text
