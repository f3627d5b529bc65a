"""`Trail`: the steps by which a request became the upstream's. Only the inspector asks for one."""

import time
from typing import NamedTuple

from deepseek_asgi.formats.codec import JSON

# The causes of steps that are not repairs, and so have no name among a request's changes.
DECODING = "decoding"
ROUTE = "route"
MESSAGES_VIA_CHAT = "messages-via-chat"
RESPONSES_VIA_CHAT = "responses-via-chat"
HOOK = "hook"
STORE = "store"
BACKGROUND = "background"
SUMMARY = "summary"
SAFETY_CHECK = "safety_check"


class Step(NamedTuple):
    """A request after one step. All that differs from the previous step's is due to `cause`."""

    cause: str
    body: JSON
    previous: "Step | None"
    # As in `Draft`.
    fan_out: tuple[JSON, ...] = ({},)


class Trail:
    """One run's steps. They form a tree, since the request is repaired anew for each upstream.

    Drafts share what they don't change, so a step holds little more than its own edits.
    """

    def __init__(self) -> None:
        # The first body that the run was given.
        self.body: bytes | None = None
        self._steps: list[tuple[float, Step]] = []

    def add(self, step: Step) -> Step:
        """Note a step, and return it."""
        self._steps.append((time.monotonic(), step))
        return step

    def cause_of_reading(self, translated_from: str | None) -> str:
        """Return the cause of the step in which the request for an answer is read."""
        if not self._steps:
            return DECODING
        # The route has decoded the client's body already, and has made this one of it.
        return MESSAGES_VIA_CHAT if translated_from else ROUTE

    def latest(self, before: float = float("inf")) -> Step | None:
        """Return the last step that was taken by a time on the monotonic clock."""
        return next((step for taken, step in reversed(self._steps) if taken <= before), None)
