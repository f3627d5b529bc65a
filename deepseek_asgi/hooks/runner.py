"""Calls the hooks, under their deadline. It is imported only by a gateway that has one."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio
from starlette.exceptions import HTTPException

from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import CLIENT_GONE, GatewayError, Refusal
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.hooks.answer import Answer, answers_of
from deepseek_asgi.hooks.client_text import TextMapper, newest_user_texts
from deepseek_asgi.hooks.loading import load_hook
from deepseek_asgi.hooks.threads import HookThreads
from deepseek_asgi.hooks.turn import Edits, Turn
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.usage.record import Usage

logger = logging.getLogger("deepseek_asgi")

# A hook's own call through the gateway passes the hooks too, and could do so for ever.
MAX_NESTING = 3
SHUTDOWN_SECONDS = 3.0


class Hooks:
    """A gateway's hooks. Each is a function, a `module:function` name, or None."""

    def __init__(self, before: object, after: object, timeout: float) -> None:
        self.before = load_hook("before", before, "turn")
        self.after = load_hook("after", after, "turn", "answer")
        self.before_threads = HookThreads(makes_every_call=False)
        # An audit must not lose the answers that came while its database was slow.
        self.after_threads = HookThreads(makes_every_call=True)
        self._timeout = timeout
        self._nesting = ContextVar("nesting", default=0)
        self._tasks: set[asyncio.Task[GatewayError | None]] = set()

    def begin(self, run_id: str, caller: Caller, draft: Draft, route: str) -> "RunHooks":
        """Make the turn for a request whose model has been resolved."""
        if self._nesting.get() >= MAX_NESTING:
            message = (
                "A hook keeps calling the gateway, which calls the hook. Make such calls as a "
                "caller of their own, and have the hook return at once for that caller."
            )
            logger.error("%s: %s", run_id, message)
            raise GatewayError(500, message, code="hook_failed").forbid_retry()
        return RunHooks(self, run_id, caller, draft, route)

    async def before_items(self, run_id: str, caller: Caller, items: list[JSON]) -> list[JSON]:
        """Call `before` for items that are added to a conversation, and return them with its edits.

        No model is asked yet, so the turn names none, and `after` has nothing to see.
        """
        draft = Draft(RESPONSES, {"model": "", "input": items})
        passed = await self.begin(run_id, caller, draft, "conversations").before(draft)
        return passed.history

    @contextmanager
    def guard(self, run_id: str, name: str) -> Iterator[None]:
        """Run a hook under its deadline, and turn any failure into the client's error."""
        token = self._nesting.set(self._nesting.get() + 1)
        deadline = anyio.current_time() + self._timeout
        try:
            with anyio.fail_after(self._timeout) as scope:
                yield
            if anyio.current_time() > deadline:
                raise TimeoutError("The hook blocked the event loop, or ignored its cancellation.")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            # Any other cancellation is the hook's own, as from awaiting a task that was cancelled.
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            refusal = _as_refusal(error)
            if refusal:
                raise refusal from None
            is_late = scope.cancel_called or anyio.current_time() > deadline
            problem = f"took over {self._timeout:g} s (hook_timeout)" if is_late else "failed"
            logger.exception("%s: the %s hook %s", run_id, name, problem)
            message = f"The gateway's {name} hook {problem}. Its log has the cause, under {run_id}."
            raise GatewayError(500, message, code="hook_failed") from None
        finally:
            self._nesting.reset(token)

    def track(self, task: "asyncio.Task[GatewayError | None]") -> None:
        """Keep a task that may outlive its run, so that closing can wait for it."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        """Give the calls of `after` that are under way a moment to finish."""
        loop = asyncio.get_running_loop()
        tasks = [*self._tasks, *self.after_threads.tasks]
        pending = [task for task in tasks if task.get_loop() is loop]
        if pending:
            await asyncio.wait(pending, timeout=SHUTDOWN_SECONDS)


class RunHooks:
    """The hooks' part in one run. `after` is called once for each answer, if `before` passed."""

    def __init__(self, hooks: Hooks, run_id: str, caller: Caller, draft: Draft, route: str) -> None:
        self._hooks = hooks
        self._run_id = run_id
        self._format = draft.format
        self._edits = Edits()
        self._turn = Turn(
            request_id=run_id,
            caller=caller,
            route=route,
            model=draft.body["model"],
            user_texts=newest_user_texts(draft),
            edits=self._edits,
        )
        self._after_task: asyncio.Task[GatewayError | None] | None = None

    @property
    def context(self) -> str:
        """The context that `before` has added."""
        return "\n\n".join(self._edits.contexts)

    @property
    def holds_stream(self) -> bool:
        """Whether `before` has asked for the stream to be held."""
        return self._edits.holds_stream

    async def before(self, draft: Draft) -> Draft:
        """Call `before`, and return the client's own request as it has changed it."""
        edits = self._edits
        threads = self._hooks.before_threads
        try:
            if self._hooks.before:
                with self._hooks.guard(self._run_id, "before"):
                    _raise_if_error(await threads.call(self._hooks.before, self._turn))
                    if edits.mappings:
                        # In a thread, since the texts may be many and the function slow.
                        body = await threads.call(TextMapper(self._map_text).request, draft.body)
                        draft = draft.replace(body=body)
        finally:
            edits.is_final = True
        if edits.model:
            draft = draft.edit(model=edits.model)
        return draft.replace(hidden_instructions="\n\n".join(edits.instructions))

    def _map_text(self, text: str) -> str:
        if self._edits.is_final:
            # The run has ended without this thread, whose result no one will read.
            return text
        for mapping in self._edits.mappings:
            text = mapping(text)
        return text

    def start_after(
        self, reply: ReplyBuilder | None, get_usage: Callable[[], Usage], error: GatewayError | None
    ) -> None:
        """Begin to call `after`, unless that is done already.

        It has a task of its own, so that a client can't avoid an audit by leaving.
        """
        if self._hooks.after and self._after_task is None:
            # Lazy, so that nothing here can fail the run's ending.
            answers = answers_of(self._format, reply, get_usage(), error)
            self._after_task = asyncio.create_task(self._call_after(self._hooks.after, answers))
            self._hooks.track(self._after_task)

    async def finish(self) -> GatewayError | None:
        """Wait for `after`, and return its refusal if it has one."""
        if self._after_task is None:
            return None
        return await asyncio.shield(self._after_task)

    async def _call_after(
        self, after: Callable[..., object], answers: Iterator[Answer]
    ) -> GatewayError | None:
        refusal = None
        for answer in answers:
            try:
                with self._hooks.guard(self._run_id, "after"):
                    _raise_if_error(await self._hooks.after_threads.call(after, self._turn, answer))
            except GatewayError as error:
                # The answer has been paid for, so an SDK must not retry.
                refusal = refusal or error.as_final()
        return refusal


def _raise_if_error(result: object) -> None:
    """Take `return GatewayError(...)` for the `raise` that was meant."""
    if isinstance(result, Exception):
        raise result


def _as_refusal(error: BaseException) -> Refusal | None:
    """Return the refusal that a hook meant by raising an error, or None if it crashed."""
    if isinstance(error, ExceptionGroup):
        # From checks that ran side by side in a task group.
        refusals = [_as_refusal(each) for each in error.exceptions]
        return refusals[0] if all(refusals) else None
    if isinstance(error, HTTPException):
        error = GatewayError(error.status_code, str(error.detail), headers=error.headers)
    if not isinstance(error, GatewayError):
        return None
    # With any other status, the client would take it for an answer or get no reply.
    if error.status not in range(400, 600) or error.status == CLIENT_GONE:
        return None
    return Refusal(
        error.status, error.message, code=error.code, param=error.param, headers=error.headers
    )
