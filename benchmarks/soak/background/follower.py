"""A client that follows one background response over any number of connections, and judges it."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import aiohttp
import msgspec

from benchmarks.soak.calls import output_text
from benchmarks.soak.processes import until
from benchmarks.soak.questions import Question, Script, key_of

JSON = dict[str, Any]

# The last event of a stream, for each status.
LAST_EVENTS = {
    "completed": "response.completed",
    "failed": "response.failed",
    "cancelled": "response.incomplete",
}


class Cut(NamedTuple):
    """Where a client drops its connection: after so many events, and so many bytes of the next."""

    events: int
    stray_bytes: int = 0


class Follower:
    """`home` leads to the replica that has the run, and `away` to the other."""

    def __init__(
        self, script: Script, home: aiohttp.ClientSession, away: aiohttp.ClientSession
    ) -> None:
        self.script = script
        self.home = home
        self.away = away
        self.request_id: str | None = None
        self.events: list[JSON] = []
        self._question = Question(script, "responses")
        self._headers = {"authorization": f"Bearer {key_of(script.caller)}"}

    def __repr__(self) -> str:
        return f"{self.status} {self.request_id} after {len(self.events)} events: {self.script}"

    @property
    def ending(self) -> JSON | None:
        """The response in the stream's last event, once that has come."""
        if self.events and self.events[-1]["type"] in LAST_EVENTS.values():
            return self.events[-1]["response"]
        return None

    @property
    def status(self) -> str:
        return self.ending["status"] if self.ending else "unfinished"

    @property
    def error_code(self) -> str | None:
        return next((event["code"] for event in self.events if event["type"] == "error"), None)

    @property
    def text(self) -> str:
        return self._joined("response.output_text.delta")

    async def start(self, cut: Cut | None = None) -> None:
        """Create the response, and read its stream to the cut or the end."""
        body = {**self._question.body(), "background": True}
        async with self.home.post(self._question.path, json=body, headers=self._headers) as reply:
            self.request_id = reply.headers["x-request-id"]
            await _read_events(reply, self.events, cut)

    async def resume(self, session: aiohttp.ClientSession, cut: Cut | None = None) -> None:
        """Read on from the last whole event."""
        await self._stream(session, self.events[-1]["sequence_number"], self.events, cut)

    async def retrieve(self, session: aiohttp.ClientSession) -> JSON:
        async with session.get(self._path, headers=self._headers) as reply:
            return await reply.json()

    async def cancel(self, session: aiohttp.ClientSession) -> JSON:
        async with session.post(f"{self._path}/cancel", headers=self._headers) as reply:
            return await reply.json()

    async def faults(self, session: aiohttp.ClientSession) -> list[str]:
        """Say what is wrong with the events, also beside what a replica now has of them."""
        faults = list(self._faults_in_events())
        if (retrieved := await self.retrieve(session)) != self.ending:
            faults.append(f"GET differs from the last event, and says {retrieved.get('status')}")
        replayed: list[JSON] = []
        await self._stream(session, -1, replayed)
        if replayed != self.events:
            faults.append("the stream is different when read again")
        return faults

    @property
    def _path(self) -> str:
        return f"{self._question.path}/{self.events[0]['response']['id']}"

    async def _stream(
        self, session: aiohttp.ClientSession, after: int, events: list[JSON], cut: Cut | None = None
    ) -> None:
        query = {"stream": "true", "starting_after": after}
        async with session.get(self._path, params=query, headers=self._headers) as reply:
            await _read_events(reply, events, cut)

    def _joined(self, kind: str) -> str:
        return "".join(event["delta"] for event in self.events if event["type"] == kind)

    def _faults_in_events(self) -> Iterator[str]:
        if [event["sequence_number"] for event in self.events] != list(range(len(self.events))):
            yield "the numbers have a gap or a repeat"
        right = (self.script.reasoning(), self._question.right_texts()[0])
        found = (self._joined("response.reasoning_text.delta"), self.text)
        if not all(map(str.startswith, right, found)):
            yield "the text is not the upstream's"
        if self.status == "completed" and found != right:
            yield "a part of the answer passes as whole"
        if self.events[-1]["type"] != LAST_EVENTS.get(self.status):
            yield f"the stream ends in {self.events[-1]}"
        elif output_text(self.ending) != self.text:
            yield "the last event's text is not that of the deltas"
        if (self.status == "failed") != bool(self.error_code):
            yield "an error event and a failure don't go together"


async def all_faults(followers: Iterable[Follower]) -> list[str]:
    """Judge each response on the replica that did not have its run."""
    return [f"{fault}: {each}" for each in followers for fault in await each.faults(each.away)]


async def follow_away(followers: list[Follower]) -> asyncio.Future[Any]:
    """Start the runs, and wait until each has text on the other replica. Return their end."""
    await asyncio.gather(*(each.start(Cut(events=1)) for each in followers))
    reading = asyncio.gather(*(each.resume(each.away) for each in followers))
    await until_text(followers)
    return reading


async def until_text(followers: list[Follower]) -> None:
    await until(lambda: all(each.text for each in followers), "each run has sent text")


async def _read_events(reply: aiohttp.ClientResponse, events: list[JSON], cut: Cut | None) -> None:
    if reply.status != 200:
        raise ValueError(f"{reply.url} got HTTP {reply.status}: {await reply.text()}")
    while not cut or len(events) < cut.events:
        frame = await _next_frame(reply.content)
        if not frame:
            return
        if frame != b": ping\n\n":
            events.append(msgspec.json.decode(frame.partition(b"\ndata: ")[2]))
    await reply.content.readexactly(cut.stray_bytes)
    reply.close()


async def _next_frame(content: aiohttp.StreamReader) -> bytes:
    # By lines, since `readuntil` misses a separator that is split between two chunks.
    frame = b""
    while not frame.endswith(b"\n\n") and (line := await content.readline()):
        frame += line
    return frame
