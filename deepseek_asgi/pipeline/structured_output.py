"""Holds an answer to the request's JSON Schema, where the upstream can't."""

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.pipeline.validation import Validator
from deepseek_asgi.repairs.draft import Draft

MAX_CORRECTIONS = 2


class SchemaCheck:
    """Validates the answers for one choice, and says how to ask again."""

    def __init__(self, validator: Validator, draft: Draft) -> None:
        self._validator = validator
        self._draft = draft
        self._corrections = 0

    async def correction(self, body: JSON, text: str | None) -> JSON | None:
        """Return the request to ask again with, or None if the answer passes.

        `text` is the answer's final text, if it has one. A wrong one that can't be asked for again
        raises.
        """
        schema = self._draft.answer_schema
        if schema is None or text is None:
            return None
        prefix = self._prefix()
        problem = await self._validator.validation_error(schema, (prefix or "") + text)
        if problem is None:
            return None
        # A stream can't take text back, but it can go on after reasoning or blanks.
        is_too_late = body.get("stream") and text.strip()
        if is_too_late or self._corrections == MAX_CORRECTIONS:
            message = f"The model's answer does not fit the output schema: {problem}"
            raise GatewayError(502, message, code="schema_mismatch").forbid_retry()
        self._corrections += 1
        if prefix is not None:
            # A prefix has to stay last, so all that can be done is to ask again.
            return body
        complaint = f"That answer does not fit the JSON Schema: {problem}\nGive the corrected JSON."
        dialect = self._draft.dialect
        history = [
            *dialect.history(body),
            {"role": "assistant", "content": text},
            {"role": "user", "content": complaint},
        ]
        return {**body, dialect.history_field: history}

    def _prefix(self) -> str | None:
        """Return the start of the answer, if the request gave one for the model to continue."""
        history = self._draft.history
        if history and history[-1].get("prefix"):
            return text_of(history[-1].get("content"))
        return None
