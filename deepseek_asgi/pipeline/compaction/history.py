"""What a compaction item does to the history around it."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.estimates import item_tokens
from deepseek_asgi.formats.responses import RESPONSES, compaction
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.summaries import is_summary, summary_message

# How much of the user's own words stays beside a summary.
RETAINED_TOKENS = 20_000
MAX_CARRIED_BYTES = 4 << 20
# Each summary covers the one before it. An older item is opened only for its system messages.
MAX_OPENED_ITEMS = 16


class Split(NamedTuple):
    """A history, divided at its newest compaction item."""

    draft: Draft
    position: int
    # What stays of all that is ahead of the item.
    kept: list[JSON]
    contents: JSON

    def shortened(self) -> Draft:
        """Return the request as it is stored: with the item, and without what it replaces."""
        return self._starting_with([*self.kept, self.draft.history[self.position]])

    def opened(self) -> Draft:
        """Return the request as the model gets it, with messages in the item's place."""
        summary = summary_message(self.contents["summary"])
        start = [*self.kept, summary, *self.contents.get("question", ())]
        return self._starting_with(start).replace(compacted_count=len(start))

    def messages(self) -> list[JSON]:
        """Return all that is the client's own, which is all but the summary."""
        question = self.contents.get("question", ())
        return [*self.kept, *question, *self.draft.history[self.position + 1 :]]

    def _starting_with(self, start: list[JSON]) -> Draft:
        """Return the request with `start` in the place of all up to and including the item."""
        draft = self.draft
        end = self.position + 1
        shift = len(start) - end
        later = [each for each in draft.contexts if each.position > self.position]
        contexts = tuple(
            Context(max(position, end) + shift, text)
            for position, text in (*self._context_in_use(), *later)
        )
        return draft.with_history(start + draft.history[end:]).replace(
            contexts=contexts, recalled_count=max(0, draft.recalled_count + shift)
        )

    def _context_in_use(self) -> list[Context]:
        """Return the host's latest context for the open question, which is not summarised."""
        earlier = enumerate(self.draft.history[: self.position])
        asked_at = max((at for at, item in earlier if item.get("role") == "user"), default=-1)
        since = [each for each in self.draft.contexts if asked_at < each.position <= self.position]
        return since[-1:]


def split(draft: Draft, open_item: Callable[[JSON], Steps[JSON]]) -> Steps[Split | None]:
    """Divide a history. Return None if it has no compaction item of ours."""
    positions = [at for at, item in enumerate(draft.history) if compaction.is_ours(item)]
    latest = None
    for position in positions[-MAX_OPENED_ITEMS:]:
        yield
        # What is ahead of this item, once the previous one has replaced what was ahead of that.
        messages = latest.messages() if latest else draft.history
        count_from_item = len(draft.history) - position
        earlier = messages[: len(messages) - count_from_item]
        try:
            contents = yield from open_item(draft.history[position])
        except GatewayError as error:
            # An older item that doesn't open is skipped. A conversation keeps its old items, and
            # would otherwise need every key for ever.
            if position == positions[-1] or error.code != compaction.UNREADABLE:
                raise
            continue
        latest = Split(draft, position, _kept(earlier, contents), contents)
    return latest


def _kept(earlier: list[JSON], contents: JSON) -> list[JSON]:
    """Return what stays of the history that is ahead of an item with these contents."""
    if contents.get("replaces_all"):
        question = contents.get("question")
        if question and earlier[-len(question) :] == question:
            earlier = earlier[: -len(question)]
        standing = instructions(earlier) or contents.get("instructions", [])
        return [*standing, *contents.get("task", ())]
    if any(RESPONSES.is_by_model(item) or compaction.is_ours(item) for item in earlier):
        return retained(earlier)
    # The client has chosen what to keep.
    return earlier


def instructions(history: list[JSON]) -> list[JSON]:
    """Return the items that hold for a whole conversation: system messages, and added tools."""
    return list(filter(_is_instruction, history))


def retained(history: list[JSON]) -> list[JSON]:
    """Return what stays beside a summary: the instructions, and the user's newest messages."""
    kept = []
    room = RETAINED_TOKENS
    for item in reversed(history):
        if _is_instruction(item):
            kept.append(item)
        elif item.get("role") == "user" and room > 0:
            tokens = item_tokens(item)
            if tokens <= room:
                room -= tokens
                kept.append(item)
    return kept[::-1]


def task_in(history: list[JSON]) -> list[JSON]:
    """Return the user's newest message, on which a tool loop is at work, unless it is too long."""
    messages = [item for item in history if item.get("role") == "user" and not is_summary(item)]
    newest = messages[-1:]
    return retained(newest) if fits_an_item(newest) else []


def fits_an_item(messages: list[JSON]) -> bool:
    """Return whether messages are small enough to be carried. In an item they nearly double."""
    return len(encode(messages)) <= MAX_CARRIED_BYTES


def summarisable_tokens(history: list[JSON]) -> Steps[int]:
    """Estimate the tokens that a new summary would take the place of."""
    tokens = 0
    for item in history:
        if not (_is_instruction(item) or is_summary(item)):
            tokens += item_tokens(item)
        yield
    return tokens


def unanswered_count(history: list[JSON]) -> int:
    """Return how many messages at a history's end the model has not answered."""

    def is_message(item: JSON) -> bool:
        return _is_instruction(item) or item.get("role") == "user"

    return len(list(takewhile(is_message, reversed(history))))


def _is_instruction(item: JSON) -> bool:
    return item.get("role") in ("system", "developer") or item.get("type") == "additional_tools"
