"""What each name in `x-deepseek-asgi-changes` means."""

from types import MappingProxyType

from deepseek_asgi.repairs.amendments import AMENDMENTS
from deepseek_asgi.repairs.answers.table import ANSWER_RULES
from deepseek_asgi.repairs.table import TABLE

# The rules, each of which can be switched off.
REPAIRS = MappingProxyType(
    {rule.name: rule.description for table in (TABLE, AMENDMENTS, ANSWER_RULES) for rule in table}
)

# These are not rules: they follow from a rule or from the owner's choice of backend.
NOTES = MappingProxyType(
    {
        "schema-retry": "The first answer didn't fit the schema, so the model was asked again.",
        "cap-reached": "The upstream called an answer complete that had used up the token cap.",
        "ignored-background_options": "A background response starts at once, at the usual price.",
        "compaction": "The model was asked to summarise the history for a compaction item.",
        "file-as-text": "An inline text file became a text part.",
        "document-uploaded": "An inline document was named by the id of its copy at the upstream.",
        "file-gone": "A stored history names a file that the caller lacks, so it got a note.",
        "failover": "An upstream other than the first one answered.",
        "upstream-model": "The upstream was sent its own name for the model.",
        "responses-via-chat": "The request went to the upstream as a chat completion.",
        "items-left-out": "Input items that chat has no form for were left out.",
        "arguments-wrapped": "An earlier call's arguments were not JSON, and went in an object.",
        "blocks-left-out": "Blocks that chat has no form for were left out, or got a note.",
        "fields-left-out": "Unknown fields of a Messages request were left out.",
        "stop-as-end-turn": "A stop sequence reads as `end_turn`, unless the upstream names it.",
        "tool-removal-told": "The model was told that a tool is gone, but could still call it.",
        "cache-warming": "A `max_tokens` of 0 was sent as 1, which fills the cache too.",
        "parts-left-out": "Parts that a single prompt or a chat message can't hold were left out.",
        "labels-quoted": "Lines that look like role labels were quoted in the single prompt.",
    }
)


def explain(change: str) -> str:
    """Return a sentence that says what a change did."""
    if change in REPAIRS:
        return REPAIRS[change]
    if change in NOTES:
        return NOTES[change]
    return f"`{change.removeprefix('ignored-')}` has no effect on this backend."
