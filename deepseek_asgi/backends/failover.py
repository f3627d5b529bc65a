"""Several upstreams in order of preference."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from deepseek_asgi.backends.protocol import Backend, Context
from deepseek_asgi.errors import ConfigurationError, UpstreamUnavailable

logger = logging.getLogger("deepseek_asgi")


class Failover:
    """Passes over an upstream that is overloaded, out of credit or unreachable, and rests it."""

    def __init__(self, upstreams: Iterable[Backend], *, rest_seconds: float = 30) -> None:
        self.upstreams = list(upstreams)
        if not self.upstreams or not all(hasattr(each, "send") for each in self.upstreams):
            raise ConfigurationError(
                "A backend must be a DeepSeekClient, a PromptBackend, or a Failover with a list "
                "of them. Wrap a client that has `stream(prompt)` in PromptBackend(client)."
            )
        # A model is named, and a caller's right to it checked, in the first upstream's terms.
        self.naming_profile = self.upstreams[0].profile
        self._rest_seconds = rest_seconds
        self._rested_until = [0.0] * len(self.upstreams)

    def attempts(self, context: Context) -> Iterator[AbstractContextManager[Backend]]:
        """Use each in a `with` block that ends in `return`. It swallows what the next may mend."""
        # A caller's own key is for the first upstream. It must neither leak nor buy the others.
        if len(self.upstreams) == 1 or context.api_key is not None:
            yield nullcontext(self.upstreams[0])
            return
        # Those at rest come last, so that one is always left.
        now = time.monotonic()
        order = sorted(range(len(self.upstreams)), key=lambda at: self._rested_until[at] > now)
        for position in order:
            context.has_fallback = position != order[-1]
            yield self._attempt(position, context)

    @contextmanager
    def _attempt(self, position: int, context: Context) -> Iterator[Backend]:
        # What an earlier upstream changed never reached the caller.
        context.changes = ["failover"] if position else []
        try:
            yield self.upstreams[position]
        except UpstreamUnavailable as error:
            logger.warning("Resting upstream %d: %s", position + 1, error.code)
            self._rested_until[position] = time.monotonic() + self._rest_seconds
            if context.has_answered or not context.has_fallback:
                if context.attempts > 1:
                    error.forbid_retry()
                raise

    async def aclose(self) -> None:
        for upstream in self.upstreams:
            await upstream.aclose()
