"""How much of each turn's prompt the next one starts with, which is what DeepSeek's cache can hit.

The prompts are rendered by DeepSeek's own library from the requests that reached the upstream.
"""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.pipeline.cache_diagnosis.difference import first_difference
from deepseek_asgi.pipeline.cache_diagnosis.outline import outline_of
from deepseek_asgi.testing.script import Received
from tests.clients.processes import PRO, Failure
from tests.search.searching import declares_search
from tests.support.judge import rendered_prompt

LEAST_SHARE = 0.99
# The fields, other than tools and the history, that DeepSeek writes into a prompt's start.
_PROMPT_FIELDS = (
    *("model", "instructions", "thinking", "reasoning", "reasoning_effort"),
    *("tool_choice", "response_format", "text", "system", "output_config"),
)


class CacheMiss(Failure):
    """A turn lost the cache, and nothing that the client sent accounts for it."""


class Turn(NamedTuple):
    """A request that follows another."""

    # The share of the previous prompt's characters that this one starts with.
    share: float
    # What the client changed, if the share is too small for that reason.
    excuses: Sequence[str] = ()


def measure(
    sent: Sequence[JSON], received: Sequence[Received], least_share: float = LEAST_SHARE
) -> list[Turn]:
    """Compare each turn with the one before. `sent` has the client's own requests."""
    if len(sent) != len(received):
        raise Failure(f"The client sent {len(sent)} requests, for {len(received)} upstream.")
    # An agent's web search is a request on the side, and no turn of its conversation.
    prompts = {
        position: rendered_prompt(request.path, request.body)
        for position, request in enumerate(received)
        if not declares_search(request.body)
    }
    turns = []
    for (before, earlier), (position, later) in pairwise(prompts.items()):
        shared = len(os.path.commonprefix([earlier, later]))
        share = shared / len(earlier)
        # Each prompt ends in the marker for its answer, which the other need not have there.
        is_kept = shared >= min(each.rindex("<｜Assistant｜>") for each in (earlier, later))
        _check_diagnosis(received[before], received[position], is_kept, position)
        if share >= least_share:
            turns.append(Turn(share))
        elif excuses := list(client_changes(sent[before], sent[position])):
            turns.append(Turn(share, excuses))
        else:
            around = slice(max(0, shared - 40), shared + 80)
            raise CacheMiss(
                f"Request {position + 1} reuses {share:.1%} of the prompt before it:\n"
                f"  before {earlier[around]!r}\n  now    {later[around]!r}"
            )
    return turns


def _check_diagnosis(earlier: Received, later: Received, is_kept: bool, position: int) -> None:
    """The gateway must name a change where the prompts show one, and only there."""
    outlines = [
        finish(outline_of(RESPONSES if "input" in each.body else CHAT, each.body))
        for each in (earlier, later)
    ]
    difference = first_difference(*outlines)
    if is_kept != (difference is None):
        raise Failure(f"Request {position + 1} gets the wrong cache diagnosis: {difference}")


def client_changes(earlier: JSON, later: JSON) -> Iterator[str]:
    """Name what a client changed of its earlier request.

    Adding to the history is no change, whatever the role, and nor is another order of the tools.
    """
    earlier, later = _without_cache_marks(earlier), _without_cache_marks(later)
    for field in _PROMPT_FIELDS:
        if earlier.get(field) != later.get(field):
            yield field
    if _as_set(_leading_tools(earlier)) != _as_set(_leading_tools(later)):
        yield "tools"
    if any(map(later.get, ("previous_response_id", "conversation", "conversation_id"))):
        return
    for field in ("messages", "input"):
        old, new = _items(earlier.get(field)), _items(later.get(field))
        for position, item in enumerate(old):
            if new[position : position + 1] != [item]:
                yield f"{field}[{position}]"
                break


def _without_cache_marks(value: Any) -> Any:
    """Claude Code moves `cache_control` every turn, and makes a block of a string to carry it."""
    match value:
        case [{"type": "text", "text": text}]:
            return text
        case list():
            return [_without_cache_marks(each) for each in value]
        case dict():
            fields = without(value, "cache_control")
            return {name: _without_cache_marks(each) for name, each in fields.items()}
    return value


def _leading_tools(request: JSON) -> list[JSON]:
    """The tools that belong in the prompt's start. Only Flash can be shown one later on."""
    is_pro = request.get("model") == PRO
    return [tool for tool in request.get("tools") or () if is_pro or not tool.get("defer_loading")]


def _as_set(tools: list[JSON] | None) -> frozenset[object]:
    return frozenset(
        (json.dumps({**tool, "tools": None}), _as_set(tool.get("tools"))) for tool in tools or ()
    )


def _items(history: str | list[JSON] | None) -> list[JSON]:
    return [{"role": "user", "content": history}] if isinstance(history, str) else history or []


def describe(turns: Sequence[Turn]) -> str:
    """The least share of the turns that count, and the reason for each that doesn't."""
    shares = [turn.share for turn in turns if not turn.excuses]
    parts = [f"reused {min(shares):.2%}"] if shares else []
    parts += [
        f"{turn.share:.2%} after the client changed {', '.join(turn.excuses)}"
        for turn in turns
        if turn.excuses
    ]
    return "; ".join(parts)
