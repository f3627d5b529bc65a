"""`Exchange`: one message on a socket, and the run that answers it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
from starlette.requests import Request

from deepseek_asgi.asgi.client_errors import for_client
from deepseek_asgi.asgi.connection import ERROR_SEND_SECONDS
from deepseek_asgi.asgi.handler import Identify
from deepseek_asgi.asgi.websocket import events
from deepseek_asgi.asgi.websocket.inbox import ClientMessage
from deepseek_asgi.errors import CLIENT_GONE, GatewayError, Restated
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline.history.lanes import Lane, Lanes
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.pipeline.warm_up import empty_answer

# These edits turn a `response.create` event into a streamed request. None removes a field.
_AS_REQUEST = {"type": None, "stream_id": None, "generate": None, "stream": True}


class Client(NamedTuple):
    """The client at the other end of a socket. All the socket's exchanges share it."""

    handshake: Request
    caller_id: str
    identify: Identify
    lanes: Lanes


class Exchange:
    """Consumes one run. However that ends, the client gets exactly one event that says so."""

    def __init__(
        self,
        run: Run,
        client: Client,
        message: ClientMessage,
        send: Callable[[JSON], Awaitable[None]],
    ) -> None:
        self.run = run
        self.has_started = False
        self.is_delivered = False
        self._client = client
        self._message = message
        self._send = send
        self._stream_id: str | None = None
        self._parent_id: str | None = None
        # The client's event, if that is an attempt to steer.
        self._steer: JSON | None = None

    async def answer(self) -> None:
        """Send the response's events as they come. The next are read once the last have gone."""
        run = self.run
        with run.cancellable():
            await self._admit()
            await self._prepare()
            async for batch in run.events():
                if not self.has_started and run.reply and run.usage_is_estimated():
                    # Over HTTP, a header would say so.
                    run.reply.mark_usage_estimated()
                for event in batch:
                    self.has_started = True
                    await self._send_in_lane(event)
            self.is_delivered = True

    async def _admit(self) -> None:
        """Ask `auth` again, so that a caller who has lost access loses the socket too."""
        client = self._client
        caller = await client.identify(client.handshake)
        if caller.id != client.caller_id:
            message = "This socket was opened by another caller. Open a new one."
            raise GatewayError(401, message, code="access_denied")
        await self.run.admit(caller, generates=False)

    async def _prepare(self) -> None:
        run = self.run
        body = self._message.take()
        run.reserve(len(body))
        event = await run.decode(body, events.ClientEvent)
        is_warm_up = self._read_envelope(event)
        is_stored = event.get("store") is not False or bool(event.get("conversation"))
        # `prepare` decodes the body again, so free this copy first.
        del event
        # Only a warm-up that stores nothing is free of the caller's quota.
        if is_stored or not is_warm_up:
            await run.quota.admit()
        run.join_lane(Lane(self._client.lanes, self._stream_id))
        if is_warm_up:
            run.answer_from(empty_answer)
        await run.prepare(RESPONSES, body, _AS_REQUEST)

    def _read_envelope(self, event: JSON) -> bool:
        """Note where an event belongs, and return whether it is a warm-up."""
        self._stream_id = event.get("stream_id")
        if event["type"] == events.STEER:
            self._steer = event
        elif event["type"] == events.CREATE:
            self._parent_id = event.get("previous_response_id")
        events.check_supported(event)
        return event.get("generate") is False

    async def send_error(self, error: GatewayError) -> None:
        """Send an error: as an event of its own if no response has begun, else as its ending."""
        if self.is_delivered or error.status == CLIENT_GONE:
            return
        event = self._event_for(for_client(error, self._client.handshake.headers))
        with anyio.move_on_after(ERROR_SEND_SECONDS), suppress(GatewayError):
            await self._send_in_lane(event)

    def _event_for(self, error: GatewayError) -> JSON:
        if self._steer:
            return events.steer_failed_event(self._steer, error)
        if self.has_started:
            # Over HTTP the ending is `error` and then `response.failed`. On a socket a client would
            # stop at the first, and take the second for the end of its next turn. So only the
            # second is sent, under the number of the first.
            ending = self.run.error_events(error)
            return {**ending[-1], "sequence_number": ending[0]["sequence_number"]}
        if error.code == "previous_response_not_found":
            error = Restated(error, error.status, error.code)
            error.message += " A socket keeps only its latest unstored one, until a turn fails."
        error.headers = self.run.quota.headers | error.headers
        return events.error_event(error, self.run.id)

    async def _send_in_lane(self, event: JSON) -> None:
        if self._stream_id is not None:
            event = {**event, "stream_id": self._stream_id}
        await self._send(event)

    def close(self) -> None:
        """Release the message, and have the socket forget the response that a failed turn named."""
        self._message.release()
        if self._parent_id and not self.is_delivered:
            self._client.lanes.forget(self._parent_id)
