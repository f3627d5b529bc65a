"""The tokens of an answer that the upstream has not counted."""

import json

import pytest

from deepseek_asgi.testing import Reply
from tests.support.servers import eventually

PATCH = "word " * 800


@pytest.mark.parametrize(
    ("tool", "call"),
    [
        ("function", {"type": "function_call", "arguments": json.dumps({"patch": PATCH})}),
        ("custom", {"type": "custom_tool_call", "input": PATCH}),
    ],
)
def test_a_call_in_a_whole_response_is_charged_by_its_size(tool, call, gateway, upstream):
    output = [{**call, "id": "fc_1", "call_id": "c1", "name": "apply_patch"}]
    upstream.script(Reply(body=json.dumps({"status": "completed", "output": output}).encode()))
    reply = gateway.respond(tools=[{"type": tool, "name": "apply_patch"}])
    assert reply.status_code == 200, reply.text
    [record] = eventually(lambda: gateway.records)
    assert (record.estimated, record.completion_tokens // 1000) == (True, 1)
