"""What tokens cost."""

from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from deepseek_asgi.formats.tokens import Tokens

Amount = Annotated[float, Meta(ge=0)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """One model's prices for a million tokens, in peak hours."""

    cache_hit: Amount
    cache_miss: Amount
    output: Amount


class PriceTable(Struct, frozen=True, forbid_unknown_fields=True):
    """The prices of models, and the hours in which they are lower."""

    as_of: date
    models: dict[str, Price]
    currency: str = "USD"
    off_peak_factor: Amount = 1
    # In UTC. Monday is 0, and an hour counts from its start.
    peak_weekdays: tuple[Annotated[int, Meta(ge=0, le=6)], ...] = (0, 1, 2, 3, 4)
    peak_hours: tuple[Annotated[int, Meta(ge=0, le=23)], ...] = ()
    holidays: tuple[date, ...] = ()

    def cost(self, model: str, tokens: Tokens, when: datetime) -> float | None:
        """Return what the tokens cost, or None if the model has no price."""
        price = self.models.get(model)
        if price is None:
            return None
        at_peak = (
            tokens.cache_hit * price.cache_hit
            + max(0, tokens.prompt - tokens.cache_hit) * price.cache_miss
            + tokens.completion * price.output
        ) / 1e6
        is_working_day = when.weekday() in self.peak_weekdays and when.date() not in self.holidays
        if is_working_day and when.hour in self.peak_hours:
            return at_peak
        return at_peak * self.off_peak_factor


_FLASH = Price(cache_hit=0.006, cache_miss=0.30, output=1.20)

# From https://api-docs.deepseek.com/quick_start/pricing. China's public holidays are off-peak too,
# but are not listed here, so the estimate is high on those days.
DEEPSEEK_PRICES = PriceTable(
    as_of=date(2026, 12, 25),
    models={
        "deepseek-flash": _FLASH,
        "deepseek-v4-flash": _FLASH,
        "deepseek-v4-flash-vision-exp": _FLASH,
        "deepseek-v4-pro": Price(cache_hit=0.044, cache_miss=1.32, output=3.96),
    },
    off_peak_factor=0.5,
    peak_hours=(1, 2, 3, 6, 7, 8, 9),
)
