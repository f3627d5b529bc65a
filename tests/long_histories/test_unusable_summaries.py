"""Summaries that can't be made, and items that can't be opened."""

import pytest

from deepseek_asgi.testing import Reply, ToolCall
from tests.long_histories.conftest import HISTORY, TRIGGER, item_in
from tests.support.samples import flat_tool, user

CALL = Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})])


@pytest.mark.parametrize(
    ("said", "cause"), [(CALL, "called a tool"), (Reply(" "), "wrote nothing")]
)
def test_nothing_is_compacted_without_a_summary(said, cause, serve, upstream):
    upstream.answer = lambda request: said
    gateway = serve(disabled_repairs=["empty-answer"])
    error = gateway.respond([*HISTORY, TRIGGER], tools=[flat_tool()]).json()["error"]
    assert error["code"] == "compaction_failed"
    assert cause in error["message"]


def test_a_gateway_with_no_key_says_that_it_cannot_open_a_sealed_item(serve, monkeypatch):
    sealing = serve(before=lambda turn: None)
    item = item_in(sealing.respond([*HISTORY, TRIGGER]).json()["output"])
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    error = serve(profile="generic").respond([item, user()]).json()["error"]
    assert error["code"] == "invalid_encrypted_content"
    assert "compaction_keys" in error["message"]
