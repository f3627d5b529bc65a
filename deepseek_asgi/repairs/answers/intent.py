"""Whether the model meant a block of markup, or is talking about it, by the words around it.

A model that calls a tool ends its answer with the call. One that shows an example introduces it,
and usually goes on. In code or inside a sentence, `scanner.py` doesn't begin a block at all.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from deepseek_asgi.repairs.answers.block import Block
from deepseek_asgi.repairs.answers.markdown import FULL_STOPS, Place

# As much of the text before a block as is looked at, in bytes.
LEAD_IN_SIZE = 300

_FINISHED = (*FULL_STOPS, "```", "~~~")
_CLOSING_MARKS = "*_)\"'”’）"
_ANNOUNCES_EXAMPLE = re.compile(
    r"(?:\b(?:for example|for instance|e\.g|an example|looks? like(?: this)?)"
    r"|(?:^[^\w\n]*+examples?|\bhere(?: is|['’]s) an example)\b[^.\n]*+"
    r"|例如|比如|示例(?:如下)?)\W*+\Z",
    re.IGNORECASE | re.MULTILINE,
)


class Intent(Enum):
    """Why a block of markup was written."""

    MEANT = auto()
    # It stands as a call does, but the answer goes on after it.
    DOUBTFUL = auto()
    TALKED_ABOUT = auto()


class Surroundings(NamedTuple):
    """What stands around a block."""

    place: Place
    lead_in: str
    # The first that is not a blank, or nothing if the block ends the text.
    next_character: str
    # Whether an earlier block of the same text was an example.
    follows_example: bool


def intent_of(block: Block, around: Surroundings) -> Intent:
    """Return why a block that has ended was written."""
    line_goes_on = bool(around.next_character) and "\n" not in block.blanks
    if not block.has_opener:
        is_stray = _are_stray_closers(block, around.place, line_goes_on)
        return Intent.MEANT if is_stray else Intent.TALKED_ABOUT
    new_sentence_follows = block.tag_count > 1 and around.next_character.isupper()
    if (line_goes_on and not new_sentence_follows) or _is_example(around):
        return Intent.TALKED_ABOUT
    return Intent.DOUBTFUL if around.next_character else Intent.MEANT


def _are_stray_closers(block: Block, place: Place, line_goes_on: bool) -> bool:
    if not block.has_marker:
        # Any less could be the end of other XML.
        return block.tag_count > 1 and block.closes_invoke
    is_a_word = place is Place.SENTENCE or (line_goes_on and bool(block.blanks))
    return block.tag_count > 1 or not is_a_word


def _is_example(around: Surroundings) -> bool:
    lead_in = around.lead_in.rstrip().rstrip(_CLOSING_MARKS)
    if _ANNOUNCES_EXAMPLE.search(lead_in):
        return True
    # By a colon, a heading or an unfinished sentence. Calls are introduced in these ways too.
    is_introduced = bool(lead_in) and not lead_in.endswith(_FINISHED)
    return is_introduced and (bool(around.next_character) or around.follows_example)
