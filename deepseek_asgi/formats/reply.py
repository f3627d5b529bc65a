"""What every wire format offers for turning the upstream's replies into the client's."""

from abc import ABC, abstractmethod

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.tokens import sum_usage
from deepseek_asgi.formats.tool_view import ToolView


class Reader(ABC):
    """Follows one upstream call."""

    usage: JSON | None = None

    @abstractmethod
    def read_whole(self, reply: JSON) -> None: ...

    @abstractmethod
    def read_events(self, events: list[JSON]) -> list[JSON]:
        """Return what can be sent on now. Events that say "finished" are held back."""

    @abstractmethod
    def end(self) -> None:
        """The upstream has no more to say. Raise unless its answer is whole."""

    @abstractmethod
    def final_text(self) -> str | None:
        """The model's text, if it stopped of its own accord and called no tool."""

    @abstractmethod
    def replace_final_text(self, text: str) -> None:
        """In a whole reply."""

    @abstractmethod
    def output_size(self) -> int:
        """About how many characters the model has written, for when it never gets to count."""


class Answer(ABC):
    """The client's reply, out of one upstream call or several."""

    id: str

    def __init__(self, request: JSON, tools: ToolView) -> None:
        self.request = request
        self.tools = tools
        self._all_readers: list[Reader] = []

    def reader(self, part: int) -> Reader:
        """Start on one part of the answer, in place of any earlier try at that part."""
        reader = self._start_part(part)
        self._all_readers.append(reader)
        return reader

    def usage(self) -> JSON | None:
        return sum_usage(reader.usage for reader in self._all_readers)

    @abstractmethod
    def _start_part(self, part: int) -> Reader: ...

    @abstractmethod
    def outputs(self) -> list[list[JSON]]:
        """For each choice so far, the items that it adds to a history."""

    @abstractmethod
    def mark_stored(self, stored_id: str | None) -> None:
        """Say in the reply under which id the conversation was kept, if at all."""

    @abstractmethod
    def reply(self) -> JSON: ...

    @abstractmethod
    def closing_events(self) -> list[JSON]: ...

    @abstractmethod
    def frame(self, events: list[JSON], *, last: bool = False) -> bytes: ...

    @staticmethod
    @abstractmethod
    def error_event(error: GatewayError) -> JSON: ...
