"""The caps on uploads in flight."""

from contextlib import AbstractContextManager

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.pipeline.slots import Slots

MAX_OF_A_CALLER = 8
WAIT_SECONDS = 120.0


class UploadSlots:
    """Hands out up to `max_total` slots, to uploads that wait their turn."""

    def __init__(self, max_total: int) -> None:
        self._slots = Slots(max_total, MAX_OF_A_CALLER, WAIT_SECONDS)

    async def acquire(self, caller_id: str) -> AbstractContextManager[object]:
        """Wait for a slot. Leaving a `with` block on the result releases it."""
        try:
            return await self._slots.acquire(caller_id, may_wait_long=lambda: False)
        except GatewayError as error:
            message = "Too many files are being uploaded just now. Try again shortly."
            raise GatewayError(
                error.status, message, code=error.code, headers=error.headers
            ) from None
