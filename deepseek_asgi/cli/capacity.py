"""Keeps a worker within its limit on file descriptors, and says so when it gets there.

Once `accept` fails, uvloop drops the waiting clients in silence, and asyncio accepts none for a
second. So the last few descriptors are held in reserve. A connection that gets one of them takes
the place of the idle ones, or else is refused with a 503.
"""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from deepseek_asgi.backends import descriptors
from deepseek_asgi.cli.protocol import DeadlineProtocol
from deepseek_asgi.cli.watch import WatchedProtocol
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.settings import CommandSettings

if sys.platform != "win32":
    import resource

# For refusing clients, and for the store and the upstream calls of those that were let in.
RESERVED_DESCRIPTORS = 16
# A connection that has been idle for less may be about to send its request.
MIN_IDLE_SECONDS = 1.0
# The shortest time between two searches for idle connections.
SWEEP_SECONDS = 0.1
WATCH_SECONDS = 1.0
# Soft limits to try: the usual ceilings of Linux and of macOS, whose hard limit is "unlimited".
_WANTED_LIMITS = (1 << 20, 10_240)


def raise_descriptor_limit() -> None:
    """Raise the soft limit to the hard one. The usual 1,024 would allow only 500 answers."""
    if sys.platform == "win32":
        return
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_LIMITS:
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        if wanted > _descriptor_limit():
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _descriptor_limit() -> float:
    if sys.platform == "win32":
        return inf
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return inf if soft == resource.RLIM_INFINITY else soft


class Capacity:
    """Makes a worker's connections, and decides whether there is room for each."""

    def __init__(self, settings: CommandSettings) -> None:
        self._settings = settings
        self._warning = descriptors.ShortageWarning(
            "idle connections are closed and new ones may be refused"
        )
        self._is_watching = False
        self._next_sweep = -inf
        # What the last sweep freed, for the connections that were accepted before it took effect.
        self._freed = 0

    def protocol(self, **arguments: Any) -> asyncio.Protocol:
        """Make the protocol for one connection. This is uvicorn's `http`."""
        protocol = _AdmittedProtocol(self, self._settings, **arguments)
        if not self._is_watching:
            self._is_watching = True
            # This is the server's own set, which it keeps up to date.
            self._watch(protocol.connections)
        return protocol

    def make_room(self, connection: DeadlineProtocol) -> bool:
        """Return whether a new connection may stay. Idle ones are closed if that needs it."""
        # A new descriptor has the lowest free number, so all below it are in use.
        number: int = connection.transport.get_extra_info("socket").fileno()
        left = _descriptor_limit() - number
        if left > RESERVED_DESCRIPTORS:
            return True
        self._free_descriptors(connection.connections)
        self._freed -= 1
        # Half of the reserve is never given away, so that `accept` keeps working.
        return self._freed >= 0 and left > RESERVED_DESCRIPTORS / 2

    def _watch(self, connections: Iterable[object]) -> None:
        """Poll for a shortage, since upstream calls can cause one while no client connects."""
        asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch, connections)
        if descriptors.are_exhausted():
            self._free_descriptors(connections)

    def _free_descriptors(self, connections: Iterable[object]) -> None:
        self._warning.log()
        if monotonic() >= self._next_sweep:
            self._next_sweep = monotonic() + SWEEP_SECONDS
            self._freed = _close_idle(connections)


class _AdmittedProtocol(DeadlineProtocol):
    """A connection that is refused at once if there is no room for it."""

    def __init__(self, capacity: Capacity, settings: CommandSettings, **arguments: Any) -> None:
        super().__init__(settings, **arguments)
        self._capacity = capacity

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if not self._capacity.make_room(self):
            # Waiting for its request would let silent clients use up the reserve.
            self.transport.write(refusal())
            self.transport.close()


def _close_idle(connections: Iterable[object]) -> int:
    """Close the idle connections, and return how many there were."""
    idle = [
        each
        for each in connections
        if isinstance(each, WatchedProtocol) and each.idle_seconds() >= MIN_IDLE_SECONDS
    ]
    for each in idle:
        each.transport.close()
    return len(idle)


def refusal() -> bytes:
    """Return the whole HTTP reply for a client whose request will not be read."""
    error = descriptors.shortage_error()
    body = encode(error.envelope())
    headers = {"content-type": "application/json", "content-length": len(body), **error.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 503 Service Unavailable\r\n{lines}\r\n".encode() + body
