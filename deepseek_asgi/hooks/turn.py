"""`Turn`: one request, as the hooks see it and change it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from deepseek_asgi.caller import Caller


@dataclass(repr=False)
class Edits:
    """What `before` asks for. It is applied once the hook has returned."""

    model: str | None = None
    instructions: list[str] = field(default_factory=list)
    contexts: list[str] = field(default_factory=list)
    mappings: list[Callable[[str], str]] = field(default_factory=list)
    holds_stream: bool = False
    # Whether `before` is over, so that nothing more can be asked for.
    is_final: bool = False


class Turn:
    """One request for an answer. `before` may change it, and `after` gets the same object.

    `route` is `chat`, `responses`, `completions` or `messages`, or `conversations` for items that
    are only being stored. `state` is the hooks' own, and starts empty.
    """

    # So that a slip such as `turn.hold_stream = True` fails the request, and isn't ignored.
    __slots__ = ("_caller", "_edits", "_model", "_user_texts", "request_id", "route", "state")

    def __init__(
        self,
        *,
        request_id: str,
        caller: Caller,
        route: str,
        model: str,
        user_texts: list[str],
        edits: Edits,
    ) -> None:
        self.request_id = request_id
        self.route = route
        self.state: dict[str, Any] = {}
        self._caller = caller
        self._model = model
        self._user_texts = user_texts
        self._edits = edits

    def __repr__(self) -> str:
        return f"Turn(request_id={self.request_id!r})"

    @property
    def caller(self) -> Caller:
        """Who is asking, with its limits filled in from the `callers` setting."""
        return self._caller

    @property
    def model(self) -> str:
        """The model that was asked for, with any alias resolved. Set it to choose another."""
        return self._edits.model or self._model

    @model.setter
    def model(self, name: str) -> None:
        self._check_open("model")
        if not isinstance(name, str) or not name:
            raise TypeError("turn.model must be a model's name or an alias.")
        self._edits.model = None if name == self._model else name

    @property
    def user_text(self) -> str:
        """The text of the request's newest user message, as `map_text` has rewritten it so far."""
        texts = self._user_texts
        for mapping in self._edits.mappings:
            texts = [mapping(text) for text in texts]
        return "\n".join(texts)

    def instruct(self, text: str) -> None:
        """Put instructions ahead of the conversation. The client can't see or remove them."""
        self._add_text("instruct", text, self._edits.instructions)

    def add_context(self, text: str) -> None:
        """Put text, such as retrieved documents, at the conversation's end."""
        self._add_text("add_context", text, self._edits.contexts)

    def map_text(self, function: Callable[[str], str]) -> None:
        """Rewrite each text that the client has sent, before it is sent on or stored."""
        self._check_open("map_text")
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("turn.map_text takes a plain function. It is run in a thread.")
        # A text is rewritten once, even if it is read as `user_text` too.
        rewritten = {"": ""}

        def mapping(text: str) -> str:
            if text not in rewritten:
                result = function(text)
                if not isinstance(result, str):
                    kind = type(result).__name__
                    raise TypeError(f"The function for map_text must return a string, not {kind}.")
                rewritten[text] = result
            return rewritten[text]

        self._edits.mappings.append(mapping)

    def hold_stream(self) -> None:
        """Send none of a stream until all of its answer has come and `after` has passed it."""
        self._check_open("hold_stream")
        self._edits.holds_stream = True

    def _add_text(self, method: str, text: str, texts: list[str]) -> None:
        self._check_open(method)
        if not isinstance(text, str):
            raise TypeError(f"turn.{method} takes a string, not {type(text).__name__}.")
        if text.strip():
            texts.append(text)

    def _check_open(self, name: str) -> None:
        if self._edits.is_final:
            raise RuntimeError(f"turn.{name} can change a turn only while `before` runs.")
