"""Refuses the waiting clients when asyncio can't accept them for lack of descriptors.

asyncio then tries once more for each place in the backlog, and logs a traceback and sets a timer
each time. Each timer can start that anew, so a lasting shortage takes all of the CPU. This does as
libuv does: it gives up a spare descriptor, and empties the backlog through it.
`Capacity` logs the shortage.
"""

import asyncio
import os
import socket
from contextlib import suppress
from typing import Any

from deepseek_asgi.backends import descriptors
from deepseek_asgi.cli.capacity import refusal

# How many clients may wait to be accepted.
BACKLOG = 2048
# Between attempts to get the spare descriptor back.
RETRY_SECONDS = 0.1


class AcceptErrorHandler:
    """An event loop's exception handler. It logs all errors but those of a failed `accept`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._spare: int | None = None
        self._take_spare()

    def __call__(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if descriptors.is_shortage(error) and "socket" in context:
            self._refuse_waiting(context["socket"].fileno())
        # asyncio accepts again a second later, even if a shutdown has closed the listener.
        elif not (isinstance(error, ValueError) and "._start_serving(" in context["message"]):
            loop.default_exception_handler(context)

    def _take_spare(self) -> None:
        try:
            self._spare = os.open(os.devnull, os.O_RDONLY)
        except OSError:
            self._loop.call_later(RETRY_SECONDS, self._take_spare)

    def _refuse_waiting(self, listener_descriptor: int) -> None:
        if self._spare is None:
            return
        os.close(self._spare)
        self._spare = None
        # Not sooner: asyncio's next `accept` needs a free descriptor to see that nobody waits.
        self._loop.call_soon(self._take_spare)
        reply = refusal()
        listener = socket.socket(fileno=listener_descriptor)
        with suppress(OSError):
            listener.setblocking(False)
            for _ in range(BACKLOG):
                connection, _address = listener.accept()
                with connection, suppress(OSError):
                    connection.send(reply)
        listener.detach()
