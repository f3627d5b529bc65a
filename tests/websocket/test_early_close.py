"""Clients that leave before their socket is open."""

import pytest

from deepseek_asgi import allow_anyone, create_app

SCOPE = {"type": "websocket", "path": "/v1/responses", "headers": [], "query_string": b""}


@pytest.mark.parametrize(
    ("first", "attempted"),
    [("websocket.disconnect", []), ("websocket.connect", ["websocket.accept"])],
)
async def test_nothing_more_is_sent_or_raised(first, attempted, upstream):
    sent = []

    async def receive():
        return {"type": first}

    async def send(message):
        sent.append(message["type"])
        raise OSError("The client has left.")

    await create_app(auth=allow_anyone)(dict(SCOPE), receive, send)
    assert sent == attempted
