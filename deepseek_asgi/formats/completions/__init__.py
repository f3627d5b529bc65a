"""The text completions format, `/completions`. Editors use it to fill in the middle."""

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import shapes
from deepseek_asgi.formats.completions.reply import TextReply
from deepseek_asgi.formats.shapes import batch_of

# An alias's other defaults are about chat, and mean nothing here.
_USABLE_DEFAULTS = ("max_tokens", "temperature", "top_p")


class Completions(Format):
    """The text completions format. It has no history and no tools."""

    name = "completions"
    path = "/completions"
    request_shape = shapes.CompletionRequest
    reply_shape = shapes.Completion
    batch_shape = batch_of(shapes.CompletionChunk)
    reply_builder = TextReply
    token_cap_field = "max_tokens"

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        usable = {field: defaults[field] for field in _USABLE_DEFAULTS if field in defaults}
        return super().with_defaults(request, usable)


COMPLETIONS = Completions()
