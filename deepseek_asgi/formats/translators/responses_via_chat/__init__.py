"""Serves the Responses format from an upstream that has only chat completions."""

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators import TranslatedRequest
from deepseek_asgi.formats.translators.responses_via_chat.answer import ChatToResponse
from deepseek_asgi.formats.translators.responses_via_chat.request import as_chat_request


class ResponsesViaChat:
    """The `Translator` from Responses to chat."""

    upstream_format: Format = CHAT

    def request(self, request: JSON) -> Steps[TranslatedRequest]:
        return as_chat_request(request)

    def answer(self, request: JSON) -> AnswerFilter:
        return ChatToResponse(request)
