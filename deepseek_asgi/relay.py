"""From a repaired request to its answer, through one upstream."""

import asyncio
import re
from contextlib import aclosing, suppress

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from deepseek_asgi.backends.protocol import Backend, Batches, Call, Context
from deepseek_asgi.errors import GatewayError, malformed_answer
from deepseek_asgi.formats.base import text_of
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.reply import Reader
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.validation import Validator

SCHEMA_RETRIES = 2

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Relay:
    def __init__(
        self, backend: Backend, request: JSON, draft: Draft, context: Context, validator: Validator
    ) -> None:
        self.backend = backend
        self.draft = draft
        self.context = context
        self.answer = draft.format.answer_type(request, draft.tool_view)
        self.calls: list[tuple[Call, Reader]] = []
        # The backend's own name for the conversation up to the first choice, if it has one.
        self.thread: object = None
        self._validator = validator

    def events(self) -> Batches:
        """The client's events, short of the closing ones. A whole reply has none."""
        parts = [self._part(index, fields) for index, fields in enumerate(self.draft.parts)]
        return parts[0] if len(parts) == 1 else _merged(parts)

    def has_output(self) -> bool:
        return any(reader.output_size() for _, reader in self.calls)

    async def finish(self) -> None:
        async for _ in self.events():
            pass

    async def _part(self, index: int, fields: JSON) -> Batches:
        body = self.draft.body | fields
        is_stream = bool(body.get("stream"))
        for retries_left in reversed(range(1 if is_stream else 1 + SCHEMA_RETRIES)):
            call = Call(self.draft.format.path, body, self.context, self.draft.beta)
            reader = self.answer.reader(index)
            self.calls.append((call, reader))
            try:
                async with aclosing(self.backend.send(call)) as batches:
                    async for batch in batches:
                        if not is_stream:
                            reader.read_whole(batch[0])
                        elif ready := reader.read_events(batch):
                            # Each generator below would hold the events for as long as we wait.
                            batch.clear()
                            yield ready
                reader.end()
                text = reader.final_text() if self.draft.answer_schema is not None else None
            except (LookupError, TypeError, AttributeError) as error:
                raise malformed_answer("a field is missing or of the wrong type") from error
            if index == 0:
                self.thread = call.thread
            if text and not is_stream and (fenced := _CODE_FENCE.fullmatch(text.strip())):
                reader.replace_final_text(text := fenced[1].strip())
                self.context.changes.append("code-fence")
            if text is None or not (validation_error := await self._validation_error(text)):
                return
            if not retries_left:
                message = f"The model's answer does not fit the output schema: {validation_error}"
                raise GatewayError(502, message, code="schema_mismatch").forbid_retry()
            self.context.changes.append("schema-retry")
            body = self._with_correction(body, text, validation_error)

    async def _validation_error(self, text: str) -> str | None:
        last = self.draft.history[-1] if self.draft.history else {}
        opening = text_of(last.get("content")) if last.get("prefix") else ""
        return await self._validator.validation_error(
            self.draft.answer_schema or {}, opening + text
        )

    def _with_correction(self, body: JSON, text: str, validation_error: str) -> JSON:
        dialect = self.draft.dialect
        history = dialect.history(body)
        if history and history[-1].get("prefix"):
            # A prefix has to stay last, so all that can be done is to ask again.
            return body
        complaint = f"That answer does not fit the JSON Schema: {validation_error}"
        complaint += "\nGive the corrected JSON."
        correction = [
            {"role": "assistant", "content": text},
            {"role": "user", "content": complaint},
        ]
        return {**body, dialect.history_field: [*history, *correction]}


async def _merged(parts: list[Batches]) -> Batches:
    """Run the parts at once. The stream has no buffer, so each still waits for the client."""
    sender, receiver = anyio.create_memory_object_stream[list[JSON] | Exception]()
    # Plain tasks, since a generator must not yield inside a task group.
    with sender:
        senders = [sender.clone() for _ in parts]
    tasks = [asyncio.create_task(_pump(*pair)) for pair in zip(parts, senders, strict=True)]
    try:
        async for batch in receiver:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        for task, each in zip(tasks, senders, strict=True):
            task.cancel()
            each.close()
        receiver.close()


async def _pump(part: Batches, sender: MemoryObjectSendStream[list[JSON] | Exception]) -> None:
    with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        try:
            async with aclosing(part):
                async for batch in part:
                    await sender.send(batch)
        except Exception as error:
            await sender.send(error)
