"""The one object that carries a request from its arrival to its end."""

import secrets
import time

from starlette.requests import Request
from starlette.types import Scope

from deepseek_asgi.auth import Caller
from deepseek_asgi.backends.protocol import Context
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats import tokens
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.overload import BodyShare
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Draft

NOBODY = Caller("-")


def new_request_id() -> str:
    return "req_" + secrets.token_hex(16)


class Exchange:
    # Its part of the bound on memory, once it is admitted.
    share: BodyShare

    def __init__(self, scope: Scope, route: str, subject: str) -> None:
        self.id = new_request_id()
        self.http = Request(scope)
        self.route = route
        # The model or response that the path names, if any.
        self.subject = subject
        self.started = time.monotonic()
        self.context = Context()
        self.caller = NOBODY
        self.is_admitted = False
        self.reply_headers: dict[str, str] = {}

        self.body = b""
        # The client's own request, and what we make of it for any upstream.
        self.request: JSON = {}
        self.draft: Draft | None = None
        # One for each upstream that was tried.
        self.relays: list[Relay] = []

        self.first_token_at: float | None = None
        self.tokens_charged = 0
        self.is_delivered = False
        self.error: GatewayError | None = None

    @property
    def model(self) -> str | None:
        """The model asked for, after aliasing."""
        return self.draft.body["model"] if self.draft else None

    def let_go(self) -> None:
        """Free the request's text now. A stream's cancelled tasks leave us in a cycle."""
        self.body, self.request, self.draft, self.relays = b"", {}, None, []

    def changes(self) -> tuple[str, ...]:
        draft = self.relays[-1].draft if self.relays else self.draft
        return tuple(dict.fromkeys((*(draft.changes if draft else ()), *self.context.changes)))

    def headers(self) -> dict[str, str]:
        headers = {"x-request-id": self.id, **self.reply_headers}
        if changes := self.changes():
            headers["x-deepseek-asgi-changes"] = ", ".join(changes)
        if self.context.usage_is_estimated:
            headers["x-deepseek-asgi-usage"] = "estimated"
        return headers

    def tokens(self, ended_only: bool = False) -> tuple[Tokens, bool]:
        """The tokens of all the upstream calls, and whether any had to be estimated."""
        counts, is_estimated = [], self.context.usage_is_estimated
        for relay in self.relays:
            for call, reader in relay.calls:
                if ended_only and not call.has_ended:
                    continue
                if reader.usage:
                    counts.append(Tokens.read(reader.usage))
                elif call.is_billed:
                    size, is_estimated = reader.output_size(), True
                    prompt = tokens.estimate_prompt(call.body or {})
                    counts.append(Tokens(prompt, completion=size and tokens.estimate(size)))
        total = counts[0] if len(counts) == 1 else Tokens(*map(sum, zip(*counts, strict=True)))
        return total, is_estimated
