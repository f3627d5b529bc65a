"""The steps that an upstream's decoded answer passes on its way to a reader."""

from abc import ABC, abstractmethod

from deepseek_asgi.formats.codec import JSON


class AnswerFilter(ABC):
    """Rewrites the answer of one attempt. By default, a stream passes unchanged."""

    # The names of the changes that it has made so far.
    changes: tuple[str, ...] = ()

    @abstractmethod
    def whole(self, reply: JSON) -> JSON:
        """Rewrite an answer that is not streamed."""

    def events(self, events: list[JSON]) -> list[JSON]:
        """Rewrite a stream's next events. Some may be held back."""
        return events

    def flush(self) -> list[JSON]:
        """Return the events that are still to come when the upstream has sent all."""
        return []
