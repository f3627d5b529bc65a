"""The base class of observers."""

from deepseek_asgi.usage.record import AttemptRecord, Usage


class Observer:
    """Is told of each run and of its attempts, in records that hold no text.

    The pipeline calls its observers in their order, and logs what they raise.
    """

    def run_started(self, run_id: str) -> None:
        """A request has arrived."""

    def attempt_ended(self, run_id: str, attempt: AttemptRecord) -> None:
        """An attempt has ended, in any way."""

    def run_ended(self, usage: Usage) -> None:
        """A run has ended, in any way. This is called exactly once for each."""

    async def settle(self, run_id: str) -> None:
        """Wait briefly for any work that `run_ended` began. A cancelled run skips this."""

    async def aclose(self) -> None:
        """Finish what is pending."""
