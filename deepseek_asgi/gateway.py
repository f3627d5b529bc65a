"""The way of every request that is ours: admit, answer, end."""

import logging
from typing import Protocol

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.requests import nested_too_deeply
from deepseek_asgi.lifespan import share_lifespan
from deepseek_asgi.overload import RETRY_AFTER, BodyShare
from deepseek_asgi.responder import Responder
from deepseek_asgi.routes.table import Match, Route, Router
from deepseek_asgi.routes.unknown import no_host
from deepseek_asgi.services import Services
from deepseek_asgi.state.store import StoreError

logger = logging.getLogger("deepseek_asgi")


class Observer(Protocol):
    """Sees whole requests, text included, as the inspector does."""

    def begin(self, exchange: Exchange) -> None: ...

    def end(self, exchange: Exchange) -> None: ...


class Gateway:
    def __init__(self, host: ASGIApp, services: Services) -> None:
        self.services = services
        self._host = host
        self._router = Router(services.settings, is_alone=host is no_host)
        self.observer: Observer | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (match := self._router.match(scope)):
            await self._serve(match, scope, receive, send)
        elif scope["type"] == "lifespan":
            await share_lifespan(self._host, self.services, scope, receive, send)
        else:
            await self._host(scope, receive, send)

    async def _serve(self, match: Match, scope: Scope, receive: Receive, send: Send) -> None:
        services, route = self.services, match.route(scope["method"])
        exchange = Exchange(scope, route.name, match.subject)
        responder = Responder(exchange, receive, send, services.settings)
        if self.observer and route.is_reported:
            self.observer.begin(exchange)
        try:
            with responder.cancel_scope:
                await self._answer(route, exchange, responder)
            if responder.interruption:
                raise responder.interruption
        except Exception as raised:
            error = _as_gateway_error(raised, exchange)
            exchange.error = None if exchange.is_delivered else error
            await responder.send_error(error)
        finally:
            responder.close()
            await self._end(route, exchange)

    async def _end(self, route: Route, exchange: Exchange) -> None:
        if exchange.error is None and not exchange.is_delivered:
            message = "The server cancelled the request."
            exchange.error = GatewayError(503, message, code="cancelled")
        if self.observer and route.is_reported:
            self.observer.end(exchange)
        try:
            await self.services.quotas.charge(exchange)
        finally:
            if route.is_reported:
                await self.services.reporter.report(exchange)
            exchange.let_go()

    async def _answer(self, route: Route, exchange: Exchange, responder: Responder) -> None:
        services = self.services
        if route.is_guarded:
            caller = services.quotas.complete(await services.gate.admit(exchange.http))
            exchange.caller = caller
            exchange.context.caller_id, exchange.context.api_key = caller.id, caller.deepseek_key
            if route.generates:
                await services.quotas.admit(exchange)
            exchange.is_admitted = True
        with BodyShare(services.bodies, exchange.caller.id) as exchange.share:
            if route.generates:
                exchange.body = await responder.read_body()
            await responder.send_reply(await route.answer(services, exchange))


def _as_gateway_error(error: Exception, exchange: Exchange) -> GatewayError:
    if isinstance(error, GatewayError):
        # Without its frames, which hold the request and would keep it alive in a cycle.
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)
    if isinstance(error, RecursionError):
        # JSON that could just be decoded may be too deep for a later step.
        return nested_too_deeply()
    if isinstance(error, HTTPException):
        # From the owner's `auth`, or from the host's own limit on bodies.
        return GatewayError(error.status_code, str(error.detail), headers=error.headers)
    if isinstance(error, StoreError):
        logger.error("%s: the store failed: %s", exchange.id, error)
        message = "This request needs the gateway's store, which is down or damaged."
        return GatewayError(503, message, code="store_unavailable", headers=RETRY_AFTER)
    logger.error("%s: unexpected error", exchange.id, exc_info=error)
    message = f"The gateway failed. Its log has the cause, under {exchange.id}."
    return GatewayError(500, message, code="internal_error")
