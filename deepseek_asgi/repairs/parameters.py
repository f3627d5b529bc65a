"""Repairs of parameters that DeepSeek names or bounds differently."""

import hashlib
import re

from deepseek_asgi.errors import bad_request, unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import MAX_COMPLETION_ROUTE_TOKENS, MAX_OUTPUT_TOKENS
from deepseek_asgi.repairs.rule import ALL_FORMATS, ASK, rule

_PLAIN_USER_ID = re.compile(r"[a-zA-Z0-9_-]{1,512}")
_SMALLEST_TOP_P = 1e-6
_SEED_LIMIT = 2**63


@rule(
    "max-completion-tokens",
    "Sends `max_completion_tokens`, which DeepSeek ignores, as `max_tokens`.",
    formats=(CHAT,),
    when="max_completion_tokens",
    example={"max_completion_tokens": 1, "max_tokens": None, "thinking": {"type": "disabled"}},
    understood=lambda reply: bool(reply["usage"]["completion_tokens"] <= 1),
)
def max_completion_tokens(draft: Draft) -> Draft:
    return draft.edit(max_tokens=draft.body["max_completion_tokens"], max_completion_tokens=None)


@rule(
    "token-cap",
    "Makes the token cap a whole number, and lowers it to the most that DeepSeek can write.",
    formats=ALL_FORMATS,
    when="max_tokens max_output_tokens",
    example={"max_tokens": 500_000},
    refusal="Invalid max_tokens value",
)
def token_cap(draft: Draft) -> Draft:
    field = draft.format.token_cap_field
    cap = draft.body.get(field)
    most = MAX_COMPLETION_ROUTE_TOKENS if draft.format is COMPLETIONS else MAX_OUTPUT_TOKENS
    if cap is None or (isinstance(cap, int) and cap <= most):
        return draft
    return draft.edit(**{field: min(int(cap), most)})


@rule(
    "top-p-zero",
    "Raises a `top_p` of 0 to a millionth.",
    formats=ALL_FORMATS,
    when="top_p",
    example={"top_p": 0},
    refusal="Invalid top_p value",
)
def top_p_zero(draft: Draft) -> Draft:
    if 0 <= draft.body["top_p"] < 1e-30:
        return draft.edit(top_p=_SMALLEST_TOP_P)
    return draft


@rule(
    "seed-range",
    "Wraps a negative or huge `seed` into DeepSeek's range.",
    formats=(CHAT, COMPLETIONS),
    when="seed",
    example={"seed": -1},
    refusal="invalid value: integer",
)
def seed_range(draft: Draft) -> Draft:
    seed = draft.body["seed"]
    if 0 <= seed < _SEED_LIMIT:
        return draft
    return draft.edit(seed=seed % _SEED_LIMIT)


@rule(
    "empty-stop",
    "Leaves out empty stop strings.",
    formats=(CHAT, COMPLETIONS),
    when="stop",
    example={"stop": ""},
    refusal="Invalid 'stop'",
)
def empty_stop(draft: Draft) -> Draft:
    stop = draft.body["stop"]
    stops = [stop] if isinstance(stop, str) else stop
    if all(stops):
        return draft
    return draft.edit(stop=[stop for stop in stops if stop] or None)


@rule(
    "top-logprobs",
    "Sets `logprobs` where only `top_logprobs` asks for them, or drops one that asks for none.",
    formats=(CHAT,),
    when="top_logprobs",
    example={"top_logprobs": 0},
    refusal="logprobs must be set to true",
)
def top_logprobs(draft: Draft) -> Draft:
    logprobs = draft.body.get("logprobs")
    if logprobs:
        return draft
    if logprobs is None and draft.body["top_logprobs"]:
        return draft.edit(logprobs=True)
    return draft.edit(top_logprobs=None)


@rule(
    "stream-options",
    "Leaves out `stream_options` where there is no stream.",
    formats=(CHAT, COMPLETIONS),
    when="stream_options",
    example={"stream_options": {"include_usage": True}},
    refusal="stream_options should be set along with",
)
def stream_options(draft: Draft) -> Draft:
    if draft.body.get("stream"):
        return draft
    return draft.edit(stream_options=None)


@rule(
    "ask-for-usage",
    "With the generic profile only: asks for a stream's token counts, for budgets and records.",
    formats=(CHAT, COMPLETIONS),
    when="stream",
)
def ask_for_usage(draft: Draft) -> Draft:
    options = draft.body.get("stream_options") or {}
    if not draft.body["stream"] or options.get("include_usage"):
        return draft
    return draft.edit(stream_options={**options, "include_usage": True})


@rule(
    "user-id",
    "Hashes `user` and `safety_identifier`, unless they are plain words. On chat, sends `user_id`.",
    formats=ALL_FORMATS,
    when="user safety_identifier",
    example={"user": "someone@example.com"},
)
def user_id(draft: Draft) -> Draft:
    for field in ("user", "safety_identifier"):
        name = draft.body.get(field)
        if name and not _PLAIN_USER_ID.fullmatch(name):
            draft = draft.edit(**{field: hashlib.sha256(name.encode()).hexdigest()})
    user = draft.body.get("safety_identifier") or draft.body.get("user")
    if draft.format is CHAT and user and not draft.body.get("user_id"):
        return draft.edit(user_id=user, user=None, safety_identifier=None)
    return draft


@rule(
    "several-choices",
    "Makes `n` calls at once, merges their choices and sums their usage.",
    formats=(CHAT, COMPLETIONS),
    when="n",
    example={"n": 2},
    refusal="Invalid n value",
)
def several_choices(draft: Draft) -> Draft:
    count = draft.body["n"]
    if count == 1:
        return draft
    _check_choice_count(draft, count * len(draft.fan_out), "n")
    seed = draft.body.get("seed")
    variants: list[JSON] = [{}] * count
    if seed is not None:
        # One seed for all would give the same choice each time.
        variants = [{"seed": (seed + step) % _SEED_LIMIT} for step in range(count)]
    fan_out = tuple(fields | variant for fields in draft.fan_out for variant in variants)
    return draft.edit(n=None).replace(fan_out=fan_out)


@rule(
    "several-prompts",
    "Makes a call for each of a list of prompts, and merges their choices.",
    formats=(COMPLETIONS,),
    when="prompt",
    example={"prompt": ["1,", "2,"]},
)
def several_prompts(draft: Draft) -> Draft:
    prompts = draft.body["prompt"]
    if isinstance(prompts, str):
        return draft
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise unsupported("DeepSeek takes a prompt as text, not as token numbers.", "prompt")
    _check_choice_count(draft, len(prompts), "prompt")
    fan_out = tuple({"prompt": prompt} for prompt in prompts)
    return draft.edit(prompt=prompts[0]).replace(fan_out=fan_out)


def _check_choice_count(draft: Draft, count: int, param: str) -> None:
    most = draft.policy.max_choices
    if count > most:
        message = f"Each choice is a call to the upstream, and at most {most} are allowed."
        raise bad_request(f"{message} You asked for {count}.", param)


@rule(
    "prefix-beta",
    "Sends a last assistant message with `prefix: true` to the `/beta` route, which continues it.",
    formats=(CHAT,),
    when=".prefix",
    example={"messages": [ASK, {"role": "assistant", "content": "It is", "prefix": True}]},
    refusal="prefix is only available when using beta",
)
def prefix_beta(draft: Draft) -> Draft:
    if draft.history[-1].get("prefix") and not draft.beta:
        return draft.replace(beta=True)
    return draft


@rule(
    "continue-prefix",
    "With the generic profile only: asks to continue a prefix in the words that such servers know.",
    formats=(CHAT,),
    when=".prefix",
)
def continue_prefix(draft: Draft) -> Draft:
    # Without these, vLLM and SGLang would begin a new turn.
    switches = {"continue_final_message": True, "add_generation_prompt": False}
    if draft.history[-1].get("prefix") and not draft.body.keys() & switches:
        return draft.edit(**switches)
    return draft
