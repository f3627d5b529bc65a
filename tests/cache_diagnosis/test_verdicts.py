"""The verdicts, against the prompts that the stand-in renders with DeepSeek's own library."""

import os

import pytest

from deepseek_asgi.pipeline.cache_diagnosis import RecentPrompts
from tests.cache_diagnosis.changes import CHANGES, FLASH, PRO, chat_turn, next_turn, responses_turn
from tests.support.servers import events_of, eventually

REASONS = {
    "model": "model_changed",
    "effort": "reasoning_effort_changed",
    "instructions": "input_changed",
    "tools": "tools_changed",
    "format": "text_format_changed",
    "message": "input_changed",
}
ANSWER = '{"part":"M6"}'
# The markers with which a prompt ends, for the model to go on from.
OPENING = "<｜Assistant｜><think>"


def response_in(reply):
    assert reply.status_code == 200, reply.text
    is_stream = "event-stream" in reply.headers["content-type"]
    return events_of(reply)[-1]["response"] if is_stream else reply.json()


def tokens_lost(earlier, later):
    """What the stand-in's prompts show, at its four characters a token."""
    before, after = earlier["prompt"].removesuffix(OPENING), later["prompt"]
    is_same_model = earlier["body"]["model"] == later["body"]["model"]
    shared = len(os.path.commonprefix([before, after])) * is_same_model
    return (min(len(before), len(after)) - shared) // 4


@pytest.mark.parametrize("model", [FLASH, PRO])
@pytest.mark.parametrize("route", ["chat", "responses", "responses via chat"])
def test_each_verdict_and_estimate_is_what_the_rendered_prompts_show(serve, account, route, model):
    path, turn = (
        ("/chat/completions", chat_turn) if route == "chat" else ("/responses", responses_turn)
    )
    for change in CHANGES:
        gateway = serve(base_url=account.url, responses_via_chat=route == "responses via chat")
        RecentPrompts.attach(gateway.pipeline)
        reply = (
            {"calls": [["stock", {"part": "M6"}]]} if "forced" in change.name else {"text": ANSWER}
        )
        account.http.post("/_script", json=[{"text": ANSWER}, reply])
        first = gateway.post(path, **turn(model)).json()
        following = next_turn(turn(model), ANSWER)
        change.edit(following)
        options = {"comparison_response_id": first["id"]}
        second = gateway.post(path, **following, prompt_cache_options=options)
        assert second.status_code == 200, change.name
        earlier, later = account.seen()
        lost = tokens_lost(earlier, later)
        assert bool(lost) == bool(change.part), change.name

        eventually(lambda gateway=gateway: len(gateway.records) == 2)
        miss = gateway.records[1].cache_miss
        assert (miss and miss.changed) == change.part, change.name
        if miss:
            assert miss.tokens == pytest.approx(lost, rel=0.1), change.name
        if route == "chat":
            continue
        expected = {"type": "cache_hit"}
        if change.part:
            expected = {
                "type": "cache_miss",
                "reason": REASONS[change.part],
                "cache_missed_tokens": pytest.approx(lost, rel=0.1),
                "comparison_reusable_tokens": first["usage"]["input_tokens"],
            }
        assert response_in(second)["prompt_cache_diagnostics"] == expected, change.name
