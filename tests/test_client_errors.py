"""Errors in the form that clients act on. `make clients` counts what the real ones then do."""

import pytest

from deepseek_asgi import DeepSeekClient, GatewayError
from deepseek_asgi.testing import Reply
from tests.support.samples import exactly
from tests.support.servers import ASK, events_of, eventually

CODEX = {"originator": "codex_exec"}


@pytest.mark.parametrize(
    ("status", "headers", "sent", "recorded"),
    [
        (402, {}, (429, "insufficient_quota"), "upstream_out_of_credit"),
        (402, CODEX, (429, "insufficient_quota"), "upstream_out_of_credit"),
        (401, {}, (502, "upstream_key_rejected"), "upstream_key_rejected"),
        (401, CODEX, (424, "upstream_key_rejected"), "upstream_key_rejected"),
        (503, {}, (503, "upstream_overloaded"), "upstream_overloaded"),
        (503, CODEX, (503, "server_is_overloaded"), "upstream_overloaded"),
        (500, CODEX, (424, "upstream_error"), "upstream_error"),
    ],
)
def test_a_code_changes_only_for_a_client_that_needs_it(
    status, headers, sent, recorded, gateway, upstream
):
    upstream.script(Reply(status=status))
    gateway.http.headers.update(headers)
    reply = gateway.respond(stream=True)
    assert (reply.status_code, reply.json()["error"]["code"]) == sent
    assert eventually(lambda: gateway.records)[0].error == recorded


async def test_our_own_client_can_tell_an_empty_balance_from_a_budget(upstream):
    upstream.script(Reply(status=402))
    async with DeepSeekClient() as client:
        with pytest.raises(GatewayError) as raised:
            await client.chat(model="deepseek-flash", messages=ASK)
    assert (raised.value.code, len(upstream.requests)) == ("upstream_out_of_credit", 1)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"message": "Insufficient Balance"}, "insufficient_quota"),
        ({"message": "This model's maximum context length is 9."}, "context_length_exceeded"),
        ({"message": "Busy.", "type": "service_unavailable_error"}, "server_is_overloaded"),
        ({"message": "Content Exists Risk"}, "invalid_prompt"),
        ({"message": "Broken."}, "server_error"),
    ],
)
def test_a_failed_response_has_the_code_that_codex_acts_on(error, code, gateway, upstream):
    created = {"type": "response.created", "response": {"output": []}}
    upstream.script(exactly(created, {"error": error}, stream=True))
    gateway.http.headers.update(CODEX)
    *_, first, last = events_of(gateway.respond(stream=True))
    assert (first["type"], last["type"]) == ("error", "response.failed")
    assert last["response"]["error"] == {"code": code, "message": first["message"]}


class PlanError(GatewayError):
    @property
    def type(self):
        return "plan_error"

    def envelope(self):
        return super().envelope() | {"upgrade": "/plans"}


def test_a_hosts_own_error_class_shapes_the_reply(serve):
    async def auth(request):
        raise PlanError(402, "Upgrade your plan.", code="plan")

    reply = serve(auth=auth).chat()
    assert (reply.status_code, reply.json()["upgrade"]) == (402, "/plans")
    assert reply.json()["error"]["type"] == "plan_error"
