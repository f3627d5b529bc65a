"""What the simulator is to say, and what it was asked."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from deepseek_asgi.formats.codec import JSON


@dataclass(frozen=True)
class ToolCall:
    """A tool call in a scripted `Reply`. `arguments` is an object, or the exact text to send."""

    name: str
    arguments: JSON | str = "{}"
    id: str = field(default_factory=lambda: f"call_00_{secrets.token_hex(12)}")

    @property
    def arguments_text(self) -> str:
        """The arguments as they are sent."""
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(self.arguments, ensure_ascii=False)


@dataclass(frozen=True)
class Reply:
    """One scripted answer. `reasoning` is sent only if the request has thinking on."""

    text: str = ""
    _: KW_ONLY
    reasoning: str = "Simulated reasoning."
    tool_calls: Sequence[ToolCall] = ()
    finish_reason: str | None = None

    # Seconds before the headers, of keep-alives after them, and between events.
    delay: float = 0
    queue: float = 0
    pace: float = 0

    # After so many events the answer ends cleanly, drops its connection, sends only keep-alives,
    # or sends an error under HTTP 200. A reply that is not streamed does so at once.
    fault: Literal["cut", "reset", "stall", "error", "garbage"] | None = None
    after: int = 0

    # An answer given exactly. With a status but no body, `text` is the message of an error.
    status: int = 200
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Received:
    """A request that the simulator got, and how far its answer came."""

    path: str
    body: JSON
    headers: dict[str, str] = field(repr=False)
    bytes_sent: int = 0
    finished: bool = False
    disconnected: bool = False


def default_reply(request: Received) -> Reply:
    """Return an answer that says it is simulated, as JSON if the request asks for that."""
    text = "This answer is simulated. DeepSeek was not called."
    wanted = request.body.get("response_format") or (request.body.get("text") or {}).get("format")
    if wanted and wanted.get("type") != "text":
        return Reply(json.dumps({"simulated": text}))
    return Reply(text)
