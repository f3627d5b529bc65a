"""Offers a request to the host app, for a route that the host may have of its own."""

import inspect
from collections import deque

from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send


async def offer(
    host: ASGIApp, scope: Scope, receive: Receive, send: Send, max_body_bytes: int
) -> Receive | None:
    """Let the host answer. If it has no such route, return a `receive` that replays the body."""
    # Django reads the body before it looks for a route.
    received: deque[Message] = deque()
    received_bytes = 0
    is_declined = False
    # A copy, since a router writes what it has matched into the scope.
    host_scope = dict(scope)

    async def receive_and_keep() -> Message:
        nonlocal received_bytes
        message = await receive()
        # Past the limit nothing more is kept: replaying that much already ends in a 413.
        if message["type"] == "http.request" and received_bytes <= max_body_bytes:
            received.append(message)
            received_bytes += len(message.get("body", b""))
        return message

    async def send_unless_declined(message: Message) -> None:
        nonlocal is_declined
        if message["type"] == "http.response.start":
            is_declined = _lacks_route(host_scope, message["status"])
        if not is_declined:
            await send(message)

    async def replay() -> Message:
        return received.popleft() if received else await receive()

    try:
        await host(host_scope, receive_and_keep, send_unless_declined)
    except HTTPException as error:
        # A router under a `Mount` leaves its 404 for the app to send.
        is_declined = _lacks_route(host_scope, error.status_code)
        if not is_declined:
            raise
    return replay if is_declined else None


def _lacks_route(scope: Scope, status: int) -> bool:
    """Tell "no such route" from a route's own "no such thing", where the router lets us."""
    has_this_very_route = _has_matched_a_route(scope) and not scope.get("path_params")
    return status == 405 or (status == 404 and not has_this_very_route)


def _has_matched_a_route(scope: Scope) -> bool:
    if "route" in scope:
        return isinstance(scope["route"], Route)
    # Starlette 1.6 names only the endpoint. That of a `Mount` is an app.
    endpoint = scope.get("endpoint")
    return inspect.isroutine(endpoint) or inspect.isclass(endpoint)
