"""Repairs of answers. They are filters on the upstream's decoded answer, in its own format.

`table.py` lists the rules, and `repair.py` applies them to text and calls, whatever the format.
`chat.py` and `responses.py` read those out of each format, and write them back.
"""

from collections.abc import Sequence

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.answers.chat import ChatRepairs
from deepseek_asgi.repairs.answers.code_fence import CodeFence
from deepseek_asgi.repairs.answers.filter import RepairFilter
from deepseek_asgi.repairs.answers.repair import AnswerRepair
from deepseek_asgi.repairs.answers.responses import ResponsesRepairs
from deepseek_asgi.repairs.answers.sparse_responses import SparseResponses
from deepseek_asgi.repairs.answers.table import CODE_FENCE, Fault
from deepseek_asgi.repairs.draft import Draft


def repair_filter(draft: Draft, earlier_faults: Sequence[Fault], sent: str) -> RepairFilter | None:
    """Return the filter that applies the table to one attempt, if the table applies to it."""
    has_one_choice = (draft.body.get("n") or 1) == 1
    if not (draft.profile.has_answers_repaired and draft.format.history_field and has_one_choice):
        return None
    repair = AnswerRepair(draft, earlier_faults, sent)
    return ChatRepairs(repair) if draft.format is CHAT else ResponsesRepairs(repair)


def answer_filters(draft: Draft, repairs: RepairFilter | None) -> list[AnswerFilter]:
    """Return all the filters for one attempt at a repaired request, in their order."""
    filters: list[AnswerFilter] = []
    if draft.profile.has_sparse_responses and draft.format is RESPONSES:
        filters.append(SparseResponses(draft.body.get("max_output_tokens")))
    if repairs:
        filters.append(repairs)
    if draft.answer_schema is not None and CODE_FENCE.name not in draft.policy.disabled:
        filters.append(CodeFence(draft.dialect))
    return filters
