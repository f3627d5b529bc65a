"""What a launch has used."""

from deepseek_asgi.cli.figures import cost_decimals, requests_text
from deepseek_asgi.state.totals.rows import Counts
from deepseek_asgi.usage.daily import counts_of
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

# The errors that come of the gateway's set-up, and that `doctor` can explain.
_SETUP_ERRORS = (
    "upstream_key_rejected",
    "upstream_out_of_credit",
    "upstream_forbidden",
    "upstream_wrong_url",
    "upstream_unreachable",
    "store_unavailable",
    "store_full",
)


class Summary(Observer):
    """Adds up requests as the daily totals do, and notes those that went wrong."""

    def __init__(self, is_simulated: bool) -> None:
        self._is_simulated = is_simulated
        self._counts = Counts()
        self._currency = ""
        # Errors that the totals leave out, since no model was asked.
        self._refusals = 0
        self._last_error = ""
        self._needs_doctor = False

    def run_ended(self, usage: Usage) -> None:
        counts = counts_of(usage)
        if counts is not None:
            self._counts.add(counts)
            self._currency = usage.currency
        if usage.outcome in ("failed", "refused"):
            if counts is None or not counts.failed_requests:
                self._refusals += 1
            self._last_error = f"{usage.status} {usage.error!a}"
            self._needs_doctor |= usage.error in _SETUP_ERRORS

    def text(self, log_path: str) -> str:
        """Return a line with the totals, and more if any request went wrong."""
        lines = [f"deepseek-asgi: {self._totals_text()}"]
        if self._last_error:
            lines.append(f"{self._errors_text()}, the last with {self._last_error}. See {log_path}")
        if self._needs_doctor:
            lines.append("Run `deepseek-asgi doctor` to check the key, the upstream and the store.")
        return "\n".join(lines)

    def _totals_text(self) -> str:
        counts = self._counts
        if not counts.requests:
            return "no requests, no tokens, no cost."
        about = "about " if counts.estimated_requests else ""
        text = (
            f"{requests_text(counts.requests)}, {about}{counts.prompt_tokens:,} prompt tokens "
            f"({counts.cache_hit_tokens:,} cache hits, {counts.cache_hit_share() or 0:.0%}), "
            f"{counts.completion_tokens:,} output tokens, cost {self._cost_text()}."
        )
        if self._is_simulated:
            text += " DeepSeek was not called, so nothing was billed."
        return text

    def _cost_text(self) -> str:
        counts = self._counts
        cost = counts.known_cost()
        if cost is None:
            return "unknown, since the model has no price"
        text = f"{cost:,.{cost_decimals([counts])}f} {self._currency}"
        if counts.unpriced_requests:
            text += f", and {requests_text(counts.unpriced_requests)} with no price"
        return text

    def _errors_text(self) -> str:
        kinds = {"failed": self._counts.failed_requests, "reached no model": self._refusals}
        return " and ".join(
            f"{requests_text(count)} {kind}" for kind, count in kinds.items() if count
        )
