"""The repair of JSON that the model put in a code fence."""

import re

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.repairs.answers.table import CODE_FENCE

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class CodeFence(AnswerFilter):
    """Takes a code fence off a whole answer that has to be JSON."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def whole(self, reply: JSON) -> JSON:
        text = self._dialect.final_text(reply) or ""
        fenced = _CODE_FENCE.fullmatch(text.strip())
        if fenced is None:
            return reply
        self.changes = (CODE_FENCE.name,)
        return self._dialect.with_final_text(reply, fenced[1].strip())
