"""Requests whose right answer is known.

A prompt tells the upstream what to do. The answer's words are made from the whole history and name
their caller and request, so a lost turn, a lost word or another's word can't go unnoticed.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

import msgspec

MODEL = "deepseek-flash"
UPSTREAM_KEY = "sk-simulated-0000"
# Words on which the valve acts.
HOLD, TEAR = " [hold]", " [tear]"
# The valve passes on nothing of a reply that has this header.
DROP_HEADER = "x-valve-drop"
REASONING_WORDS = 2
SIGNATURE = re.compile(rb"\w+#\d+#")
# As it is in a request's body, where the prompt's quotes are escaped.
TICKET = re.compile(rb'\\"ticket\\":(\d+),')

_tickets = count(1)


@dataclass(frozen=True)
class Script:
    """The part that the upstream reads."""

    caller: str
    words: int
    ticket: int = field(default_factory=lambda: next(_tickets))
    choices: int = 1
    pace: float = 0
    # It hits the last choice: after so many events, and on every attempt or on the first only.
    fault: str | None = None
    after: int = 0
    once: bool = False

    @property
    def signature(self) -> str:
        return f"{self.caller}#{self.ticket}#"

    def reasoning(self) -> str:
        return f" {self.signature}thought" * REASONING_WORDS

    def billed_tokens(self) -> tuple[int, int]:
        """The prompt and completion tokens that come with an error. No estimate is near them."""
        return 50_000 + self.words, 5000 + self.after

    def text(self, history: Sequence[str], choice: int) -> str:
        noise = hashlib.shake_128(repr((list(history), choice)).encode()).digest(self.words)
        words = [f' {self.signature}{byte:02x}é深"🐋' for byte in noise]
        if self.fault in ("hold", "tear") and choice == self.choices - 1:
            words[self.after % self.words] = HOLD if self.fault == "hold" else TEAR
        return "".join(words)


@dataclass(frozen=True)
class Conversation:
    id: str
    caller: str
    route: str
    history: tuple[str, ...]


@dataclass(frozen=True)
class Question:
    script: Script
    route: Literal["chat", "responses"] = "chat"
    stream: bool = True
    resumes: Conversation | None = None
    model: str = MODEL
    # The caller leaves in mid-upload, after `script.after` milliseconds, or after so many events.
    leaves: Literal["uploading", "waiting", "reading"] | None = None

    @property
    def prompt(self) -> str:
        return msgspec.json.encode(self.script).decode()

    @property
    def history(self) -> tuple[str, ...]:
        return (*(self.resumes.history if self.resumes else ()), self.prompt)

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.route == "chat" else "/v1/responses"

    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "stream": self.stream}
        if self.route == "chat":
            body["messages"] = [{"role": "user", "content": self.prompt}]
        else:
            body["input"] = self.prompt
        if self.script.choices > 1:
            # The gateway counts the seed up for each choice, which tells the upstream which it is.
            body |= {"n": self.script.choices, "seed": 0}
        if self.resumes:
            name = "conversation_id" if self.route == "chat" else "previous_response_id"
            body[name] = self.resumes.id
        return body

    def right_texts(self) -> dict[int, str]:
        script, history = self.script, self.history
        return {choice: script.text(history, choice) for choice in range(script.choices)}


def key_of(caller: str) -> str:
    return f"key-of-{caller}"
