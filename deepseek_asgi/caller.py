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
    """The user or service that makes a request, with its limits. `auth` returns one.

    - `id` names the caller. Stored data and `requests_per_minute` are kept for each id.
    - `account` names a group of callers that share their budgets.
    - `models` lists the models that it may use, as names or as patterns such as `deepseek-*`.
    - `token_budget` and `cost_budget` bound what it may spend in each `budget_period`. Cost is
      in the price table's currency.
    - `deepseek_key` is sent to the upstream in place of the gateway's own key.

    A limit that is left out here comes from the `callers` setting.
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
    """Return a hash of the caller's account, or else of its id, to send in place of either."""
    name = f"account:{caller.account}" if caller.account else f"caller:{caller.id}"
    return hashlib.sha256(name.encode()).hexdigest()


def may_use(caller: Caller, model: str) -> bool:
    """Return whether a caller is allowed a model."""
    return caller.models is None or any(fnmatchcase(model, pattern) for pattern in caller.models)
