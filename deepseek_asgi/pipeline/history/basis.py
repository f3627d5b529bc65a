"""What is stored beside a response so that its prompt can be made anew, for a cache diagnosis."""

from deepseek_asgi.formats.chat.thinking import SWITCH_FIELDS
from deepseek_asgi.formats.codec import JSON, digest
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.snapshots import PromptBasis

# A response may repeat these in the upstream's own words, or without an alias's defaults.
_SETTINGS = frozenset({"model", "tool_choice", "user", "safety_identifier", *SWITCH_FIELDS})
# These can be large, and a response repeats them as the client gave them.
_ECHOED = ("instructions", "tools", "text")


def basis_of(draft: Draft, response: JSON, prompt_tokens: int) -> PromptBasis:
    """Return what bears on a request's prompt, and is neither in its history nor its response."""
    fields = {
        field: value
        for field, value in draft.body.items()
        if field in _SETTINGS or (field in _ECHOED and value and not response.get(field))
    }
    hidden = instructions_digest(draft.hidden_instructions)
    return PromptBasis(fields, prompt_tokens, hidden, len(draft.remembered))


def instructions_digest(hidden_instructions: str) -> str:
    """Return what is stored in the place of the host's instructions."""
    return hidden_instructions and digest(hidden_instructions.encode(errors="replace"))
