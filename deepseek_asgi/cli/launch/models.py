"""What a tool is told about the models."""

from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from deepseek_asgi.cli.configuration import is_deepseeks_url
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.repairs.models import RETIRED, upstream_name
from deepseek_asgi.repairs.profiles import CONTEXT_TOKENS, DEEPSEEK, FLASH, MAX_OUTPUT_TOKENS, PRO
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.usage.prices import Price, PriceTable

# DeepSeek counts a request's `max_tokens` against the context, so its largest would take over a
# third of that. This is also the most that Claude Code will ask for.
OUTPUT_CAP = 128_000
# The levels that DeepSeek tells apart. It thinks at the default unless it is told otherwise.
EFFORTS = ("low", "high", "max")
DEFAULT_EFFORT = "high"


class Model(NamedTuple):
    """One model, under the name by which the tool asks for it."""

    name: str
    context: int
    # The most that the model can write, and the most that the tool is to ask for.
    max_output: int
    output_cap: int
    sees_images: bool
    price: Price | None


def describe_models(settings: CommandSettings, chosen: str, context: int) -> list[Model]:
    """Return the chosen model, and then any others that the tool may switch to."""
    first = next(iter(settings.upstreams), None)
    is_deepseek = (first or settings).profile == DEEPSEEK.name
    names = dict.fromkeys([chosen, FLASH, PRO] if is_deepseek else [chosen])
    # The simulator takes the place of all upstreams, and so of their names for the models.
    own_names = first.models if first and not settings.offline else {}
    models = []
    for name in names:
        answering = upstream_name(_resolve(name, settings), own_names)
        is_known = answering in DEEPSEEK.known_models
        if name == chosen:
            _check_choice(settings, answering, context)
        size = min(context, CONTEXT_TOKENS) if is_known else context
        models.append(
            Model(
                name,
                size,
                max_output=min(MAX_OUTPUT_TOKENS, size // 2),
                output_cap=min(OUTPUT_CAP, size // 4),
                sees_images=is_known and answering != PRO,
                price=_price_now(settings.prices, answering),
            )
        )
    return models


def _check_choice(settings: CommandSettings, model: str, context: int) -> None:
    is_known = model in DEEPSEEK.known_models
    if not is_known and _has_only_deepseeks_models(settings):
        raise ConfigurationError(
            f"DeepSeek has no model {model!r}: use {FLASH}, {PRO} or one of your aliases."
        )
    if is_known and context > CONTEXT_TOKENS:
        raise ConfigurationError(f"{model} takes {CONTEXT_TOKENS:,} tokens: lower --context.")


def _has_only_deepseeks_models(settings: CommandSettings) -> bool:
    upstreams = settings.upstreams or [settings]
    if settings.offline:
        return all(each.profile == DEEPSEEK.name for each in upstreams)
    # A recording, or another server with DeepSeek's profile, may have other models.
    return not settings.replay and all(is_deepseeks_url(each.base_url) for each in upstreams)


def _resolve(name: str, settings: CommandSettings) -> str:
    """Return the model that an alias or a retired name stands for."""
    matches = [target for pattern, target in settings.aliases.items() if fnmatchcase(name, pattern)]
    # An exact alias outranks a pattern.
    target = settings.aliases.get(name) or next(iter(matches), name)
    name = target if isinstance(target, str) else str(target.get("model"))
    return str(RETIRED[name]["model"]) if name in RETIRED else name


def _price_now(prices: PriceTable, name: str) -> Price | None:
    """Return this hour's price, since no tool can be told of peak hours."""
    if name not in prices.models:
        return None
    now = datetime.now(UTC)
    million = 1_000_000

    def cost(tokens: Tokens) -> float:
        return round(prices.cost(name, tokens, now) or 0, 9)

    return Price(
        cache_hit=cost(Tokens(prompt=million, cache_hit=million)),
        cache_miss=cost(Tokens(prompt=million)),
        output=cost(Tokens(completion=million)),
    )
