"""One attempt at one call over HTTP. No other module knows aiohttp."""

import asyncio
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Self

import aiohttp
import anyio

from deepseek_asgi.backends.alarm import Alarm
from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.protocol import Batches, Call
from deepseek_asgi.backends.upstream_errors import Translator
from deepseek_asgi.errors import (
    ConfigurationError,
    GatewayError,
    RetryableError,
    cut_short,
    malformed_answer,
    timed_out,
)
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON, decode_answer, encode
from deepseek_asgi.formats.events import ENDINGS, has_progress
from deepseek_asgi.per_loop import PerLoop

# Larger reads cost less CPU, but a client that has stopped reading must cost under 1 MiB.
READ_BYTES = 32 << 10
MAX_REPLY_BYTES = 256 << 20
MAX_ERROR_BYTES = 64 << 10
MAX_STREAM_BYTES = 1 << 30
DRAIN_SECONDS = 0.05
GET_SECONDS = 30.0


@dataclass(frozen=True)
class Timeouts:
    connect: float = 5
    first_token: float = 600
    between_tokens: float = 120
    total: float = 3600

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not isinstance(seconds, int | float) or not seconds > 0:
                raise ConfigurationError(f"{name}_timeout must be a number of seconds above 0.")


class _Pool:
    """One event loop's connections, and the replies that are being read from them."""

    def __init__(self, connect_timeout: float) -> None:
        self.responses: set[aiohttp.ClientResponse] = set()
        self.session = aiohttp.ClientSession(
            # The default pool would queue the 101st stream in silence.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=READ_BYTES,
            headers={"content-type": "application/json", "user-agent": "deepseek-asgi"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        # aiohttp would close their connections and leave the readers waiting.
        for response in self.responses:
            response.content.set_exception(_closed())
        await self.session.close()


class Transport:
    def __init__(self, endpoint: Endpoint, timeouts: Timeouts) -> None:
        self._endpoint = endpoint
        self._timeouts = timeouts
        self._pools = PerLoop(lambda: _Pool(timeouts.connect))

    async def aclose(self) -> None:
        await self._pools.aclose()

    async def attempt(self, call: Call) -> Batches:
        key = call.context.api_key or self._endpoint.api_key
        errors = Translator(key, call.context.api_key is not None)
        patience = self._timeouts.first_token if call.is_stream else self._timeouts.total
        patience = patience if call.body is not None else min(patience, GET_SECONDS)
        pool, started, response = await self._pools.get(), time.monotonic(), None
        try:
            async with asyncio.timeout(patience):
                response = await self._request(pool.session, call, key)
                pool.responses.add(response)
                if pool.session.closed:
                    raise _closed()
                reply = await _read_unless_stream(response, call, errors)
            if reply is not None:
                yield [reply]
                return
            content, parser = response.content, sse.EventParser()
            has_events = has_ended = False
            with closing(Alarm(lambda: content.set_exception(TimeoutError()))) as alarm:
                alarm.set(patience - (time.monotonic() - started))
                while not has_ended and (piece := await content.read(READ_BYTES)):
                    events, has_ended, error = _decode(parser.feed(piece), errors)
                    has_events = has_events or bool(events)
                    if has_progress(events):
                        # Waiting for our own client is not the upstream's delay.
                        alarm.clear()
                        yield events
                        alarm.set(patience := self._timeouts.between_tokens)
                    elif events:
                        yield events
                    if error:
                        call.is_billed = has_events
                        raise error
                    if content.total_bytes > MAX_STREAM_BYTES:
                        raise malformed_answer("the stream does not end")
            if not has_events:
                raise cut_short()
            if not content.at_eof():
                await _drain(response)
        except aiohttp.ClientError:
            raise cut_short() from None
        except TimeoutError:
            raise timed_out(patience) from None
        finally:
            if response is not None:
                pool.responses.discard(response)
                # This keeps the connection only if the body was read to its end.
                response.release()

    async def _request(
        self, session: aiohttp.ClientSession, call: Call, key: str
    ) -> aiohttp.ClientResponse:
        call.is_billed = call.body is not None
        try:
            response = await session.request(
                "GET" if call.body is None else "POST",
                self._endpoint.url(call.path, call.beta),
                data=None if call.body is None else _payload(call.body),
                headers={"authorization": f"Bearer {key}"} if key else None,
                proxy=self._endpoint.proxy,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            if session.closed:
                raise _closed() from None
            call.is_billed = False
            # Neither chained nor quoted: the repr of some of aiohttp's errors holds the key.
            message = f"The gateway can't reach its upstream ({type(error).__name__})."
            raise RetryableError(502, message, code="upstream_unreachable") from None
        call.context.trace_id = response.headers.get("x-ds-trace-id")
        return response


def _closed() -> GatewayError:
    message = "The connection to the upstream was closed on our side before the answer's end."
    return GatewayError(503, message, code="shutting_down")


def _payload(body: JSON) -> aiohttp.Payload:
    encoded = encode(body)
    # aiohttp warns of large `bytes`, which it would write in one go.
    is_large = len(encoded) > 1 << 20
    return aiohttp.BytesIOPayload(BytesIO(encoded)) if is_large else aiohttp.BytesPayload(encoded)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, or a little more than `limit` bytes of it."""
    pieces, size = [], 0
    while size <= limit and (piece := await response.content.readany()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


async def _read_unless_stream(
    response: aiohttp.ClientResponse, call: Call, errors: Translator
) -> JSON | None:
    if response.status != 200:
        call.is_billed = False
        body = await _read(response, MAX_ERROR_BYTES)
        raise errors.from_reply(response.status, response.headers, body)
    if call.is_stream and "json" not in response.headers.get("content-type", ""):
        return None
    body = await _read(response, MAX_REPLY_BYTES)
    if len(body) > MAX_REPLY_BYTES:
        raise malformed_answer(f"it is longer than {MAX_REPLY_BYTES} bytes")
    if not body or body.isspace():
        raise cut_short()
    reply = decode_answer(body)
    if reply.get("error"):
        call.is_billed = "usage" in reply
        raise errors.from_event(reply)
    if call.is_stream:
        raise malformed_answer("a stream was asked for, and this is none")
    return reply


def _decode(
    payloads: list[bytes], errors: Translator
) -> tuple[list[JSON], bool, GatewayError | None]:
    """The events up to any end or error, whether the stream ended, and the error."""
    events: list[JSON] = []
    for payload in payloads:
        if payload == sse.DONE:
            return events, True, None
        try:
            event = decode_answer(payload)
        except GatewayError as error:
            return events, True, error
        if "type" in event or "error" in event:
            kind = str(event.get("type"))
            if event.get("error") or kind in ("error", "response.failed"):
                return events, True, errors.from_event(event)
            if kind in ENDINGS:
                return [*events, event], True, None
        events.append(event)
    return events, False, None


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait a moment for the body's end, so that the connection can be used again."""
    with anyio.move_on_after(DRAIN_SECONDS), suppress(aiohttp.ClientError):
        await _read(response, READ_BYTES)
