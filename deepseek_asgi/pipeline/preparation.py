"""`Preparation`: a run's steps from the client's body to a request that can be dispatched.

read -> before -> resolve the model -> recall -> cut at a compaction -> add the host's context
"""

from functools import partial
from typing import TYPE_CHECKING

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.estimates import prompt_tokens
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.compaction import ITEM_TYPE, TRIGGER_TYPE
from deepseek_asgi.formats.shapes import Shape
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators import TranslatedRequest
from deepseek_asgi.pipeline.history import StoredThread
from deepseek_asgi.pipeline.resources import Resources
from deepseek_asgi.repairs import additions
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.text_files import with_files_as_text
from deepseek_asgi.repairs.trail import HOOK, ROUTE, SUMMARY, Trail

if TYPE_CHECKING:
    from deepseek_asgi.hooks.runner import Hooks, RunHooks
    from deepseek_asgi.pipeline import Pipeline
    from deepseek_asgi.pipeline.compaction import Compaction
    from deepseek_asgi.pipeline.run import Run, Source, Step


class Preparation:
    """Prepares one run's request. If a step fails, the attributes show how far it came."""

    def __init__(self, pipeline: "Pipeline", resources: Resources) -> None:
        # The client's own request, and then that with its model resolved and its history recalled.
        self.request: JSON = {}
        self.draft: Draft | None = None
        self.reply: ReplyBuilder | None = None
        # Set once `before` has passed the request.
        self.hooks: RunHooks | None = None
        # Set if the request asks for a compaction, or has the item of one.
        self.compaction: Compaction | None = None
        # What gives the answer, if that is not simply one call to the upstreams.
        self.source: Source | None = None
        # Adds what the request asks for to a whole answer's reply, before that is stored.
        self.finish_reply: Step | None = None
        self.thread = StoredThread()
        # The inspector sets this as the run starts.
        self.trail: Trail | None = None
        self._pipeline = pipeline
        self._resources = resources
        # The changes that were made before there was a draft.
        self._early_changes: tuple[str, ...] = ()
        self._translated_from: str | None = None

    def changes(self) -> list[str]:
        """Return the names of the changes that hold for every upstream."""
        names = [*self._early_changes, *(self.draft.changes if self.draft else ())]
        return names + self.compaction.changes if self.compaction else names

    async def decode(self, body: bytes, shape: type[Shape]) -> JSON:
        """Read a request that is not to be prepared as it is."""
        decoded = await self._resources.paced(
            self._pipeline.repairer.decode(body, shape, self.trail)
        )
        self._early_changes += decoded.changes
        return decoded.request

    async def read_items(self, items: list[JSON]) -> list[JSON]:
        """Return Responses items that come without a request as a model is to read them."""
        draft = Draft(RESPONSES, {"input": items})
        draft = await self._resources.paced(with_files_as_text(draft, "items"))
        self._early_changes += draft.changes
        return draft.history

    async def translate(self, format_name: str, steps: Steps[TranslatedRequest]) -> bytes:
        """Return the body to prepare, for a request in a format that the pipeline lacks."""
        translated = await self._resources.paced(steps)
        self._early_changes += translated.changes
        self._translated_from = format_name
        await self._resources.pause_if_large()
        return encode(translated.body)

    async def prepare(
        self, run: "Run", format: Format, body: bytes, overrides: JSON | None
    ) -> None:
        """Take all the steps."""
        hooks = self._pipeline.hooks
        draft = await self._resources.paced(self._read(format, body))
        if overrides:
            draft = draft.edit(**overrides).caused_by(ROUTE)
        if hooks:
            draft = await self._pass_before(run, hooks, draft)
        self.request = draft.body
        self.reply = format.reply_builder(self.request)
        self.reply.keeps_partial_output |= bool((hooks and hooks.after) or self.trail)
        if self.reply.comparison_id and format in self._pipeline.histories:
            from deepseek_asgi.pipeline.cache_diagnosis.stored import add_diagnostics

            self.finish_reply = partial(add_diagnostics, run, self._pipeline)

        draft = await self._recall(run, draft)
        self.draft = additions.with_context(draft, self.hooks.context) if self.hooks else draft

    async def estimate_prompt(self, run: "Run", format: Format, body: bytes) -> int:
        """Return the tokens that a request would take. No model sees it, and so no hook does."""
        draft = await self._recall(run, await self._resources.paced(self._read(format, body)))
        if self.compaction:
            draft = await self.compaction.opened(draft)
        return await self._resources.paced(prompt_tokens(format, draft.body))

    def _read(self, format: Format, body: bytes) -> Steps[Draft]:
        history = self._pipeline.histories.get(format)
        draft = yield from self._pipeline.repairer.read(
            format,
            body,
            prefixes=history.prefixes(self._resources.caller_id, format) if history else (),
            translated_from=self._translated_from,
            trail=self.trail,
        )
        yield
        yield from self._resources.weigh(draft)
        return draft

    async def _pass_before(self, run: "Run", hooks: "Hooks", draft: Draft) -> Draft:
        # For the record of a request that the hook refuses.
        self.draft = self._resolve_model(draft)
        route = draft.translated_from or draft.format.name
        run_hooks = hooks.begin(run.id, run.caller, self.draft, route)
        passed = await run_hooks.before(draft)
        self.hooks = run_hooks
        if passed.body is not draft.body:
            await self._resources.paced(self._resources.weigh(passed))
        return passed.caused_by(HOOK)

    def _resolve_model(self, draft: Draft) -> Draft:
        return self._pipeline.repairer.resolve_model(draft, self._pipeline.failover.first_profile)

    async def _recall(self, run: "Run", draft: Draft) -> Draft:
        """Resolve the model, and add the history that the request goes on from."""
        draft = self.draft = self._resolve_model(draft)
        run.quota.check_model(draft.body["model"])
        history = self._pipeline.histories.get(draft.format)
        if history:
            self.draft, self.thread = await history.recall(run.as_owner(), draft)
            if self.draft.history is not draft.history:
                await self._resources.paced(self._resources.weigh(self.draft))
        if _involves_compaction(self.draft):
            return await self._cut_at_compaction(self.draft)
        return self.draft

    async def _cut_at_compaction(self, draft: Draft) -> Draft:
        from deepseek_asgi.pipeline.compaction import Compaction

        keys = self._pipeline.compaction_keys()
        is_private = self._pipeline.hooks is not None
        self.compaction = Compaction(keys, self._resources, is_private=is_private)
        self.source = self.source or self.compaction.generate
        return (await self.compaction.prepare(draft)).caused_by(SUMMARY)


def _involves_compaction(draft: Draft) -> bool:
    if draft.format is not RESPONSES:
        return False
    has_items = ITEM_TYPE in draft.item_types or TRIGGER_TYPE in draft.item_types
    return has_items or bool(draft.body.get("context_management"))
