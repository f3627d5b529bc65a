"""What the page is given for very long texts, unusual histories and its own requests."""

import json

from deepseek_asgi import api_keys, create_app
from deepseek_asgi.cli.inspector import Inspector, error_place, text_diff
from deepseek_asgi.cli.inspector.alignment import align
from deepseek_asgi.cli.inspector.outline import Entry, Value
from deepseek_asgi.cli.inspector.progress import MAX_PART_CHARACTERS
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.settings import CommandSettings
from tests.support.samples import assistant, user
from tests.support.servers import ASK


def test_an_ended_request_has_its_progress_and_the_body_that_the_upstream_got(gateway, upstream):
    upstream.script("Seven.")
    gateway.chat([{"role": "developer", "content": "Be brief."}, user()])
    request_id = gateway.inspector.latest()["summary"]["request_id"]
    assert gateway.inspector.get(f"{request_id}/progress")["summary"]["answer"] == "Seven."
    assert gateway.inspector.get(f"{request_id}/upstream") == upstream.requests[0].body


def test_the_pages_own_chat_goes_with_the_first_callers_key(host):
    keys = {"web": "s3cret", "other": "an0ther"}
    app = create_app(auth=api_keys(keys))._gateway_app
    inspector = Inspector(app, app, CommandSettings(keys=keys))
    http = host(inspector).http
    del http.headers["authorization"]
    reply = http.post(f"{inspector.path}chat", json={"model": "deepseek-flash", "messages": ASK})
    assert reply.status_code == 200
    assert [row["caller"] for row in http.get(f"{inspector.path}requests").json()] == ["web"]


def test_a_messages_request_shows_its_thinking_and_curl_keeps_its_version(gateway):
    thinking = {"type": "thinking", "thinking": "Count them.", "signature": "x"}
    answer = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Seven."}]}
    system = {"role": "system", "content": "Be brief."}
    messages = [user(), answer, user("Sure?"), system]
    gateway.anthropic.messages.create(model="deepseek-flash", max_tokens=99, messages=messages)
    shown = gateway.inspector.latest()
    parts = [(part["kind"], part["text"]) for part in shown["conversation"][1]["parts"]]
    assert parts == [("reasoning", "Count them."), ("text", "Seven.")]
    rows = shown["sections"]["messages"]["rows"]
    assert [row["before"] for row in rows] == [[f"messages[{index}]"] for index in range(4)]
    version = gateway.anthropic.default_headers["anthropic-version"]
    assert f"-H 'anthropic-version: {version}'" in shown["curl"]


def test_a_history_that_ends_with_the_models_item_is_followed_into_chat(inspect):
    gateway = inspect(responses_via_chat=True)
    assert gateway.respond([user(), assistant("Seven.")]).status_code == 200
    rows = gateway.inspector.latest()["sections"]["messages"]["rows"]
    assert (rows[1]["before"], rows[1]["after"]) == (["input[1]"], ["messages[1]"])


def test_the_middle_of_a_very_long_text_is_left_out(gateway):
    gateway.chat([user("x" * 2 * MAX_PART_CHARACTERS)])
    shown = gateway.inspector.latest()
    [row] = shown["sections"]["messages"]["rows"]
    hunks = gateway.inspector.get(f"{shown['summary']['request_id']}/row", number=row["number"])
    [(kind, [before], [after])] = hunks
    assert (kind, before) == ("same", after)
    assert "characters not shown" in before
    assert len(before) < MAX_PART_CHARACTERS + 100


def test_an_edited_message_is_told_from_one_that_was_added_beside_it():
    def entries(*texts):
        return [Entry("messages[]", Value(encode(user(text)))) for text in texts]

    old = entries("first", "my password is hunter2", "last")
    new = entries("first", "some added context", "my password is REDACTED", "last")
    assert finish(align(old, new)) == ({0: 0, 2: 1, 3: 2}, set())


def test_very_long_texts_are_compared_in_blocks():
    before = "a" * text_diff.MAX_SPLIT
    after = f"{before[:5500]}b{before[5501:]}"
    _, marked = text_diff.compare_words(before, after)
    assert marked == [after[:5000], after[5000:6000], after[6000:]]


def test_only_the_start_of_a_long_faulty_value_is_marked():
    body = json.dumps({"a": "x" * 5000}).encode()
    found = finish(error_place.excerpt(body, "a.inner", is_invalid=False))
    assert found.marked == body[1:].decode()[: error_place.MAX_MARKED_CHARACTERS]
    assert (found.before, found.after) == ("{", "")
    assert found.skipped_after == len(body) - 1 - error_place.MAX_MARKED_CHARACTERS
