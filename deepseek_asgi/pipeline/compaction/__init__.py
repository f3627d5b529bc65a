"""Compaction: the model's own summary takes the place of a history. It is imported at first use.

A request asks for it with a `compaction_trigger`, which `POST /responses/compact` adds, or by
passing a threshold of `context_management`. Either way the reply begins with one item, which holds
the summary itself. So no store is needed to open it.
"""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Protocol

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.estimates import item_tokens, prompt_tokens
from deepseek_asgi.formats.limits import check_values
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.compaction import ITEM_TYPE, TRIGGER_TYPE
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.tokens import sum_usage
from deepseek_asgi.pipeline.compaction import history, summary
from deepseek_asgi.pipeline.compaction.envelope import Envelope
from deepseek_asgi.pipeline.compaction.progress import Progress
from deepseek_asgi.pipeline.resources import Resources
from deepseek_asgi.repairs.draft import Draft

# Four fifths of DeepSeek's context, so that a summary still fits if the estimate is low.
DEFAULT_THRESHOLD = 800_000

# A summary is not worth its price unless it replaces this share of the threshold.
LEAST_SHARE = 0.25


class Upstreams(Protocol):
    """What a compaction needs of its run."""

    async def check(self, draft: Draft) -> None:
        """Raise if the gateway itself would refuse a request."""

    async def ask(self, draft: Draft, reply: ReplyBuilder) -> Batches:
        """Return the events of the answer to a request."""


class Compaction:
    """The part that compaction has in one run.

    `is_private` says that the client must not read a summary, since the host adds to the prompt
    or checks what the model writes.
    """

    def __init__(self, keys: Sequence[str], resources: Resources, *, is_private: bool) -> None:
        # The names of the changes that it has made.
        self.changes: list[str] = []
        self._envelope = Envelope(keys)
        self._resources = resources
        self._is_private = is_private
        # The contents of the items that have been opened, and the JSON values in all of them.
        self._contents: dict[str, JSON] = {}
        self._values = 0
        self._is_triggered = False
        self._threshold: float | None = None

    async def prepare(self, draft: Draft) -> Draft:
        """Note what a request asks for, and return it as it is to be stored."""
        draft = self._take_trigger(self._take_threshold(draft))
        split = await self._split(draft)
        # A conversation stores each turn's own items, and keeps them until they are deleted.
        return split.shortened() if split and not draft.is_in_conversation else draft

    def _take_threshold(self, draft: Draft) -> Draft:
        entries = draft.body.get("context_management") or ()
        ours = [entry for entry in entries if entry["type"] == ITEM_TYPE]
        if not ours:
            return draft
        self._threshold = min(entry.get("compact_threshold") or DEFAULT_THRESHOLD for entry in ours)
        others = [entry for entry in entries if entry["type"] != ITEM_TYPE]
        return draft.edit(context_management=others or None)

    def _take_trigger(self, draft: Draft) -> Draft:
        own_items = draft.history[draft.recalled_count :]
        if not own_items or own_items[-1].get("type") != TRIGGER_TYPE:
            return draft
        if len(draft.history) == 1:
            raise bad_request("There is nothing to compact. Send the history as 'input'.", "input")
        self._is_triggered = True
        return draft.with_history(draft.history[:-1])

    async def opened(self, draft: Draft) -> Draft:
        """Return a request with its summary in the place of the item that holds it."""
        split = await self._split(draft)
        if split is None:
            return draft
        opened = split.opened()
        await self._resources.paced(self._resources.weigh(opened))
        return opened

    async def retained(self, draft: Draft) -> list[JSON]:
        """Return the messages that a client is to keep beside a summary of this request."""
        split = await self._split(draft)
        return history.retained(split.messages() if split else draft.history)

    async def _split(self, draft: Draft) -> history.Split | None:
        if ITEM_TYPE not in draft.item_types:
            return None
        return await self._resources.paced(history.split(draft, self._open))

    def _open(self, item: JSON) -> Steps[JSON]:
        content = item["encrypted_content"]
        if content not in self._contents:
            self._contents[content] = yield from self._envelope.open(item)
            yield
            self._values += measure(self._contents[content]).values
            check_values(self._values)
        return self._contents[content]

    async def generate(self, draft: Draft, reply: ReplyBuilder, upstreams: Upstreams) -> Batches:
        """Yield the events of a compaction if one is due, and then those of any answer."""
        assert isinstance(reply, ResponsesReply)
        opened = await self.opened(draft)
        plan = await self._resources.paced(self._plan(opened))
        if plan:
            if not self._is_triggered:
                await upstreams.check(opened)
            self.changes.append("compaction")
            progress = Progress(reply)
            async with aclosing(self._summarise(*plan, reply, progress, upstreams)) as batches:
                async for events in batches:
                    yield events
            if self._is_triggered:
                return
            # As the next turn will have it, so that the cache hits then.
            opened = await self.opened(draft.with_history([*draft.history, progress.item]))
        try:
            async with aclosing(await upstreams.ask(opened, reply)) as batches:
                async for events in batches:
                    yield events
        except GatewayError as error:
            if plan:
                # Each retry by an SDK would pay for the summary again.
                error.forbid_retry()
            raise

    def _plan(self, draft: Draft) -> Steps[tuple[Draft, JSON] | None]:
        """Return the request to summarise and the item's other contents, if a summary is due."""
        if self._is_triggered:
            return draft, {}
        if self._threshold is None or not draft.turns:
            return None
        if (yield from prompt_tokens(RESPONSES, draft.body)) <= self._threshold:
            return None
        end = len(draft.history) - history.unanswered_count(draft.history)
        answered = draft.history[:end]
        question = draft.history[end:]
        if not history.fits_an_item(question):
            # The next turn can summarise it.
            return None
        is_new_question = any(item.get("role") == "user" for item in question)
        task = [] if is_new_question else history.task_in(answered)
        replaced_tokens = yield from history.summarisable_tokens(answered)
        saving = replaced_tokens - sum(map(item_tokens, task))
        if saving < self._threshold * LEAST_SHARE:
            return None
        contexts = tuple(context for context in draft.contexts if context.position < end)
        carried = {
            "replaces_all": True,
            "instructions": history.instructions(answered),
            "task": task,
            "question": question,
        }
        return draft.with_history(answered).replace(contexts=contexts), carried

    async def _summarise(
        self,
        draft: Draft,
        carried: JSON,
        reply: ResponsesReply,
        progress: Progress,
        upstreams: Upstreams,
    ) -> Batches:
        """Ask the model for a summary, and yield the events of the item that holds it."""
        is_sealed = self._is_private and self._envelope.can_seal
        if not is_sealed:
            # The client can read this summary, so the model must not have seen anything hidden.
            draft = draft.replace(hidden_instructions="", contexts=())
        request = summary.request_for(draft)
        usages = []
        # If the model calls a tool, it is asked again without tools. That misses the cache, so it
        # is not the first try.
        for attempt in (request, request.edit(tool_choice="none")):
            summary_reply = reply.for_side_call()
            async with aclosing(await upstreams.ask(attempt, summary_reply)) as batches:
                async for events in batches:
                    if shown := progress.sampled(events):
                        yield shown
            response = summary_reply.reply()
            usages.append(response.get("usage"))
            if text := summary.text_in(response):
                break
        else:
            raise summary.failed("called a tool")
        content = self._envelope.pack({"summary": text, **carried}, is_sealed=is_sealed)
        if events := progress.finish(content, {**response, "usage": sum_usage(usages)}):
            yield events
