"""Answers `comparison_response_id` with OpenAI's `prompt_cache_diagnostics`.

No prompt is stored for this. The earlier one is made anew from its response, through the same
repairs as the request that asks.
"""

import logging
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without_nulls
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.compaction import ITEM_TYPE
from deepseek_asgi.pipeline.cache_diagnosis.difference import Difference, first_difference
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section, outline_of
from deepseek_asgi.pipeline.compaction import Compaction
from deepseek_asgi.pipeline.history.basis import instructions_digest
from deepseek_asgi.pipeline.resources import Resources
from deepseek_asgi.repairs import additions
from deepseek_asgi.repairs.amendments import TRUNCATED
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.snapshots import PromptBasis, Snapshot
from deepseek_asgi.state.store import StoreError

if TYPE_CHECKING:
    from deepseek_asgi.pipeline import Pipeline
    from deepseek_asgi.pipeline.history.responses import ResponsesHistory
    from deepseek_asgi.pipeline.run import Run

logger = logging.getLogger("deepseek_asgi")

_REASONS = {
    "model": "model_changed",
    "user": "prompt_cache_key_changed",
    "effort": "reasoning_effort_changed",
    "instructions": "input_changed",
    "tools": "tools_changed",
    "format": "text_format_changed",
    "message": "input_changed",
}
# Stands for hidden instructions of which only the digest was kept.
_OTHER_INSTRUCTIONS = "\0"


class _Inconclusive(Exception):
    """The earlier prompt can't be made anew as it was."""


async def add_diagnostics(run: "Run", pipeline: "Pipeline") -> None:
    """Put the verdict into the reply of a run that has been answered."""
    reply = run.reply
    assert reply and reply.comparison_id, "the request has asked for a comparison"
    reply.add_diagnostics(await StoredComparison(run, pipeline).diagnostics(reply.comparison_id))


class StoredComparison:
    """Compares the prompt of a run that has been answered with that of a stored response."""

    def __init__(self, run: "Run", pipeline: "Pipeline") -> None:
        self._run = run
        self._pipeline = pipeline
        # Apart from the run's own, so that a large earlier request can't fail this one.
        self._resources = Resources(pipeline.buffers, pipeline.pacer, run.caller.id)
        self._owner = replace(run.as_owner(), reserve=self._resources.reserve)
        self._history = cast("ResponsesHistory", pipeline.histories[RESPONSES])

    async def diagnostics(self, response_id: str) -> JSON:
        """Return the verdict. A comparison that fails doesn't fail the answer."""
        try:
            snapshot = await self._history.find(self._owner, response_id)
            if snapshot is None:
                return {"type": "comparison_response_not_found"}
            return await self._compare_with(snapshot)
        except (_Inconclusive, StoreError, GatewayError):
            return {"type": "unavailable"}
        except Exception:
            logger.exception("%s: the prompt could not be compared", self._run.id)
            return {"type": "unavailable"}
        finally:
            self._resources.release()

    async def _compare_with(self, snapshot: Snapshot) -> JSON:
        run = self._run
        attempt = run.main_attempt
        basis = snapshot.basis
        is_truncated = TRUNCATED.name in run.changes()
        if is_truncated or not (attempt and run.draft and basis and basis.prompt_tokens):
            raise _Inconclusive
        earlier = additions.for_upstream(await self._rebuilt(run.draft, snapshot, basis))
        if self._pipeline.files:
            earlier = await self._pipeline.files.attach(run, earlier, may_upload=False)
        sent = await run.as_sent(earlier)
        difference = first_difference(
            await self._outline(sent, sent.body),
            await self._outline(sent, attempt.request.body or {}),
            # An exact position would let a client guess the host's hidden text, letter by letter.
            is_coarse=self._pipeline.hooks is not None,
        )
        if difference is None:
            return {"type": "cache_hit"}
        later_tokens = attempt.record().tokens.prompt
        return {
            "type": "cache_miss",
            "reason": self._reason(difference, snapshot),
            "cache_missed_tokens": difference.lost_tokens(basis.prompt_tokens, later_tokens),
            "comparison_reusable_tokens": basis.prompt_tokens,
        }

    async def _rebuilt(self, current: Draft, snapshot: Snapshot, basis: PromptBasis) -> Draft:
        """Return the earlier request as it stood once it was prepared."""
        response = snapshot.response or {}
        echoed = {
            "instructions": response.get("instructions"),
            "tools": [without_nulls(tool) for tool in response.get("tools") or ()] or None,
            "text": response.get("text"),
        }
        hidden = current.hidden_instructions
        if basis.instructions_digest != instructions_digest(hidden):
            hidden = _OTHER_INSTRUCTIONS if basis.instructions_digest else ""
        draft = Draft(
            RESPONSES,
            {**without_nulls(echoed), **basis.fields, "input": _input_of(snapshot)},
            hidden_instructions=hidden,
            contexts=snapshot.contexts,
            policy=current.policy,
            schema_checker=current.schema_checker,
        )
        draft, _ = await self._history.recall(self._owner, draft)
        if len(draft.remembered) < basis.restored_count:
            # Reasoning that was in the earlier prompt has expired since.
            raise _Inconclusive
        compaction = Compaction(self._pipeline.compaction_keys(), self._resources, is_private=True)
        return await compaction.opened(draft)

    async def _outline(self, sent: Draft, body: JSON) -> list[Section]:
        return await self._resources.paced(outline_of(sent.dialect, body))

    def _reason(self, difference: Difference, snapshot: Snapshot) -> str:
        run = self._run
        assert run.draft and run.reply
        items = [*run.draft.history, *(item for each in run.reply.outputs() for item in each)]
        is_compacted = _summaries(items) - _summaries(_input_of(snapshot))
        if is_compacted and difference.part == "message":
            return "context_compacted"
        return _REASONS[difference.part]


def _input_of(snapshot: Snapshot) -> list[JSON]:
    """Return the history that a response was an answer to, with any summary made on the way."""
    match snapshot.output:
        case [{"type": "compaction"} as summary, _, *_]:
            return [*snapshot.input, summary]
    return snapshot.input


def _summaries(items: list[JSON]) -> set[str]:
    return {str(item.get("encrypted_content")) for item in items if item.get("type") == ITEM_TYPE}
