"""Translators, which serve a client's format from an upstream that has another."""

from typing import NamedTuple, Protocol

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.steps import Steps


class TranslatedRequest(NamedTuple):
    """A request in the upstream's format, and the names of the changes that it took."""

    body: JSON
    changes: tuple[str, ...]


class Translator(Protocol):
    """Translates requests into the upstream's format, and answers back into the client's."""

    upstream_format: Format

    def request(self, request: JSON) -> Steps[TranslatedRequest]:
        """Translate a request whose tools the repairs have already made plain functions."""

    def answer(self, request: JSON) -> AnswerFilter:
        """Return the filter that translates one attempt's answer to the client's request."""
