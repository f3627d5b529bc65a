"""The steps that an upstream's decoded answer passes on its way to a reader."""

from deepseek_asgi.formats.codec import JSON


class AnswerFilter:
    """Rewrites the answer of one attempt. This base class changes nothing."""

    # The names of the changes that it has made so far.
    changes: tuple[str, ...] = ()

    def whole(self, reply: JSON) -> JSON:
        """Rewrite an answer that is not streamed."""
        return reply

    def events(self, events: list[JSON]) -> list[JSON]:
        """Rewrite a stream's next events. Some may be held back."""
        return events

    def flush(self) -> list[JSON]:
        """Return the events that are still to come when the upstream has sent all."""
        return []
