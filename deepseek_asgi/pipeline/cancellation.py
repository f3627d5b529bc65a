"""`Cancellation`, by which one task stops a run that another is reading."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.errors import GatewayError


class Cancellation:
    """Interrupts the block that is being guarded, or else the next one, with an error."""

    def __init__(self) -> None:
        self.error: GatewayError | None = None
        self._scope: anyio.CancelScope | None = None

    def cancel(self, error: GatewayError) -> None:
        """Interrupt. The first error given is the one that is raised."""
        self.error = self.error or error
        if self._scope:
            self._scope.cancel()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Let a block be interrupted. It can't be nested, and a generator must not yield in it."""
        if self.error is None:
            scope = self._scope = anyio.CancelScope()
            try:
                with scope:
                    yield
            finally:
                self._scope = None
            if not scope.cancelled_caught:
                return
        assert self.error
        raise self.error

    def guarded(self, batches: Batches) -> Batches:
        """Return batches whose reads can be interrupted, as they can already inside `guard`."""
        return batches if self._scope else self._guard_each_read(batches)

    async def _guard_each_read(self, batches: Batches) -> Batches:
        while True:
            with self.guard():
                batch = await anext(batches, None)
            if batch is None:
                return
            yield batch
