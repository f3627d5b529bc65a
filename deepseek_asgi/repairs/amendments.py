"""Repairs of a request that the upstream has refused, made from what its error says."""

import binascii
import re
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.overflow import overflow_in
from deepseek_asgi.repairs.additions import is_context
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.truncation import without_oldest_turns

MAX_OWNERS = 256
MAX_IMAGES_OF_AN_OWNER = 1024

_IMAGE_NOTE = "[An image that this model can't read was here.]"
_IMAGE_ERROR = re.compile(
    r"(?:\.messages|input)\[(?P<item>\d{1,9})\](?:\.image\[(?P<image>\d{1,9})\])?: "
    r"(?!Too many).*(?:image|file|base64)"
)
# How PNG, JPEG, GIF and WebP begin.
_KNOWN_IMAGE = re.compile(r"data:[^,]*;base64,(?=iVBORw0KGg|/9j/|R0lGOD|UklGR)")


@dataclass(frozen=True, slots=True)
class Amendment:
    """A named repair of a refused request."""

    name: str
    description: str
    # Returns the very same draft if the error is not one that it can do anything about.
    repair: Callable[[Draft, GatewayError], Draft]
    # How often it may act on one request.
    repeats: int


def _with_cap_that_fits(draft: Draft, error: GatewayError) -> Draft:
    overflow = overflow_in(error)
    if overflow is None:
        return draft
    room = overflow.limit - overflow.prompt
    fields = ("max_completion_tokens", draft.format.token_cap_field)
    caps = {field: room for field in fields if (draft.body.get(field) or 0) > room}
    return draft.edit(**caps) if caps and room > 0 else draft


def _with_note_for_image(draft: Draft, error: GatewayError) -> Draft:
    place = _IMAGE_ERROR.match(error.message)
    if not (place and draft.format.history_field):
        return draft
    item = draft.history[int(place["item"]) :][:1]
    urls = [url for part in _parts_of(draft, item) if (url := _image_url(part))]
    if place["image"]:
        suspects = urls[int(place["image"]) :][:1]
    else:
        # The error names only the message.
        suspects = [url for url in urls if _looks_wrong(url)] or urls
    return _with_notes(draft, {hash(url) for url in suspects})


TRUNCATED = Amendment(
    "truncated",
    'With `truncation: "auto"`, asks again without the oldest turns if the context overflows.',
    without_oldest_turns,
    # Each of a request's 20 documents may end a step.
    repeats=32,
)
CAP_TO_FIT = Amendment(
    "cap-to-fit",
    "Asks again with a cap of the room that is left, if only the token cap overflows the context.",
    _with_cap_that_fits,
    repeats=1,
)
REFUSED_IMAGE = Amendment(
    "refused-image",
    "Puts a note for an image that DeepSeek refuses, unless it is in the user's newest message.",
    _with_note_for_image,
    repeats=20,
)
AMENDMENTS = (TRUNCATED, CAP_TO_FIT, REFUSED_IMAGE)


class RefusedImages:
    """The hashes of images that were refused, so that a later turn is not sent in vain.

    An owner is one caller at one upstream. Those who have been idle for longest are forgotten.
    """

    def __init__(self) -> None:
        self._by_owner: dict[Hashable, set[int]] = {}

    def learn(self, owner: Hashable, refused: Draft, amended: Draft) -> None:
        """Remember the images that an amendment has taken out of a request."""
        new = _image_hashes(refused) - _image_hashes(amended)
        known = self._by_owner.pop(owner, set())
        if len(known) + len(new) > MAX_IMAGES_OF_AN_OWNER:
            known = set()
        self._by_owner[owner] = known | new
        if len(self._by_owner) > MAX_OWNERS:
            del self._by_owner[next(iter(self._by_owner))]

    def left_out_of(self, owner: Hashable, draft: Draft) -> Draft:
        """Return a request with a note for each image that is known to be refused."""
        if owner not in self._by_owner or "parts" not in draft.traits:
            return draft
        known = self._by_owner[owner] = self._by_owner.pop(owner)
        amended = _with_notes(draft, known)
        return draft if amended is draft else amended.with_changes(REFUSED_IMAGE.name)


def _with_notes(draft: Draft, hashes: Container[int]) -> Draft:
    """Put a note for these images. The user is told of one that they have only just sent."""
    questions = (
        position
        for position, item in enumerate(draft.history)
        if item.get("role") == "user" and not is_context(draft, item)
    )
    newest = max(questions, default=-1)
    is_answered = newest < 0 or draft.last_answer_position > newest
    spared = None if is_answered else draft.history[newest]
    note = draft.dialect.text_part(_IMAGE_NOTE)

    def edit(part: JSON, item: JSON) -> JSON:
        url = _image_url(part)
        return note if url and item is not spared and hash(url) in hashes else part

    return draft.edit_parts(edit)


def _parts_of(draft: Draft, items: list[JSON]) -> list[JSON]:
    places = draft.dialect.part_lists(items)
    return [part for position, field in places for part in items[position][field]]


def _image_hashes(draft: Draft) -> set[int]:
    return {hash(url) for url in map(_image_url, _parts_of(draft, draft.history)) if url}


def _image_url(part: JSON) -> str | None:
    url = part.get("image_url") or part.get("file_data")
    if isinstance(url, dict):
        url = url.get("url")
    return url if isinstance(url, str) else None


def _looks_wrong(url: str) -> bool:
    if url.lower().startswith("http"):
        return False
    header = _KNOWN_IMAGE.match(url)
    try:
        return not (header and binascii.a2b_base64(url[header.end() :], strict_mode=True))
    except ValueError:
        return True
