"""Turns the bytes of an upstream's answer into a reply, events or an error. It does no I/O."""

from collections.abc import Mapping

from deepseek_asgi.backends.base import UpstreamRequest, UpstreamResponse
from deepseek_asgi.backends.upstream_errors import ErrorReader
from deepseek_asgi.errors import GatewayError, cut_short, malformed_answer
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import DECODE_ERRORS, JSON, decode_answer, decode_object
from deepseek_asgi.formats.events import FINAL_EVENTS
from deepseek_asgi.formats.tokens import Tokens


class Decoder:
    """Decodes one answer, and notes on its `UpstreamResponse` what it is charged for."""

    def __init__(
        self, request: UpstreamRequest, response: UpstreamResponse, errors: ErrorReader
    ) -> None:
        self.has_ended = False
        self._request = request
        self._response = response
        self._errors = errors
        self._parser = sse.EventParser()
        self._has_events = False
        self._stream_error: GatewayError | None = None

    def error(self, status: int, headers: Mapping[str, str], body: bytes) -> GatewayError:
        """Return the error for a reply whose status is not 200."""
        said = _object_or_text(body)
        error = self._errors.from_reply(self._request.path, status, headers, said)
        return self._with_cost(error, said)

    def reply(self, body: bytes) -> JSON:
        """Return a whole reply. One that holds an error raises it."""
        if not body or body.isspace():
            raise cut_short()
        reply = decode_answer(body)
        self._response.usage = reply.get("usage")
        failed_part = _failed_part(reply)
        if failed_part:
            self._response.is_billed = bool(reply.get("choices") or reply.get("output"))
            raise self._with_cost(self._errors.from_event(failed_part), reply)
        if self._request.is_stream:
            raise malformed_answer("a stream was asked for, and this is none")
        return reply

    def events(self, piece: bytes) -> list[JSON]:
        """Return the events that a piece completes, up to the stream's end or its first error."""
        events = []
        self.has_ended = not piece
        try:
            payloads = self._parser.feed(piece)
            if sse.DONE in payloads:
                del payloads[payloads.index(sse.DONE) :]
                self.has_ended = True
            for event in map(decode_object, payloads):
                is_final = ("type" in event or "error" in event) and self._is_final(event)
                events.append(event)
                if is_final:
                    self.has_ended = True
                    break
        except DECODE_ERRORS:
            self._stream_error = malformed_answer("an event is not a JSON object")
        except GatewayError as error:
            self._stream_error = error
        if self._stream_error:
            # It is raised once the events before it have been passed on.
            self.has_ended = True
        if events:
            self._has_events = True
        return events

    def check_ending(self) -> None:
        """Raise if the stream ended in an error, or had no events."""
        if self._stream_error:
            self._response.is_billed = self._has_events or self._response.usage is not None
            raise self._stream_error
        if not self._has_events:
            raise cut_short()

    def close(self) -> None:
        """Drop the stream's error, whose traceback would hold the request in a cycle."""
        self._stream_error = None

    def _is_final(self, event: JSON) -> bool:
        """Return whether an event ends the stream well. One that reports an error raises it."""
        kind = str(event.get("type"))
        if event.get("error") or kind in ("error", "response.failed"):
            failed = event.get("response") or event
            raise self._with_cost(self._errors.from_event(failed), failed)
        return kind in FINAL_EVENTS

    def _with_cost(self, error: GatewayError, said: object) -> GatewayError:
        """Note any usage that came with an error. Such a call is not to be paid for again."""
        usage = said.get("usage") if isinstance(said, dict) else None
        if not any(Tokens.read(usage)):
            return error
        self._response.usage = usage
        self._response.is_billed = True
        return error.as_final()


def _object_or_text(body: bytes) -> JSON | str:
    try:
        return decode_object(body)
    except DECODE_ERRORS:
        return body.decode(errors="replace")


def _failed_part(reply: JSON) -> JSON | None:
    """Return what holds an error under HTTP 200: the reply, or at OpenRouter its choice."""
    match reply:
        case {"error": error} if error:
            return reply
        case {"choices": [{"error": error} as choice, *_]} if error:
            return dict(choice)
    return None
