"""The base classes that make the client's reply out of the upstream's answers."""

from abc import ABC, abstractmethod

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.tokens import sum_usage
from deepseek_asgi.formats.tool_view import ToolView


class Reader(ABC):
    """Gathers the answer of one attempt, which is already in the client's format.

    It takes over the events or the reply that it is given, and may edit them.
    """

    # The upstream's own token counts, once they have come. A wrong type there spoils no answer.
    usage: object = None

    @abstractmethod
    def read_whole(self, reply: JSON) -> None:
        """Take an answer that is not streamed."""

    @abstractmethod
    def read_events(self, events: list[JSON]) -> list[JSON]:
        """Take events, and return those to send now. The ones that say "finished" are held back."""

    @abstractmethod
    def end(self) -> None:
        """Raise unless the answer is complete. It is called when the upstream has sent all."""

    @abstractmethod
    def final_text(self) -> str | None:
        """Return the answer's text, unless the model was cut off or called a tool."""

    @abstractmethod
    def finish_reasons(self) -> list[str | None]:
        """Return how each choice has ended, in chat's words, or None where it has not."""

    @abstractmethod
    def output_size(self) -> int:
        """Return the `text_size` of what the model has written, for an estimate of tokens."""


class ReplyBuilder(ABC):
    """Builds the client's reply, whole or streamed, out of one attempt or several."""

    # Whether `written` must have what an unfinished answer holds, even where that takes extra work.
    keeps_partial_output = False
    # Whether the client has been answered already, and no connection waits for the answer.
    is_background = False
    # The id by which a later request can go on from this reply, once it has one.
    resume_id: str | None = None
    # The id of an earlier reply, if the client asks why this prompt misses the cache of that one.
    comparison_id: str | None = None

    def __init__(self, request: JSON) -> None:
        self.request = request
        self.is_stream = bool(request.get("stream"))
        self._usage_fields: JSON = {}
        self.begin(ToolView(), choice_count=1)

    def begin(self, tools: ToolView, choice_count: int) -> None:
        """Start with an upstream, and forget what any earlier one gave."""
        self.tools = tools
        self.choice_count = choice_count
        self._readers: list[Reader] = []

    def reader(self, choice: int) -> Reader:
        """Return the reader for a new attempt at one choice.

        In a whole reply, its answer replaces that of an earlier attempt. A stream can't take back
        what it has sent, so there the answer carries on from the earlier one.
        """
        reader = self._new_reader(choice)
        self._readers.append(reader)
        return reader

    def usage(self) -> JSON | None:
        """Return the reply's `usage` object: the sum over the attempts."""
        usage = sum_usage(reader.usage for reader in self._readers)
        return usage and usage | self._usage_fields

    def mark_usage_estimated(self) -> None:
        """Say in the `usage` object that it is an estimate."""
        self._usage_fields = {"estimated": True}

    def add_diagnostics(self, diagnostics: JSON) -> None:
        """Put the verdict on `comparison_id` into the reply."""
        raise NotImplementedError("only a response has a comparison")

    def outlives_client(self) -> bool:
        """Return whether a client that left now would have ids that it may name in a later turn."""
        return False

    def abort(self, error: GatewayError, *, keeps_output: bool) -> None:
        """Make the reply and its outputs those of an answer that `error` has ended."""
        raise NotImplementedError("only a response is stored unfinished")

    @abstractmethod
    def _new_reader(self, choice: int) -> Reader: ...

    @abstractmethod
    def outputs(self) -> list[list[JSON]]:
        """Return, for each choice so far, the items that it adds to a history."""

    def written(self) -> list[list[JSON]]:
        """Return the same, with what a stream has sent of an answer that was cut or withdrawn."""
        return self.outputs()

    @abstractmethod
    def finish_reasons(self) -> list[str | None]:
        """Return, for the same choices, how each has ended."""

    @abstractmethod
    def mark_stored(self, stored_id: str | None) -> None:
        """Say in the reply under which id the conversation was stored, if at all."""

    @abstractmethod
    def reply(self) -> JSON:
        """Return the whole reply."""

    @abstractmethod
    def outgoing(self, events: list[JSON]) -> list[JSON]:
        """Return a reader's events as the next ones of the client's stream."""

    @abstractmethod
    def closing_events(self) -> list[JSON]:
        """Return the events that end a stream well."""

    @abstractmethod
    def error_events(self, error: GatewayError) -> list[JSON]:
        """Return the events that end a stream in an error."""
