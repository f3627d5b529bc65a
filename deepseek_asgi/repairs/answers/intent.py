"""Tells from the words around a block of markup whether the model meant it, or only mentions it.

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
_BETWEEN_SENTENCES = re.compile(r"[.!?]\s|[。！？](?=.)")

# The phrases by which a model says what its markup is for.
_ANNOUNCES_CALL = re.compile(
    r"""
    (?: \b(?:let\ me | I['’]ll | I\ will | I['’]m\ going\ to | I\ need\ to)
        (?:\ (?:now|first|just|also))?
        \ (?:call|check|create|edit|execute|fetch|find|list|look|open|read|run|search|see|try)\b
      | (?:让我|我[先来将去]).{0,2}(?:看|读|查|搜|打开|运行|执行|调用) )
    # Unless it does so to explain.
    (?! .*(?: \bhow\b | \bshow | markup | syntax | like\ this | for\ example | 例如 | 比如 ) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ANNOUNCES_EXAMPLE = re.compile(
    r"""
    (?: \b(?:for\ example | for\ instance | e\.g | an\ example | looks?\ like(?:\ this)?
          | (?:format|syntax)\ is(?:\ as\ follows)? )
      | \bhere(?:\ is|['’]s)\ an\ example\b[^.]*+
      | 例如 | 比如 | (?:示例|格式)(?:如下)? ) \W*+\Z
    # A heading or a label, which has no full stop.
    | \A\W*+examples?\b[^.]*+\Z
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WITHHOLDS_CALL = re.compile(
    r"""
    \bI(?:\ would | ['’]d | \ won['’]t | \ will\ not)\ (?:run|call|execute|make|send|use)\b
    | \b(?:shall|should|may)\ I\b | \bwant\ me\ to\b.*\? | 我不会(?:运行|执行|调用) | 要我.*吗
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Intent(Enum):
    """Why a block of markup was written."""

    # To call a tool, or as the remains of a call.
    ACTION = auto()
    # It stands as a call does, but was not announced as one, and the answer goes on after it.
    DOUBTFUL = auto()
    # As an example or a quotation.
    MENTION = auto()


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
        is_stray = _are_stray_closers(block, around, line_goes_on)
        return Intent.ACTION if is_stray else Intent.MENTION
    new_sentence_follows = block.tag_count > 1 and around.next_character.isupper()
    if line_goes_on and not new_sentence_follows:
        return Intent.MENTION
    last_line = around.lead_in.rstrip().rstrip(_CLOSING_MARKS).rpartition("\n")[2]
    if _ANNOUNCES_CALL.search(_BETWEEN_SENTENCES.split(last_line)[-1]):
        return Intent.ACTION
    if _is_example(last_line, around):
        return Intent.MENTION
    return Intent.DOUBTFUL if around.next_character else Intent.ACTION


def _are_stray_closers(block: Block, around: Surroundings, line_goes_on: bool) -> bool:
    if not block.has_marker:
        # Any less could be the end of other XML.
        return block.tag_count > 1 and block.closes_invoke
    sentence_goes_on = line_goes_on and bool(block.blanks) and not around.next_character.isupper()
    is_a_word = around.place is Place.SENTENCE or sentence_goes_on
    return block.tag_count > 1 or not is_a_word


def _is_example(last_line: str, around: Surroundings) -> bool:
    if _ANNOUNCES_EXAMPLE.search(last_line) or _WITHHOLDS_CALL.search(last_line):
        return True
    # By a colon, a heading or an unfinished sentence. Calls are introduced in these ways too.
    is_introduced = bool(last_line) and not last_line.endswith(_FINISHED)
    return is_introduced and (bool(around.next_character) or around.follows_example)
