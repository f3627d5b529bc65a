"""What a launch has used."""

from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage


class Summary(Observer):
    """Adds up the requests for an answer, and notes those that went wrong."""

    def __init__(self, is_simulated: bool) -> None:
        self._is_simulated = is_simulated
        self._requests = 0
        self._tokens = Tokens()
        self._is_estimated = False
        self._cost = 0.0
        self._currency = ""
        self._unpriced = 0
        self._failures = 0
        self._last_failure = ""

    def run_ended(self, usage: Usage) -> None:
        if usage.outcome in ("failed", "refused"):
            self._failures += 1
            self._last_failure = f"{usage.status} {usage.error!a}"
        # Tools also count tokens and list models, dozens of times and for free.
        elif not usage.attempts or usage.model is None:
            return
        tokens = Tokens(usage.prompt_tokens, usage.cache_hit_tokens, usage.completion_tokens)
        self._requests += 1
        self._tokens = Tokens.total([self._tokens, tokens])
        self._is_estimated |= usage.estimated
        self._cost += usage.cost or 0
        self._currency = usage.currency
        if usage.cost is None and any(tokens):
            self._unpriced += 1

    def text(self, log_path: str) -> str:
        """Return a line with the totals, and another if any request failed."""
        if not self._requests:
            return "deepseek-asgi: no requests, no tokens, no cost."
        prompt, cache_hit, completion, _ = self._tokens
        about = "about " if self._is_estimated else ""
        share = cache_hit / prompt if prompt else 0
        text = (
            f"deepseek-asgi: {_requests(self._requests)}, {about}{prompt:,} prompt tokens "
            f"({cache_hit:,} cache hits, {share:.0%}), {completion:,} output tokens, "
            f"cost {self._cost_text()}."
        )
        if self._is_simulated:
            text += " DeepSeek was not called, so nothing was billed."
        if self._failures:
            text += (
                f"\n{_requests(self._failures)} failed, the last with {self._last_failure}. "
                f"See {log_path}"
            )
        return text

    def _cost_text(self) -> str:
        if self._unpriced and not self._cost:
            return "unknown, since the model has no price"
        decimals = 4 if self._cost >= 0.01 else 6
        text = f"{self._cost:.{decimals}f} {self._currency}"
        if self._unpriced:
            text += f", and {_requests(self._unpriced)} with no price"
        return text


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"
