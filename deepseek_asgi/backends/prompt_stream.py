"""Reads a user's prompt client, which may be synchronous or asynchronous."""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio

from deepseek_asgi.backends.timeouts import Timeouts
from deepseek_asgi.errors import GatewayError, UpstreamUnavailable, timed_out
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.tokens import Tokens

logger = logging.getLogger("deepseek_asgi")

CLOSE_SECONDS = 5.0
_END = object()


class PromptStream:
    """The `TextStream` of one call to a prompt client's `stream`."""

    changes: tuple[str, ...] = ()
    trace_id = None
    is_billed = False

    def __init__(
        self, stream: Callable[..., Any], prompt: str, thread_id: object, timeouts: Timeouts
    ) -> None:
        self._stream = stream
        self._prompt = prompt
        self._earlier_thread_id = thread_id
        self._timeouts = timeouts
        self._iterable: Any = None
        self._iterator: Any = None
        # A worker for this answer alone, started on first use. A slow client then holds up no other
        # work, and `close()` queues behind a `next()` that is still running.
        self._worker = ThreadPoolExecutor(1, "deepseek-asgi-prompt")
        self._context = contextvars.copy_context()
        self._is_sync = not (
            inspect.isasyncgenfunction(stream) or inspect.iscoroutinefunction(stream)
        )

    @property
    def will_count(self) -> bool:
        return hasattr(self._iterable, "usage")

    @property
    def usage(self) -> JSON | None:
        usage = getattr(self._iterable, "usage", None)
        if not isinstance(usage, dict) or not {"prompt_tokens", "completion_tokens"} <= set(usage):
            return None
        counts = Tokens.read(usage)
        return {"total_tokens": counts.prompt + counts.completion, **usage}

    @property
    def finish_reason(self) -> str:
        return getattr(self._iterable, "finish_reason", None) or "stop"

    @property
    def thread_id(self) -> object:
        thread_id = getattr(self._iterable, "conversation_id", None)
        if thread_id is None or thread_id == "":
            return None
        # It is stored as JSON.
        if isinstance(thread_id, int | list | dict):
            return thread_id
        return str(thread_id)

    async def texts(self) -> AsyncGenerator[str, None]:
        timeout = self._timeouts.first_token
        try:
            while text := await self._next_text(timeout):
                timeout = self._timeouts.between_tokens
                yield text
        finally:
            await self._close()

    async def _next_text(self, timeout: float) -> str:
        """Return the next piece that is not empty, or an empty string at the end."""
        try:
            with anyio.move_on_after(timeout):
                if self._iterable is None:
                    await self._open()
                while (piece := await self._next_piece()) is not _END:
                    # `str.encode` raises for what is not text that can be sent.
                    if piece and str.encode(piece):
                        return str(piece)
                    await anyio.lowlevel.checkpoint()
                return ""
        except GatewayError:
            raise
        except Exception as error:
            _log(error)
            message = f"The gateway's prompt client failed ({type(error).__name__})."
            raise UpstreamUnavailable(502, message, code="upstream_error") from None
        raise timed_out(timeout)

    async def _open(self) -> None:
        def call() -> None:
            self._iterable = self._stream(self._prompt, conversation_id=self._earlier_thread_id)

        if self._is_sync:
            await self._in_worker(call)
        else:
            call()
        if inspect.isawaitable(self._iterable):
            self._iterable = await self._iterable
        self._is_sync = not isinstance(self._iterable, AsyncIterable)
        if self._is_sync:
            self._iterator = await self._in_worker(iter, self._iterable)
        else:
            self._iterator = aiter(self._iterable)

    async def _next_piece(self) -> Any:
        if self._is_sync:
            return await self._in_worker(next, self._iterator, _END)
        return await anext(self._iterator, _END)

    async def _in_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._worker, self._context.run, function, *arguments)

    async def _close(self) -> None:
        if self._is_sync:
            self._worker.submit(self._close_sync)
        self._worker.shutdown(wait=False)
        # Not `shielded`, since the client's generator may have to end in the task that it ran in.
        with anyio.move_on_after(CLOSE_SECONDS, shield=True):
            for aclose in self._methods("aclose"):
                try:
                    await aclose()
                except Exception as error:
                    _log(error)

    def _close_sync(self) -> None:
        for close in self._methods("close"):
            close()

    def _methods(self, name: str) -> list[Callable[[], Any]]:
        """Return the methods of this name that the iterator and its iterable have, each once."""
        sources = {id(each): each for each in (self._iterator, self._iterable)}
        return [getattr(each, name) for each in sources.values() if hasattr(each, name)]


def _log(error: Exception) -> None:
    # Only the traceback: the error's text may quote the prompt or the client's key.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("The prompt client raised %s:\n%s", type(error).__name__, frames)
