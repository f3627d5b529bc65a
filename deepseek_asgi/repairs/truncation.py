"""`truncation: "auto"`: leaves out the oldest turns of a request that overflows the context.

They go in steps of a quarter of the context, each measured from where the last one ended. So the
cuts depend only on a history's start, and a later turn gets the same prompt with no state kept.
"""

from itertools import pairwise

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.estimates import item_tokens
from deepseek_asgi.formats.inline_files import FILE_PARTS
from deepseek_asgi.formats.overflow import overflow_in
from deepseek_asgi.repairs.additions import is_context
from deepseek_asgi.repairs.cache import is_reminder
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.summaries import is_summary, summary_request

STEPS_IN_A_CONTEXT = 4
# An answer needs no more room than this share of the context. `cap-to-fit` lowers a larger cap.
ANSWER_SHARE = 1 / 16


def without_oldest_turns(draft: Draft, error: GatewayError) -> Draft:
    """Take as many steps as the error shows to be needed, or one if it gives no figures."""
    if not draft.may_truncate or error.code != "context_length_exceeded":
        return draft
    has_tools = bool(draft.body.get("tools"))
    sizes = [item_tokens(item, with_reasoning=has_tools) for item in draft.history]
    overflow = overflow_in(error)
    if overflow:
        cap = draft.body.get(draft.format.token_cap_field) or 1
        excess = overflow.prompt + min(cap, overflow.limit * ANSWER_SHARE) - overflow.limit
        # In our own measure. Too few steps cost only another refusal, which is free.
        needed = excess * min(1, sum(sizes) / max(1, overflow.prompt))
        step = overflow.limit // STEPS_IN_A_CONTEXT
    else:
        needed = 1
        step = 2 ** sum(sizes).bit_length() // (2 * STEPS_IN_A_CONTEXT)

    with_files = {place.position for place in draft.parts_of_type(FILE_PARTS)}
    dropped: set[int] = set()
    in_this_step = 0
    for turn in _droppable_turns(draft):
        if needed <= 0:
            break
        dropped.update(turn)
        if not with_files.isdisjoint(turn):
            # Only the upstream knows how much that has freed.
            break
        in_this_step += sum(sizes[position] for position in turn)
        if in_this_step >= step:
            needed -= in_this_step
            in_this_step = 0
    return draft.with_history([item for at, item in enumerate(draft.history) if at not in dropped])


def _droppable_turns(draft: Draft) -> list[list[int]]:
    """Return the positions of each turn's items, oldest first.

    A turn is a question with all that answers it. The newest question stays, but an agent may have
    filled the context since. So each round of its tool loop, but the last, counts as a turn too.
    """
    history = draft.history
    dialect = draft.dialect

    def is_question(at: int) -> bool:
        return history[at].get("role") == "user" and not is_context(draft, history[at])

    positions = [at for at, item in enumerate(history) if not _always_stays(item)]
    questions = []
    rounds: list[int] = []
    for before, at in pairwise(positions):
        if is_question(at) and not is_question(before):
            questions.append(at)
            rounds = []
        elif dialect.is_by_model(history[at]) and not dialect.is_by_model(history[before]):
            rounds.append(at)
    droppable = set(positions)
    spans = [*pairwise([0, *questions]), *pairwise(rounds)]
    return [[at for at in range(start, end) if at in droppable] for start, end in spans]


def _always_stays(item: JSON) -> bool:
    is_instruction = item.get("role") in ("system", "developer") or is_reminder(item)
    is_for_compaction = is_summary(item) or item == summary_request()
    return is_instruction or is_for_compaction or item.get("type") == "additional_tools"
