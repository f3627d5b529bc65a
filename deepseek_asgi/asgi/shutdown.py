"""Learning of a shutdown from the server, since ASGI has no message for one that is coming.

uvicorn stops in three ways, and each must leave time to end the answers in an error:

- After one signal it waits for the requests. `Connection` ends them after their `Grace`.
- With `--timeout-graceful-shutdown` it then cancels them. `grace_period` ends before that.
- After a further SIGINT it exits within 0.1 s, and need not even cancel them. `ForcedExit` holds
  that signal back until they have ended.

Other servers have no state that we could read, so there `SigtermWatch` notes the signal itself.
"""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from types import FrameType
from typing import Any

import anyio
from sse_starlette.sse import AppStatus

from deepseek_asgi.errors import GatewayError

# How often deadlines are looked at.
TICK_SECONDS = 0.5
# A connection notices the shutdown, and then the end of its grace period, up to 0.5 s late each.
TIMEOUT_MARGIN_SECONDS = 1.0
# The longest that a forced exit is held back. Only a stalled client, store or hook uses it up.
FORCED_EXIT_SECONDS = 3.0


def shutting_down() -> GatewayError:
    """Make the error for a request that a shutdown ends."""
    message = "The gateway is shutting down, and the answer was not finished in time."
    return GatewayError(503, message, code="shutting_down")


def server_is_stopping() -> bool:
    """Return whether the server has been told to stop."""
    server = _server()
    if isinstance(server, SigtermWatch) and server.has_come:
        return True
    if not hasattr(server, "should_exit"):
        # The host may have put a SIGTERM handler of its own in front of uvicorn's.
        server = _server(signal.SIGINT)
    # sse-starlette's flag is set only if it was imported before uvicorn took the signal.
    return bool(getattr(server, "should_exit", AppStatus.should_exit))


def grace_period(shutdown_grace: float) -> float:
    """Return the setting, or less if the server would cancel the requests sooner."""
    config = getattr(_server(), "config", None)
    timeout: float | None = getattr(config, "timeout_graceful_shutdown", None)
    if timeout is None:
        return shutdown_grace
    lame_duck: float = getattr(config, "timeout_lame_duck", 0)
    return min(shutdown_grace, lame_duck + timeout - TIMEOUT_MARGIN_SECONDS)


class Grace:
    """The time that one run gets once the server has been told to stop."""

    def __init__(self, shutdown_grace: float) -> None:
        self._seconds = shutdown_grace
        self._deadline = inf

    def is_over(self) -> bool:
        """Return whether it is up. It begins with the first call that finds the server stopping."""
        if self._deadline == inf and server_is_stopping():
            self._deadline = monotonic() + grace_period(self._seconds)
        return monotonic() >= self._deadline


def stop_at_shutdown(
    task: asyncio.Task[None], cancel: Callable[[GatewayError], None], shutdown_grace: float
) -> None:
    """Have a shutdown treat a task that has no connection as it treats a request."""
    grace = Grace(shutdown_grace)
    loop = task.get_loop()

    def check() -> None:
        if task.done():
            return
        if grace.is_over():
            cancel(shutting_down())
        else:
            loop.call_later(TICK_SECONDS, check)

    loop.call_later(TICK_SECONDS, check)
    wait_at_shutdown(task)


def wait_at_shutdown(task: asyncio.Task[None]) -> None:
    """Have the server wait for a task before it exits, as it does for a request."""
    # uvicorn waits for these. The lifespan waits too, but none reaches an app under a `Mount`.
    waited_for = getattr(getattr(_server(), "server_state", None), "tasks", None)
    if waited_for is not None and _is_main_thread():
        waited_for.add(task)
        task.add_done_callback(waited_for.discard)


def _server(number: int = signal.SIGTERM) -> Any:
    """Return the object whose method handles a signal. Under uvicorn, that is its `Server`."""
    return getattr(signal.getsignal(number), "__self__", None)


class SigtermWatch:
    """Stands in front of a server's handler of SIGTERM, and notes that the signal has come."""

    def __init__(self, pass_on: Callable[[int, FrameType | None], object]) -> None:
        self.has_come = False
        self._pass_on = pass_on

    @classmethod
    def install(cls) -> None:
        """Begin to watch, unless the server is uvicorn, or doesn't handle the signal here."""
        handler = signal.getsignal(signal.SIGTERM)
        server = _server()
        is_known = isinstance(server, cls) or hasattr(server, "should_exit")
        if is_known or not callable(handler) or not _is_main_thread():
            return
        # A handler that was added to the event loop still runs, as that has its own wake-up.
        signal.signal(signal.SIGTERM, cls(handler)._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.has_come = True
        self._pass_on(number, frame)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class ForcedExit:
    """Awaits `close` before uvicorn gets the SIGINT that makes it exit without waiting.

    It stands in front of uvicorn's handler, and passes any other SIGINT straight on. uvicorn
    removes both when it stops. Under another server, or in another thread, it does nothing.
    """

    def __init__(self, close: Callable[[], Awaitable[None]]) -> None:
        self._close = close
        self._server: Any = None
        self._pass_on: Callable[[int, FrameType | None], object] = signal.default_int_handler
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing: asyncio.Task[None] | None = None
        self.has_begun = False

    def watch(self) -> None:
        """Watch for the signal, if that is not yet done for the running event loop."""
        loop = asyncio.get_running_loop()
        if loop is self._loop or not _is_main_thread():
            return
        self._loop = loop
        self.has_begun = False
        server = _server()
        pass_on = signal.getsignal(signal.SIGINT)
        if hasattr(server, "force_exit") and callable(pass_on):
            self._server = server
            self._pass_on = pass_on
            signal.signal(signal.SIGINT, self._handle)

    @property
    def is_server_stopping(self) -> bool:
        """Whether the server has been told to stop. This holds after it removes its handlers."""
        return self.has_begun or bool(self._server and self._server.should_exit)

    @property
    def should_exit(self) -> bool:
        """uvicorn's flag, for whoever looks for the server behind the handler of SIGINT."""
        return bool(self._server.should_exit)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            self._pass_on(number, frame)
        elif self._loop and not self.has_begun:
            self.has_begun = True
            self._loop.call_soon_threadsafe(self._start_closing)

    def _start_closing(self) -> None:
        self._closing = asyncio.create_task(self._close_and_pass_on())

    async def _close_and_pass_on(self) -> None:
        try:
            with anyio.move_on_after(FORCED_EXIT_SECONDS):
                await self._close()
        finally:
            self._pass_on(signal.SIGINT, None)
