"""Offers a request to the host app, for a route that the host may have of its own."""

from collections import deque

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_NO_SUCH_ROUTE = (404, 405)


async def offer(
    host: ASGIApp, scope: Scope, receive: Receive, send: Send, max_body_bytes: int
) -> Receive | None:
    """Let the host answer. If it has no such route, return how to receive the request anew."""
    # Django reads the body before it looks for a route.
    received: deque[Message] = deque()
    received_bytes = 0
    is_declined = False

    async def receive_and_keep() -> Message:
        nonlocal received_bytes
        message = await receive()
        # What has been kept by then is enough to get the 413.
        if message["type"] == "http.request" and received_bytes <= max_body_bytes:
            received.append(message)
            received_bytes += len(message.get("body", b""))
        return message

    async def send_unless_declined(message: Message) -> None:
        nonlocal is_declined
        if message["type"] == "http.response.start":
            is_declined = message["status"] in _NO_SUCH_ROUTE
        if not is_declined:
            await send(message)

    async def receive_anew() -> Message:
        return received.popleft() if received else await receive()

    # A copy, since a router writes what it has matched into the scope.
    await host(dict(scope), receive_and_keep, send_unless_declined)
    return receive_anew if is_declined else None
