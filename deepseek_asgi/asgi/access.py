"""Decides who is calling, by the owner's `auth` and the request's origin."""

import inspect
import re
from collections.abc import Iterable
from typing import cast

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from deepseek_asgi.auth import AccessRule, Auth, api_keys
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import ConfigurationError, GatewayError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")
# What we know of an `auth` function that the owner wrote.
_OWN_FUNCTION = AccessRule("own function", lambda request: None, "You may not use this API.")


class AccessControl:
    """Applies `auth`, and keeps other sites' pages out."""

    def __init__(self, auth: Auth | None, allowed_origins: Iterable[str] = ()) -> None:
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

    def check_caller_ids(self, names: Iterable[str]) -> None:
        """Raise if the `callers` setting has a name that `auth` can never give."""
        known = self.rule.caller_ids
        if known is None:
            return
        unknown = set(names) - known - {"*"}
        if unknown:
            raise ConfigurationError(
                f"callers names {min(unknown)!r}, but the callers are: {', '.join(sorted(known))}."
            )

    async def identify(self, request: Request) -> Caller:
        """Return the request's caller, or raise if it has none."""
        rule = self.rule
        if not rule.checks_key:
            self._check_origin(request)
        identity: object
        if rule is _OWN_FUNCTION:
            identity = await self._ask_own_function(request)
        else:
            identity = rule(request)
        if isinstance(identity, Caller):
            return identity
        if isinstance(identity, str) and identity:
            return Caller(identity)
        if rule.checks_key:
            challenge = {"www-authenticate": "Bearer"}
            raise GatewayError(401, rule.refusal, code="invalid_api_key", headers=challenge)
        raise GatewayError(rule.refusal_status, rule.refusal, code="access_denied")

    async def _ask_own_function(self, request: Request) -> object:
        identity: object
        if inspect.iscoroutinefunction(self._auth):
            identity = self._auth(request)
        else:
            # A plain function may block on a database.
            identity = await run_in_threadpool(self._auth, request)
        if inspect.isawaitable(identity):
            return await identity
        return identity

    def _check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if origin is None or origin.lower() in self.origins:
            return
        host = request.headers.get("host", "").lower()
        scheme = request.scope.get("scheme", "http")
        # Behind a proxy that ends TLS, our own https pages arrive as http.
        if origin.lower() not in (f"https://{host}", f"{scheme}://{host}"):
            message = (
                "This request comes from another site's page, which is not in allowed_origins."
            )
            raise GatewayError(403, message, code="origin_not_allowed")
