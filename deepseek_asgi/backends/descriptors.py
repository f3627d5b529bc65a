"""Running out of file descriptors: how to tell, and what the log and the client are told."""

import errno
import logging
import socket
from math import inf
from time import monotonic

from deepseek_asgi.errors import GatewayError, overloaded

logger = logging.getLogger("deepseek_asgi")

# The shortest time between two warnings.
WARNING_SECONDS = 60.0


def is_shortage(error: BaseException | None) -> bool:
    """Return whether an error says that the process, or the system, has no descriptor left."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def are_exhausted() -> bool:
    """Return whether a socket can't be opened just now, for lack of a descriptor."""
    try:
        socket.socket().close()
    except OSError as error:
        return is_shortage(error)
    return False


def shortage_error() -> GatewayError:
    """Make the error for a request that can't be served for lack of a descriptor."""
    error = overloaded("The gateway has run out of file descriptors.")
    # Kept alive, the client's connection would hold on to one.
    error.headers["connection"] = "close"
    return error


class ShortageWarning:
    """Logs that descriptors have run out, at most once in `WARNING_SECONDS`."""

    def __init__(self, consequence: str) -> None:
        self._consequence = consequence
        self._quiet_until = -inf

    def log(self) -> None:
        """Log the warning, unless it was logged a short while ago."""
        if monotonic() < self._quiet_until:
            return
        self._quiet_until = monotonic() + WARNING_SECONDS
        logger.warning(
            "Out of file descriptors, so %s. Each answer in flight needs two. Raise the limit on "
            "open files (`ulimit -n`, systemd's LimitNOFILE or Docker's --ulimit nofile), or "
            "spread the load over more processes.",
            self._consequence,
        )
