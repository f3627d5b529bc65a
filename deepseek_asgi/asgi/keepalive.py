"""`KeepAlives`, which stop a client or a proxy from giving up on a slow reply."""

import asyncio
from collections.abc import Callable, Coroutine
from math import inf
from time import monotonic

# Longer than a cancelled reply takes to close its upstream and to be charged.
WIND_DOWN_SECONDS = 10.0


class KeepAlives:
    """The schedule of one reply's keep-alives, and the task that sends the latest.

    The reply's own task calls `start` and `stop`, and a timer calls `send_if_due`.
    """

    def __init__(self) -> None:
        self.due = inf
        # Whether one has been sent, or is on its way.
        self.have_begun = False
        self._interval = inf
        self._sender: asyncio.Task[None] | None = None
        # The reply's task, and how often it had been cancelled when we last looked.
        self._replier: asyncio.Task[object] | None = None
        self._cancellations = 0

    def start(self, first_after: float, interval: float) -> None:
        """Have the first one fall due after so many seconds."""
        self.due = monotonic() + first_after
        self._interval = interval
        self._replier = asyncio.current_task()
        assert self._replier
        self._cancellations = self._replier.cancelling()

    def send_if_due(
        self,
        send: Callable[[], Coroutine[None, None, None]],
        *,
        is_line_free: bool,
        has_status_gone: bool,
    ) -> None:
        """Start `send` in a task if it is time. One that can't go now is skipped."""
        now = monotonic()
        if now < self.due:
            return
        if not has_status_gone and self._was_cancelled():
            # Our 200 would shut out the host's own reply. It is only put off, since a backend's
            # task group can leave the count raised with no cancellation under way.
            self.due = now + WIND_DOWN_SECONDS
            return
        self.due = now + self._interval
        if is_line_free and (self._sender is None or self._sender.done()):
            self.have_begun = True
            self._sender = asyncio.create_task(send())

    async def wait(self) -> None:
        """Let one that is on its way go first, so that no two sends overlap."""
        while self._sender and not self._sender.done():
            await asyncio.wait([self._sender])

    def stop(self) -> None:
        """Begin no more."""
        self.due = inf

    def cancel_sending(self) -> None:
        """Give up one that is on its way."""
        if self._sender:
            self._sender.cancel()

    def _was_cancelled(self) -> bool:
        assert self._replier
        earlier, self._cancellations = self._cancellations, self._replier.cancelling()
        return self._cancellations > earlier
