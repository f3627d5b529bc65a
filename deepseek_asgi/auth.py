"""The ready-made values for `auth`, which says who may call."""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import TypeAlias

from starlette.requests import Request

from deepseek_asgi.caller import KEY_PATTERN, Caller
from deepseek_asgi.errors import ConfigurationError

_FORWARDING_HEADERS = ("forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip")
# Where Anthropic's and Azure's clients put a key.
_KEY_HEADERS = (b"x-api-key", b"api-key")

Identity: TypeAlias = Caller | str | None
Auth: TypeAlias = Callable[[Request], Identity | Awaitable[Identity]]


@dataclass(frozen=True, slots=True, repr=False)
class AccessRule:
    """A ready-made value for `auth`. It is a function of a request, so your own can call it."""

    name: str
    identify: Callable[[Request], Identity]
    # The message and the status for a request that it doesn't admit.
    refusal: str = ""
    refusal_status: int = 401
    # Such a rule is safe from cross-site requests: a browser adds cookies to those, but no key.
    checks_key: bool = False
    # The ids of all the callers that it can admit, if those are known in advance.
    caller_ids: frozenset[str] | None = None

    def __call__(self, request: Request) -> Identity:
        return self.identify(request)

    def __repr__(self) -> str:
        return self.name


def api_keys(
    keys: Mapping[str, str] | Mapping[Caller, str] | Mapping[str | Caller, str],
) -> AccessRule:
    """Return an `auth` that admits a request with one of these API keys.

    `keys` maps a caller's id, or a `Caller` with its limits, to that caller's key. A client sends
    the key in `Authorization: Bearer`, `x-api-key` or `api-key`.
    """
    if not isinstance(keys, Mapping) or not keys:
        raise ConfigurationError(
            'api_keys needs names and keys, as in api_keys({"web": "s3cret"}).'
        )
    callers: dict[bytes, Caller] = {}
    for name, key in keys.items():
        caller = name if isinstance(name, Caller) else Caller(name)
        if not isinstance(key, str) or not KEY_PATTERN.fullmatch(key.strip()):
            raise ConfigurationError(f"The key of {caller.id!r} must be ASCII text without spaces.")
        digest = _digest(key.strip())
        if digest in callers:
            raise ConfigurationError(
                f"{callers[digest].id!r} and {caller.id!r} have the same key. Change one."
            )
        callers[digest] = caller

    def identify(request: Request) -> Caller | None:
        # Digests have one length, and all are compared, so the time taken tells nothing.
        matches = [
            caller
            for offered in map(_digest, _offered_keys(request))
            for known, caller in callers.items()
            if hmac.compare_digest(known, offered)
        ]
        return matches[0] if matches else None

    refusal = "The API key is missing or wrong. Send the gateway's as 'Authorization: Bearer KEY'."
    return AccessRule(
        f"api_keys ({len(callers)})",
        identify,
        refusal,
        checks_key=True,
        caller_ids=frozenset(caller.id for caller in callers.values()),
    )


def _offered_keys(request: Request) -> list[str]:
    """Return the keys in a request's headers. Some clients fill one header with a placeholder."""
    # Reversed, so that the first of a repeated header counts, as it does in Starlette.
    headers = dict(reversed(request.headers.raw))
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    values = [token] if scheme.lower() == b"bearer" else []
    values += [headers[name] for name in _KEY_HEADERS if name in headers]
    keys = [value.decode("latin-1").strip() for value in values]
    return list(filter(KEY_PATTERN.fullmatch, keys))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _own_key(request: Request) -> Caller | None:
    keys = _offered_keys(request)
    if not keys:
        return None
    key = keys[0]
    return Caller(f"key-{_digest(key).hex()[:32]}", deepseek_key=key)


def _host_user(request: Request) -> str | None:
    user = request.scope.get("user")
    # `is True`, since a method that was meant to be a property would be truthy for everyone.
    if getattr(user, "is_authenticated", False) is not True:
        return None
    for attribute in ("identity", "username", "display_name"):
        with suppress(AttributeError, NotImplementedError):
            name = getattr(user, attribute)
            if name:
                return str(name)
    return None


def _local(request: Request) -> str | None:
    headers = request.headers
    if any(name in _FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in headers):
        return None
    # A foreign Host on a loopback connection is another site's page, by DNS rebinding.
    host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
    if request.client and is_loopback(request.client.host) and is_loopback(host):
        return "local"
    return None


def is_loopback(host: str) -> bool:
    """Return whether a name or an address is this machine's own."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


own_keys = AccessRule(
    "own_keys", _own_key, "Send your DeepSeek key as 'Authorization: Bearer KEY'.", checks_key=True
)
"""Admit anyone who sends a DeepSeek key of their own, and use that key for their requests."""

host_user = AccessRule(
    "host_user",
    _host_user,
    "You are not logged in, or AuthenticationMiddleware is not outside DeepSeekMiddleware.",
)
"""Admit the user whom the host's `AuthenticationMiddleware` has logged in."""

local_only = AccessRule(
    "local_only",
    _local,
    "This gateway serves only its own machine, as localhost or 127.0.0.1, and not through a proxy.",
    refusal_status=403,
)
"""Admit connections from this machine that have come through no proxy."""

allow_anyone = AccessRule("allow_anyone", lambda request: "anyone")
"""Admit everyone as the one caller `anyone`, so all share the same stored data and limits."""
