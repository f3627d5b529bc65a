"""Packs a run's trail into bytes, so that it takes little memory and its size is known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Raw

from deepseek_asgi.formats.codec import encode
from deepseek_asgi.pipeline.attempt import Attempt
from deepseek_asgi.repairs.trail import Step, Trail

ISOLATE_CALLERS = "isolate_callers"
# The fields whose elements are followed one by one.
LIST_FIELDS = ("messages", "input", "tools")
# Packing is done in one go as a run ends, and takes a few microseconds for each piece.
MAX_PIECES = 20_000
# About what a piece takes beside its text, and what a reference to it takes.
_PIECE_BYTES = 200
_REFERENCE_BYTES = 8


class TooLarge(Exception):
    """A request has more than may be kept of it."""


class Piece(NamedTuple):
    """A message, a tool or a field's value. Stages that share the object share its number."""

    number: int
    encoded: bytes


class Stage(NamedTuple):
    """The request as one step of the trail left it, with the cause of that step."""

    cause: str
    body: dict[str, Piece | list[Piece]]

    def encoded(self) -> bytes:
        """Return the request as JSON."""
        body: dict[str, object] = {}
        for field, value in self.body.items():
            if isinstance(value, Piece):
                body[field] = Raw(value.encoded)
            else:
                body[field] = [Raw(piece.encoded) for piece in value]
        return encode(body)


class Packer:
    """Packs the steps of one run, and raises `TooLarge` once they take over `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.size = 0
        # Each distinct text, once.
        self.texts: dict[bytes, bytes] = {}
        self._max_bytes = max_bytes
        # All by the id of an object, which the caller keeps alive.
        self._pieces: dict[int, Piece] = {}
        self._lists: dict[int, list[Piece]] = {}
        self._stages: dict[int, Stage] = {}

    def stages(self, last: Step) -> list[Stage]:
        """Return the stages that lead up to a step, and that step's."""
        stages = []
        for step in _path_to(last):
            if id(step) not in self._stages:
                body = {field: self._field(field, value) for field, value in step.body.items()}
                self._stages[id(step)] = Stage(step.cause, body)
                self._count(_PIECE_BYTES * len(body))
            stages.append(self._stages[id(step)])
        return stages

    def _field(self, field: str, value: Any) -> Piece | list[Piece]:
        if field not in LIST_FIELDS or not (value and isinstance(value, list)):
            return self._piece(value)
        if id(value) not in self._lists:
            self._lists[id(value)] = [self._piece(each) for each in value]
            self._count(_REFERENCE_BYTES * len(value))
        return self._lists[id(value)]

    def _piece(self, value: Any) -> Piece:
        if id(value) not in self._pieces:
            encoded = encode(value)
            self._count(_PIECE_BYTES + (0 if encoded in self.texts else len(encoded)))
            encoded = self.texts.setdefault(encoded, encoded)
            self._pieces[id(value)] = Piece(len(self._pieces), encoded)
        return self._pieces[id(value)]

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > self._max_bytes or len(self._pieces) > MAX_PIECES:
            raise TooLarge


def steps_of_attempts(trail: Trail, attempts: Sequence[Attempt]) -> list[Step | None]:
    """Return, for each attempt, a step whose body is the one that was sent.

    The dispatch makes the last edits outside of any draft, so their steps are added here.
    """
    steps: list[Step | None] = []
    # By repaired request and choice: the latest attempt, and its step.
    earlier: dict[tuple[int, int], tuple[Attempt, Step]] = {}
    for attempt in attempts:
        repaired = trail.latest(attempt.started_at)
        if repaired is None or attempt.request.body is None:
            steps.append(None)
            continue
        key = (id(repaired), attempt.choice)
        if key in earlier:
            previous, step = earlier[key]
            for name in attempt.request_changes[len(previous.request_changes) :]:
                step = Step(name, attempt.request.body, step)
        else:
            step = Step(
                ISOLATE_CALLERS, attempt.request.body, _for_choice(repaired, attempt.choice)
            )
        earlier[key] = (attempt, step)
        steps.append(step)
    return steps


def _for_choice(repaired: Step, choice: int) -> Step:
    """Lay a choice's own fields over the request, in the name of the repair that asked for them."""
    cause = next(step.cause for step in _path_to(repaired) if step.fan_out == repaired.fan_out)
    return Step(cause, repaired.body | repaired.fan_out[choice], repaired)


def _path_to(last: Step) -> list[Step]:
    path = [last]
    while path[-1].previous:
        path.append(path[-1].previous)
    return path[::-1]
