"""Repairs of answers. Each is a filter on the upstream's decoded answer, in its own format."""

import re

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.sparse_responses import SparseResponses

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def answer_repairs(draft: Draft) -> list[AnswerFilter]:
    """Return the filters for one attempt at a repaired request."""
    filters: list[AnswerFilter] = []
    if draft.profile.has_sparse_responses and draft.format is RESPONSES:
        filters.append(SparseResponses(draft.body.get("max_output_tokens")))
    if draft.answer_schema is not None:
        filters.append(CodeFence(draft.dialect))
    return filters


class CodeFence(AnswerFilter):
    """Takes a code fence off a whole answer that has to be JSON."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def whole(self, reply: JSON) -> JSON:
        text = self._dialect.final_text(reply) or ""
        fenced = _CODE_FENCE.fullmatch(text.strip())
        if fenced is None:
            return reply
        self.changes = ("code-fence",)
        return self._dialect.with_final_text(reply, fenced[1].strip())
