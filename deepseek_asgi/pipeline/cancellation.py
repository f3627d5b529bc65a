"""`Cancellation`, by which one task stops a run that another is reading."""

from types import TracebackType

import anyio

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.errors import GatewayError


class Cancellation:
    """Interrupts the `with` block that it guards, or else the next one, with an error.

    The block is a cancel scope, so it can't be nested, and a generator must not yield in it.
    """

    def __init__(self) -> None:
        self.error: GatewayError | None = None
        self._scope: anyio.CancelScope | None = None

    def cancel(self, error: GatewayError) -> None:
        """Interrupt. The first error given is the one that is raised."""
        self.error = self.error or error
        if self._scope:
            self._scope.cancel()

    def __enter__(self) -> None:
        if self.error:
            raise self.error
        self._scope = anyio.CancelScope().__enter__()

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        scope, self._scope = self._scope, None
        assert scope
        was_cancelled = scope.__exit__(exc_type, raised, traceback)
        if was_cancelled:
            assert self.error
            raise self.error from None

    def guarded(self, batches: Batches) -> Batches:
        """Return batches whose reads can be interrupted, as they can already inside the block."""
        return batches if self._scope else self._guard_each_read(batches)

    async def _guard_each_read(self, batches: Batches) -> Batches:
        while True:
            with self:
                batch = await anext(batches, None)
            if batch is None:
                return
            yield batch
