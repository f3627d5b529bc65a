"""The observer that logs one line for each request."""

import logging
import re
from collections.abc import Callable
from typing import TypeAlias

from deepseek_asgi.formats.codec import encode
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import AttemptRecord, CacheMiss, Usage

request_logger = logging.getLogger("deepseek_asgi.requests")
attempt_logger = logging.getLogger("deepseek_asgi.attempts")

# Takes a level and a line.
LogWriter: TypeAlias = Callable[[int, str], None]

_PLAIN_WORD = re.compile(r"[\w.:/@-]{1,200}", re.ASCII)


class RequestLog(Observer):
    """Logs each request as text or JSON, and each attempt at DEBUG."""

    def __init__(self, log_format: str, write: LogWriter | None = None) -> None:
        self._format = _as_json if log_format == "json" else _as_text
        self._write = write or request_logger.log

    def attempt_ended(self, run_id: str, attempt: AttemptRecord) -> None:
        if attempt_logger.isEnabledFor(logging.DEBUG):
            attempt_logger.debug(
                "%s upstream=%d path=%s time=%.2fs billed=%s id=%s",
                _word(attempt.error or "ok"),
                attempt.upstream + 1,
                attempt.path,
                attempt.duration,
                "yes" if attempt.is_billed else "no",
                run_id,
            )

    def run_ended(self, usage: Usage) -> None:
        level = logging.WARNING if usage.status >= 500 else logging.INFO
        if request_logger.isEnabledFor(level):
            self._write(level, self._format(usage))


def _as_json(usage: Usage) -> str:
    return encode(usage).decode()


def _as_text(usage: Usage) -> str:
    words = [f"{usage.status} {usage.outcome}", usage.route]
    if usage.error:
        words.append(f"error={_word(usage.error)}")
    if usage.model:
        words.append(f"model={_word(usage.model)}")
    if usage.time_to_first_token is not None:
        words.append(f"ttft={usage.time_to_first_token:.2f}s")
    words.append(f"time={usage.duration:.2f}s")
    if usage.prompt_tokens:
        about = "~" if usage.estimated else ""
        words.append(f"tokens={about}{usage.prompt_tokens}+{usage.completion_tokens}")
        words.append(f"cached={usage.cache_hit_tokens / usage.prompt_tokens:.0%}")
    if usage.cost:
        words.append(f"cost={usage.cost:.6f}{usage.currency}")
    if usage.cache_miss:
        words += _cache_miss_words(usage.cache_miss, usage.currency)
    if usage.changes:
        words.append(f"changes={','.join(usage.changes)}")
    words.append(f"caller={_word(usage.caller)} id={usage.request_id}")
    if usage.trace_id:
        words.append(f"trace={_word(usage.trace_id)}")
    return " ".join(words)


def _cache_miss_words(miss: CacheMiss, currency: str) -> list[str]:
    place = "" if miss.index is None else f"[{miss.index}]"
    words = [f"cache_miss={miss.changed}{place}", f"lost_tokens=~{miss.tokens}"]
    if miss.cost:
        words.append(f"lost_cost=~{miss.cost:.6f}{currency}")
    return words


def _word(text: str) -> str:
    """Quote text from outside if need be, so that it can't forge a field or a line."""
    if _PLAIN_WORD.fullmatch(text):
        return text
    return repr(text[:200])
