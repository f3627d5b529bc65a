"""Who is calling, and whether they may."""

import hashlib
import hmac
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from ipaddress import ip_address
from typing import TypeAlias, cast

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.settings import Period, Quota

_KEY = re.compile(r"[!-~]{1,512}")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")
_FORWARDING_HEADERS = ("forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip")


@dataclass(frozen=True, slots=True)
class Caller:
    """Stored data and limits go by `id`. A limit left out comes from the `callers` setting."""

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
        if self.deepseek_key is not None and not _KEY.fullmatch(self.deepseek_key):
            raise ConfigurationError("A Caller's deepseek_key is empty or is not a key.")
        try:
            models = msgspec.convert(self, Quota, from_attributes=True).models
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"A Caller's limits are invalid: {error}.") from None
        # A tuple, so that a Caller can be a key in `api_keys`.
        object.__setattr__(self, "models", models)


Identity: TypeAlias = Caller | str | None
Auth: TypeAlias = Callable[[Request], Identity | Awaitable[Identity]]


@dataclass(frozen=True, slots=True, repr=False)
class AccessRule:
    """One of the forms of `auth` that we ship. Your own function may call it."""

    name: str
    identify: Callable[[Request], Identity]
    refusal: str = ""
    refusal_status: int = 401
    # A browser adds cookies to another site's request, but it never adds a key.
    checks_key: bool = False
    # All the ids that it can give, where those are known.
    caller_ids: frozenset[str] | None = None

    def __call__(self, request: Request) -> Identity:
        return self.identify(request)

    def __repr__(self) -> str:
        return self.name


def api_keys(
    keys: Mapping[str, str] | Mapping[Caller, str] | Mapping[str | Caller, str],
) -> AccessRule:
    """Admit those who send one of these keys as `Authorization: Bearer`, each under its name."""
    if not isinstance(keys, Mapping) or not keys:
        raise ConfigurationError(
            'api_keys needs names and keys, as in api_keys({"web": "s3cret"}).'
        )
    callers: dict[bytes, Caller] = {}
    for name, key in keys.items():
        caller = name if isinstance(name, Caller) else Caller(name)
        if not isinstance(key, str) or not _KEY.fullmatch(key.strip()):
            raise ConfigurationError(f"The key of {caller.id!r} must be ASCII text without spaces.")
        if (twin := callers.setdefault(_digest(key.strip()), caller)) is not caller:
            raise ConfigurationError(
                f"{twin.id!r} and {caller.id!r} have the same key. Change one."
            )

    def identify(request: Request) -> Caller | None:
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = _digest(bearer_token(request))
        matches = [each for known, each in callers.items() if hmac.compare_digest(known, offered)]
        return matches[0] if matches else None

    refusal = "The API key is missing or wrong. Send the gateway's as 'Authorization: Bearer KEY'."
    return AccessRule(
        f"api_keys ({len(callers)})",
        identify,
        refusal,
        checks_key=True,
        caller_ids=frozenset(caller.id for caller in callers.values()),
    )


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _own_key(request: Request) -> Caller | None:
    key = bearer_token(request)
    return (
        Caller(f"key-{_digest(key).hex()[:32]}", deepseek_key=key) if _KEY.fullmatch(key) else None
    )


def _host_user(request: Request) -> str | None:
    user = request.scope.get("user")
    # `is True`, since a method that was meant to be a property would be truthy for everyone.
    if getattr(user, "is_authenticated", False) is not True:
        return None
    for attribute in ("identity", "username", "display_name"):
        with suppress(AttributeError, NotImplementedError):
            if name := getattr(user, attribute):
                return str(name)
    return None


def _local(request: Request) -> str | None:
    headers = request.headers
    if any(name in _FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers):
        return None
    # A foreign Host on a loopback connection is another site's page, by DNS rebinding.
    host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
    return (
        "local"
        if request.client and is_loopback(request.client.host) and is_loopback(host)
        else None
    )


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


own_keys = AccessRule(
    "own_keys", _own_key, "Send your DeepSeek key as 'Authorization: Bearer KEY'.", checks_key=True
)
host_user = AccessRule(
    "host_user",
    _host_user,
    "You are not logged in, or AuthenticationMiddleware is not outside DeepSeekMiddleware.",
)
local_only = AccessRule(
    "local_only",
    _local,
    "This gateway serves only its own machine, as localhost or 127.0.0.1, and not through a proxy.",
    refusal_status=403,
)
allow_anyone = AccessRule("allow_anyone", lambda request: "anyone")


class Gate:
    """Applies `auth`, and keeps other sites' pages out."""

    def __init__(self, auth: Auth | None, allowed_origins: Iterable[str]) -> None:
        if not callable(auth) or cast(object, auth) is api_keys:
            raise ConfigurationError(
                "Say who may spend your DeepSeek credit, for example: "
                'app.add_middleware(DeepSeekMiddleware, auth=api_keys({"web": "s3cret"})). '
                "The other choices are host_user, local_only, own_keys, allow_anyone "
                "and a function of your own."
            )
        self._auth = auth
        self.rule = auth if isinstance(auth, AccessRule) else _OWN_FUNCTION
        self.origins = frozenset(origin.lower().rstrip("/") for origin in allowed_origins)
        for origin in self.origins:
            if not (_ORIGIN.fullmatch(origin) or (origin == "*" and self.rule.checks_key)):
                raise ConfigurationError(
                    f"{origin!r} in allowed_origins must look like https://app.example.com. "
                    "'*' is accepted only where callers need a key."
                )

    async def admit(self, request: Request) -> Caller:
        rule = self.rule
        if not rule.checks_key:
            self._check_origin(request)
        identity = rule(request) if rule is self._auth else await self._ask_own_function(request)
        if isinstance(identity, Caller):
            return identity
        if isinstance(identity, str) and identity:
            return Caller(identity)
        if rule.checks_key:
            challenge = {"www-authenticate": "Bearer"}
            raise GatewayError(401, rule.refusal, code="invalid_api_key", headers=challenge)
        raise GatewayError(rule.refusal_status, rule.refusal, code="access_denied")

    async def _ask_own_function(self, request: Request) -> object:
        # A plain function may block on a database.
        is_async = inspect.iscoroutinefunction(self._auth)
        identity = self._auth(request) if is_async else await run_in_threadpool(self._auth, request)
        return await identity if inspect.isawaitable(identity) else identity

    def _check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if origin is None or origin.lower() in self.origins:
            return
        # Behind a proxy that ends TLS, our own https pages arrive as http.
        host = request.headers.get("host", "").lower()
        if origin.lower() not in (
            f"https://{host}",
            f"{request.scope.get('scheme', 'http')}://{host}",
        ):
            message = (
                "This request comes from another site's page, which is not in allowed_origins."
            )
            raise GatewayError(403, message, code="origin_not_allowed")


_OWN_FUNCTION = AccessRule("own function", lambda request: None, "You may not use this API.")
