"""One request, read as trustingly as the OpenAI SDK reads it, and then judged."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any

import aiohttp
import msgspec

from benchmarks.soak.processes import eventually
from benchmarks.soak.questions import HOLD, SIGNATURE, Conversation, Question, key_of

# The ending of a 200 that closed cleanly and told of no error: a client takes that for whole.
WHOLE = "whole"
LEFT = "left"
# A 200 whose JSON body broke off. What came of it may be lost with the connection.
CUT_BODY = "cut body"
# How the body goes on if a whole reply fails after its blank lines.
LATE_ERROR = b"Error "
# How long a call may take before it counts as hung. Held calls wait for thousands of others.
HANG_SECONDS = 180


class Call:
    def __init__(self, question: Question, *, pad_to: int = 0) -> None:
        self.question = question
        # WHOLE, LEFT, CUT_BODY, the code of the gateway's error, or how the connection broke.
        self.ending: str | None = None
        self.request_id: str | None = None
        self.stored_id: str | None = None
        self.texts: dict[int, str] = defaultdict(str)
        self.finished: set[int] = set()
        self.has_last_event = False
        # Whether a Responses stream's `error` event was followed by `response.failed`.
        self.has_failed_event = False
        # Whether a whole reply's 200 came ahead of it, with blank lines.
        self.was_kept_alive = False
        self.signatures: set[bytes] = set()
        self.events = 0
        self._pad_to = pad_to

    def __repr__(self) -> str:
        return f"{self.ending} {self.request_id} after {self.events} events: {self.question}"

    async def run(self, session: aiohttp.ClientSession) -> None:
        question = self.question
        is_impatient = question.leaves in ("uploading", "waiting")
        try:
            async with asyncio.timeout(
                question.script.after / 1000 if is_impatient else HANG_SECONDS
            ):
                self.ending = await self._exchange(session)
        except TimeoutError:
            self.ending = LEFT if is_impatient else "hung"
        except (aiohttp.ClientError, ValueError, LookupError) as error:
            self.ending = f"broken by {type(error).__name__}"

    def is_right(self) -> bool:
        """Every choice has all of its text, and was ended properly."""
        right = self.question.right_texts()
        has_end = self.has_last_event or not self.question.stream
        return self.texts == right and self.finished == right.keys() and has_end

    def is_only_its_own(self) -> bool:
        """Whatever text came, even before a failure, is the beginning of this request's answer."""
        right = self.question.right_texts()
        is_in_order = all(right.get(at, "").startswith(text) for at, text in self.texts.items())
        return is_in_order and self.signatures <= {self.question.script.signature.encode()}

    def is_held(self) -> bool:
        """All that the upstream sent before the valve stopped it is here, and the call goes on."""
        return (
            not self.ending and self.texts.get(0) == self.question.right_texts()[0].split(HOLD)[0]
        )

    def conversation(self) -> Conversation | None:
        if self.ending != WHOLE or not self.stored_id:
            return None
        question = self.question
        history = (*question.history, self.texts[0])
        return Conversation(self.stored_id, question.script.caller, question.route, history)

    async def _exchange(self, session: aiohttp.ClientSession) -> str:
        question, script = self.question, self.question.script
        body = msgspec.json.encode(question.body()).ljust(self._pad_to)
        headers = {
            "authorization": f"Bearer {key_of(script.caller)}",
            "content-type": "application/json",
            "x-ticket": str(script.ticket),
        }
        data = _half_of(body) if question.leaves == "uploading" else body
        async with session.post(question.path, data=data, headers=headers) as response:
            self.request_id = response.headers.get("x-request-id")
            if response.content_type == "text/event-stream":
                return await self._read_stream(response)
            if response.content_type != "application/json":
                return f"HTTP {response.status}"
            if response.status != 200:
                return code_of(self.decode(await response.read())["error"])
            return await self._read_whole(response)

    async def _read_whole(self, response: aiohttp.ClientResponse) -> str:
        try:
            body = await response.read()
        except aiohttp.ClientPayloadError:
            return CUT_BODY
        self.was_kept_alive = body.startswith(b"\n")
        if self.was_kept_alive and body.lstrip().startswith(LATE_ERROR):
            # That is not JSON, so an SDK raises. The last line says why.
            return code_of(self.decode(body.splitlines()[-1])["error"])
        reply = self.decode(body)
        # An SDK takes any JSON for an answer, even an error's envelope.
        if not reply.get("error"):
            self._take(reply)
        return WHOLE

    async def _read_stream(self, response: aiohttp.ClientResponse) -> str:
        ending, unfinished = WHOLE, b""
        async for piece in response.content.iter_any():
            *blocks, unfinished = (unfinished + piece).split(b"\n\n")
            for block in blocks:
                if block == b": ping":
                    continue
                is_failed_event = block.startswith(b"event: response.failed\n")
                if is_failed_event and ending != WHOLE and not self.has_failed_event:
                    self.has_failed_event = True
                    continue
                if self.has_last_event or ending != WHOLE:
                    raise ValueError("an event after the end")
                if self.question.leaves == "reading" and self.events == self.question.script.after:
                    response.close()
                    return LEFT
                self.events += 1
                ending = self._take_event(block) or ending
        if unfinished:
            raise ValueError("half an event")
        return ending

    def _take_event(self, block: bytes) -> str | None:
        """Gives the code of an error event."""
        if self.question.route == "responses":
            block = block.partition(b"\n")[2]
        if not block.startswith(b"data: "):
            raise ValueError("not an event")
        if block == b"data: [DONE]":
            self.has_last_event = True
            return None
        event = self.decode(block[6:])
        if event.get("error"):
            return code_of(event["error"])
        if "choices" in event:
            self._take(event)
        elif event["type"] == "response.output_text.delta":
            self.texts[0] += event["delta"]
        elif event["type"] == "response.completed":
            self.has_last_event = output_text(event["response"]) == self.texts[0]
            self._take_response(event["response"])
        return None

    def decode(self, data: bytes) -> dict[str, Any]:
        self.signatures.update(SIGNATURE.findall(data))
        return msgspec.json.decode(data)

    def _take(self, reply: dict[str, Any]) -> None:
        if self.question.route == "responses":
            self.texts[0] = output_text(reply)
            self._take_response(reply)
            return
        self.stored_id = reply.get("conversation_id")
        for choice in reply["choices"]:
            message = choice["delta" if self.question.stream else "message"]
            self.texts[choice["index"]] += message.get("content") or ""
            if choice["finish_reason"] == "stop":
                self.finished.add(choice["index"])

    def _take_response(self, response: dict[str, Any]) -> None:
        self.stored_id = response["id"] if response["store"] else None
        if response["status"] == "completed":
            self.finished.add(0)


async def hold(calls: Sequence[Call], session: aiohttp.ClientSession) -> asyncio.Future[Any]:
    """Start the calls, and wait until each is held or over. The result is their end."""
    running = asyncio.gather(*(call.run(session) for call in calls))
    await eventually(lambda: all(call.ending or call.is_held() for call in calls))
    return running


def code_of(error: dict[str, Any]) -> str:
    """An error's name, as a usage record has it."""
    return error["code"] or error["type"]


def output_text(response: dict[str, Any]) -> str:
    messages = (item for item in response["output"] if item["type"] == "message")
    return "".join(part["text"] for message in messages for part in message["content"])


async def _half_of(body: bytes) -> AsyncIterator[bytes]:
    yield body[: len(body) // 2]
    await asyncio.Future()
