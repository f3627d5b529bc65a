"""`Caller`: on whose behalf a request is made."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase

import msgspec

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.settings import Period, Quota

KEY_PATTERN = re.compile(r"[!-~]{1,512}")


@dataclass(frozen=True, slots=True)
class Caller:
    """Someone who has been let in. Stored data and the limit on requests go by its `id`.

    Callers of one `account` share its budgets, and `cost_budget` is in the price table's currency.
    A limit that is left out here comes from the `callers` setting. With a `deepseek_key`, the
    caller's requests are sent with that key in place of the gateway's.
    """

    id: str
    _: KW_ONLY
    account: str | None = None
    models: Sequence[str] | None = None
    requests_per_minute: int | None = None
    token_budget: int | None = None
    cost_budget: float | Decimal | None = None
    budget_period: Period | None = None
    deepseek_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ConfigurationError(
                "A Caller's id must be a string that is not empty, such as str(user.id)."
            )
        if self.deepseek_key is not None and not KEY_PATTERN.fullmatch(self.deepseek_key):
            raise ConfigurationError("A Caller's deepseek_key is empty or is not a key.")
        if isinstance(self.cost_budget, Decimal):
            object.__setattr__(self, "cost_budget", float(self.cost_budget))
        try:
            quota = msgspec.convert(self, Quota, from_attributes=True)
        except msgspec.ValidationError as error:
            raise ConfigurationError(
                f"A Caller's account or limits are invalid: {error}."
            ) from None
        # A tuple, so that a Caller can be a key in `api_keys`.
        object.__setattr__(self, "models", quota.models)


def account_hash(caller: Caller) -> str:
    """Return the name under which an upstream is to know the caller's account."""
    name = f"account:{caller.account}" if caller.account else f"caller:{caller.id}"
    return hashlib.sha256(name.encode()).hexdigest()


def may_use(caller: Caller, model: str) -> bool:
    """Return whether a caller is allowed a model."""
    return caller.models is None or any(fnmatchcase(model, pattern) for pattern in caller.models)
