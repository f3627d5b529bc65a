"""Finds where a prompt first differs from an earlier one."""

from typing import NamedTuple

from deepseek_asgi.formats.estimates import (
    FORMAT_PREAMBLE_TOKENS,
    ITEM_TOKENS,
    SIZE_OF_A_TOKEN,
    TOOLS_PREAMBLE_TOKENS,
    text_size,
)
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section
from deepseek_asgi.usage.record import PromptPart

# The parts that take no room in an outline, and with which the whole cache is lost.
_SETTINGS = ("model", "user", "effort")
# What DeepSeek writes ahead of a part's own text.
_PREAMBLE_TOKENS = {
    "tools": TOOLS_PREAMBLE_TOKENS,
    "format": FORMAT_PREAMBLE_TOKENS,
    "message": ITEM_TOKENS,
}
# How many characters of a changed text are kept ahead of the difference, and from it on.
EXCERPT_BEFORE = 200
EXCERPT_AFTER = 1000
_BLOCK_LENGTH = 4096


class Difference(NamedTuple):
    """The first difference between two prompts."""

    part: PromptPart
    # The position of the later request's message, if the part is one.
    position: int | None
    is_reasoning: bool
    # The text around it, in each prompt.
    before: str
    after: str
    # The share of the earlier prompt that stands ahead of it, and that of the later one.
    earlier_share: float
    later_share: float

    def lost_tokens(self, earlier_tokens: int, later_tokens: int) -> int:
        """Estimate how many more tokens could have hit the cache, from the two prompts' counts."""
        earlier_rest = earlier_tokens * (1 - self.earlier_share)
        # What the later prompt has dropped isn't paid for at all.
        later_rest = later_tokens * (1 - self.later_share)
        return round(min(earlier_rest, later_rest))


def first_difference(
    earlier: list[Section], later: list[Section], *, is_coarse: bool = False
) -> Difference | None:
    """Return the first difference, or None if one prompt starts with all of the other.

    A coarse one is placed at the start of its section.
    """
    for number, (old, new) in enumerate(zip(earlier, later, strict=False)):
        if (old.part, old.is_reasoning, old.text) == (new.part, new.is_reasoning, new.text):
            continue
        shared = 0 if is_coarse else _shared_length(old.text, new.text)
        if _ends_at(earlier, number, shared) or _ends_at(later, number, shared):
            return None
        if old.part != new.part:
            old, new = _counterparts(earlier[number:], later[number:])
            shared = 0
        start = 0 if new.part in _SETTINGS else max(0, shared - EXCERPT_BEFORE)
        return Difference(
            new.part,
            new.position,
            old.is_reasoning and new.is_reasoning,
            before=_excerpt(old.text, start, shared + EXCERPT_AFTER),
            after=_excerpt(new.text, start, shared + EXCERPT_AFTER),
            earlier_share=_share_ahead(earlier, number, shared),
            later_share=_share_ahead(later, number, shared),
        )
    return None


def _shared_length(old: str, new: str) -> int:
    start = 0
    end = min(len(old), len(new))
    # By blocks first, since a loop over each character of a long text would stall the server.
    for step in (_BLOCK_LENGTH, 1):
        while start + step <= end and old[start : start + step] == new[start : start + step]:
            start += step
    return start


def _ends_at(outline: list[Section], number: int, offset: int) -> bool:
    """Return whether an offset in a section is the very end of the prompt."""
    section = outline[number]
    return number == len(outline) - 1 and section.part == "message" and offset == len(section.text)


def _counterparts(earlier: list[Section], later: list[Section]) -> tuple[Section, Section]:
    """Return what to show where two outlines go on with sections of different kinds."""
    if earlier[0].part == "format":
        return earlier[0], Section("format", "")
    if later[0].part == "format":
        return Section("format", ""), later[0]
    # One has its first answer where the other has a question.
    return _next_message(earlier), _next_message(later)


def _next_message(sections: list[Section]) -> Section:
    messages = (each for each in sections if each.part == "message" and not each.is_reasoning)
    return next(messages, Section("message", ""))


def _excerpt(text: str, start: int, end: int) -> str:
    opening = "…" if start > 0 else ""
    closing = "…" if end < len(text) else ""
    return opening + text[start:end] + closing


def _share_ahead(outline: list[Section], number: int, offset: int) -> float:
    sizes = [_size(section.part, section.text) for section in outline]
    ahead = sum(sizes[:number]) + _size(outline[number].part, outline[number].text[:offset])
    return ahead / max(1, sum(sizes))


def _size(part: PromptPart, text: str) -> int:
    if part in _SETTINGS or not text:
        return 0
    return _PREAMBLE_TOKENS.get(part, 0) * SIZE_OF_A_TOKEN + text_size(text)
