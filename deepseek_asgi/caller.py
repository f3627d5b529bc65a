"""`Caller`: on whose behalf a request is made."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase

import msgspec

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.settings import Period, Quota

KEY_PATTERN = re.compile(r"[!-~]{1,512}")


@dataclass(frozen=True, slots=True)
class Caller:
    """Someone who has been let in. Stored data and quotas go by its `id`.

    A limit that is left out here comes from the `callers` setting. With a `deepseek_key`, the
    caller's requests are sent with that key in place of the gateway's.
    """

    id: str
    _: KW_ONLY
    models: Sequence[str] | None = None
    requests_per_minute: int | None = None
    token_budget: int | None = None
    budget_period: Period | None = None
    deepseek_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise ConfigurationError("A Caller's id must be a string that is not empty.")
        if self.deepseek_key is not None and not KEY_PATTERN.fullmatch(self.deepseek_key):
            raise ConfigurationError("A Caller's deepseek_key is empty or is not a key.")
        try:
            quota = msgspec.convert(self, Quota, from_attributes=True)
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"A Caller's limits are invalid: {error}.") from None
        # A tuple, so that a Caller can be a key in `api_keys`.
        object.__setattr__(self, "models", quota.models)


def may_use(caller: Caller, model: str) -> bool:
    """Return whether a caller is allowed a model."""
    return caller.models is None or any(fnmatchcase(model, pattern) for pattern in caller.models)
