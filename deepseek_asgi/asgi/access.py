"""Decides who is calling, by the owner's `auth` or dependency and the request's origin."""

import inspect
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import cast, get_args

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from deepseek_asgi.asgi.origins import Origins
from deepseek_asgi.auth import AccessRule, Auth, api_keys
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import ConfigurationError, GatewayError

logger = logging.getLogger("deepseek_asgi")

# What we know of a function that the owner wrote.
_OWN_FUNCTION = AccessRule("own function", lambda request: None, "You may not use this API.")


class Admission:
    """Turns what the owner's function said of a request into a caller, or a refusal."""

    def __init__(self, function: object, allowed_origins: Iterable[str]) -> None:
        self.rule = function if isinstance(function, AccessRule) else _OWN_FUNCTION
        self.origins = Origins(allowed_origins, may_be_any=self.rule.checks_key)
        self._name = getattr(function, "__qualname__", type(function).__name__)

    def check_caller_ids(self, names: Iterable[str]) -> None:
        """Raise if the `callers` setting has a name that the function can never give."""
        known = self.rule.caller_ids
        if known is None:
            return
        unknown = set(names) - known - {"*"}
        if unknown:
            raise ConfigurationError(
                f"callers names {min(unknown)!r}, but the callers are: {', '.join(sorted(known))}."
            )

    def check_origin(self, request: Request) -> None:
        """Keep other sites' pages out, unless callers need a key."""
        if not self.rule.checks_key:
            self.origins.check(request)

    def caller_for(self, identity: object) -> Caller:
        """Return the caller that the function's result stands for, or raise if there is none."""
        if isinstance(identity, Caller):
            return identity
        if isinstance(identity, str) and identity:
            return Caller(identity)
        if not (identity is None or identity is False or isinstance(identity, str)):
            # Only the type, since the value may be a credential.
            logger.error(
                "A request was refused because %s returned a value of type %s. It must return a "
                "Caller, a string or None: for an id, return str(user.id).",
                self._name,
                type(identity).__name__,
            )
        rule = self.rule
        if rule.checks_key:
            challenge = {"www-authenticate": "Bearer"}
            raise GatewayError(401, rule.refusal, code="invalid_api_key", headers=challenge)
        raise GatewayError(rule.refusal_status, rule.refusal, code="access_denied")


class AccessControl(Admission):
    """Admission by the middleware's `auth`, which we call ourselves."""

    def __init__(self, auth: Auth | None, allowed_origins: Iterable[str] = ()) -> None:
        self._auth = checked_auth(auth)
        super().__init__(auth, allowed_origins)

    async def identify(self, request: Request) -> Caller:
        """Return the request's caller, or raise if it has none."""
        self.check_origin(request)
        if self.rule is _OWN_FUNCTION:
            return self.caller_for(await self._ask_own_function(request))
        return self.caller_for(self.rule(request))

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


def checked_auth(auth: Auth | None) -> Auth:
    """Return `auth`, or raise if the middleware can't call it."""
    if _needs_fastapi(auth):
        raise ConfigurationError(
            "auth is given only the request, and FastAPI resolves no Depends in a middleware. "
            'Use app.include_router(Gateway().router(caller=your_dependency), prefix="/v1").'
        )
    if not callable(auth) or cast(object, auth) is api_keys:
        raise ConfigurationError(
            "Say who may spend your DeepSeek credit, for example: "
            'app.add_middleware(DeepSeekMiddleware, auth=api_keys({"web": "s3cret"})). '
            "The other choices are host_user, local_only, own_keys, allow_anyone "
            "and a function of your own."
        )
    return auth


def is_fastapi_marker(value: object) -> bool:
    """Return whether a value was made by FastAPI's `Depends`, `Header` or their like."""
    return type(value).__module__ == "fastapi.params"


def _needs_fastapi(auth: object) -> bool:
    """Return whether `auth` has parameters that only FastAPI can fill, or is a `Depends` itself."""
    if not callable(auth):
        return is_fastapi_marker(auth)
    try:
        signature = inspect.signature(auth)
    except ValueError:
        return False
    # An annotation may name a type that is imported only for type checkers.
    with suppress(Exception):
        signature = inspect.signature(auth, eval_str=True)
    for parameter in signature.parameters.values():
        if any(map(is_fastapi_marker, [parameter.default, *get_args(parameter.annotation)])):
            return True
    try:
        signature.bind("request")
    except TypeError:
        # A decorator may supply the rest.
        return not hasattr(auth, "__wrapped__")
    return False
