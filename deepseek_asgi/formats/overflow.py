"""Reads the figures in an upstream's error for a request that overflows the context."""

import re
from typing import NamedTuple

from deepseek_asgi.errors import GatewayError

_CONTEXT_LENGTH = re.compile(
    r"(?:maximum context length (?:is|of) |context size \()(\d{1,9}) tokens"
)
_PROMPT_LENGTH = re.compile(
    # DeepSeek and older vLLM, newer vLLM, SGLang, and llama.cpp.
    r"\((\d{1,9}) in (?:the messages|your prompt)"
    r"|request has (\d{1,9}) input tokens"
    r"|: (\d{1,9}) tokens from the input messages"
    r"|request \((\d{1,9}) tokens\) exceeds"
)


class Overflow(NamedTuple):
    """The tokens that the context holds, and those of the prompt."""

    limit: int
    prompt: int


def overflow_in(error: GatewayError) -> Overflow | None:
    """Return the figures, or None if the error lacks either."""
    limit = _CONTEXT_LENGTH.search(error.message)
    prompt = _PROMPT_LENGTH.search(error.message)
    if not (limit and prompt):
        return None
    return Overflow(int(limit[1]), int(next(filter(None, prompt.groups()))))
