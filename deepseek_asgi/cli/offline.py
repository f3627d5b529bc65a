"""`--offline`: the simulator in DeepSeek's place, which refuses what DeepSeek would.

The repairs and the gateway's own checks leave only these few causes for a refusal.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.estimates import prompt_tokens
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.profiles import CONTEXT_TOKENS, DEEPSEEK, FLASH, MAX_OUTPUT_TOKENS, PRO
from deepseek_asgi.repairs.rule import ALL_FORMATS
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.testing import Reply, Simulator
from deepseek_asgi.testing.script import Received, default_reply

PACE = 0.02
MAX_STOP_STRINGS = 16

_CHAT_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_logprobs": (0, 20),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "max_tokens": (1, MAX_OUTPUT_TOKENS),
}
# DeepSeek ignores chat's other parameters on this route.
_RESPONSES_RANGES = {name: _CHAT_RANGES[name] for name in ("temperature", "top_p", "top_logprobs")}
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
_THINKING_TYPES = ("enabled", "disabled", "adaptive")
_CHAT_OUTPUT_TYPES = ("json_object", "json_schema", "regex", "text")
_RESPONSES_OUTPUT_TYPES = ("text", "json_schema", "json_object")


@contextmanager
def simulated_upstream(settings: CommandSettings) -> Iterator[CommandSettings]:
    """Run a simulator, and give the settings that have it as their only upstream."""
    os.environ["no_proxy"] = "*"
    simulator = Simulator(answer=lambda asked: replace(default_reply(asked), pace=PACE), keep=0)
    # Another server has models and limits of its own, which we don't know.
    if all(each.profile == "deepseek" for each in settings.upstreams or [settings]):
        simulator.judge = judge
    with simulator:
        yield msgspec.structs.replace(
            settings, base_url=simulator.url, api_key="offline", upstreams=()
        )


def judge(request: Received) -> Reply | None:
    """Return DeepSeek's refusal of a repaired request, or None if it would answer."""
    # Chat comes first, since its path ends in that of completions.
    format = next(each for each in ALL_FORMATS if request.path.endswith(each.path))
    message = next(_faults(format, request.body), None)
    return Reply(message, status=400) if message else None


def _faults(format: Format, body: JSON) -> Iterator[str]:
    if body["model"] not in DEEPSEEK.known_models:
        yield f"The supported API model names are {FLASH}, {PRO}, but you passed {body['model']}."
    if format.name == "responses":
        yield from _out_of_range(body, _RESPONSES_RANGES)
        yield from _unknown_word((body.get("reasoning") or {}).get("effort"), _EFFORTS)
        yield from _wrong_output_format(
            (body.get("text") or {}).get("format"), _RESPONSES_OUTPUT_TYPES
        )
    else:
        yield from _out_of_range(body, _CHAT_RANGES)
        yield from _unknown_word(body.get("reasoning_effort"), _EFFORTS)
        if format.name == "chat":
            yield from _wrong_output_format(body.get("response_format"), _CHAT_OUTPUT_TYPES)
        if isinstance(body.get("thinking"), dict):
            yield from _unknown_word(body["thinking"].get("type"), _THINKING_TYPES)
        if isinstance(body.get("stop"), list) and len(body["stop"]) > MAX_STOP_STRINGS:
            yield f"Stop string array too long: {len(body['stop'])}"
    prompt = finish(prompt_tokens(format, body))
    cap = body.get(format.token_cap_field) or 0
    if prompt + cap > CONTEXT_TOKENS:
        # The gateway reads the figures out of these words, as it does with DeepSeek's.
        yield (
            f"This model's maximum context length is {CONTEXT_TOKENS} tokens. However, you "
            f"requested {prompt + cap} tokens ({prompt} in the messages, {cap} in the completion)."
        )


def _out_of_range(body: JSON, ranges: dict[str, tuple[int, int]]) -> Iterator[str]:
    for name, (least, most) in ranges.items():
        value = body.get(name)
        if value is not None and not (isinstance(value, int | float) and least <= value <= most):
            yield f"Invalid {name} value, the valid range of {name} is [{least}, {most}]"


def _wrong_output_format(wanted: JSON | None, types: tuple[str, ...]) -> Iterator[str]:
    if not wanted:
        return
    yield from _unknown_word(wanted.get("type"), types)
    if wanted.get("type") == "regex" and not isinstance(wanted.get("regex"), str):
        yield "missing field `regex`"


def _unknown_word(word: object, known: tuple[str, ...]) -> Iterator[str]:
    if word is not None and word not in known:
        yield f"unknown variant `{word}`, expected one of {', '.join(known)}"
