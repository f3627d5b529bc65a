"""`Gateway`, the object that a host app shares among its mounts and its own calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from deepseek_asgi.asgi.origins import Origins
from deepseek_asgi.asgi.routing import RouteTable
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.keywords import GatewayKeywords, ListOfStr
from deepseek_asgi.pipeline.quotas import Spending
from deepseek_asgi.settings import mount_settings
from deepseek_asgi.state import erasure
from deepseek_asgi.state.store import StoreError

if TYPE_CHECKING:
    from fastapi import APIRouter
    from openai import AsyncOpenAI

    from deepseek_asgi.asgi.in_process import InProcessClients


class Gateway:
    """A gateway that an app shares among its middlewares, its routers and its own calls.

    All of them then have the same store, limits, hooks and usage records. Serve it with
    `DeepSeekMiddleware(gateway=...)` or `router()`, and call it in process with `openai()`.

    It takes the keywords of `DeepSeekMiddleware` except `auth`, and raises `ConfigurationError`
    for a wrong one.
    """

    def __init__(self, **keywords: Unpack[GatewayKeywords]) -> None:
        if "auth" in keywords:
            raise ConfigurationError(
                "A Gateway takes no auth. Give it to DeepSeekMiddleware beside gateway=, "
                "or use gateway.router(caller=...)."
            )
        # Anyone's spending may be asked for, so everyone's is counted.
        self.core = Core.from_keywords(dict(keywords), counts_everyone=True)
        # Built only to check their settings now, and not when the gateway is mounted.
        RouteTable(self.core.settings, has_host=True)
        Origins(self.core.settings.allowed_origins, may_be_any=True)

    def openai(self, caller: Caller | str) -> "AsyncOpenAI":
        """Return an OpenAI client that calls this gateway as `caller`, with no socket.

        Its calls pass the hooks and count against the caller's limits. It needs the `openai`
        extra.
        """
        return self._clients.client_for(_as_caller(caller))

    def router(
        self,
        *,
        caller: Callable[..., object],
        routes: ListOfStr | None = None,
        allowed_origins: ListOfStr | None = None,
    ) -> "APIRouter":
        """Return the routes as a FastAPI router, to include under a prefix such as `/v1`.

        `caller` is a dependency that returns a `Caller`, a caller's id, or None to refuse.
        """
        from deepseek_asgi.asgi.fastapi_router import make_router

        overrides = {"routes": routes, "allowed_origins": allowed_origins}
        return make_router(self.core, mount_settings(self.core.settings, overrides), caller)

    async def spending(self, caller: Caller | str) -> Spending:
        """Return what the caller's account has spent in this period, and what it has left."""
        with _store_errors("Spending can't be read"):
            return await self.core.pipeline.quotas.spending(_as_caller(caller))

    async def daily_totals(self, days: int = 30) -> list[dict[str, Any]]:
        """Return the rows of `deepseek-asgi usage --json`, for the last `days` days in UTC."""
        from deepseek_asgi.state.totals import sheets

        if self.core.totals is None:
            raise ConfigurationError("daily_totals needs Gateway(usage_totals=True).")
        if not isinstance(days, int) or days < 1:
            raise ConfigurationError(f"days must be a whole number above 0, not {days!r}.")
        with _store_errors("The totals can't be read"):
            await self.core.totals.flush()
            totals = sheets.read(self.core.store.logs, sheets.last_days(days))
            return [total.as_json() async for total in totals]

    async def export(self, caller: Caller | str) -> dict[str, Any]:
        """Return all that a caller has stored, as a value for `json.dumps`."""
        from deepseek_asgi.state.export import export

        if not (hasattr(self.core.store, "keys") and hasattr(self.core.store, "logs")):
            raise ConfigurationError("export needs a store that has `keys` and `logs`.")
        with _store_errors("The caller's data can't be read"):
            if self.core.totals:
                await self.core.totals.flush()
            return await export(
                self.core.store,
                _as_caller(caller).id,
                allows_files=self.core.settings.allow_files,
                keeps_totals=self.core.settings.usage_totals,
            )

    async def erase(self, caller: Caller | str) -> None:
        """Remove all that a caller has stored. If it raises, calling it again is safe.

        On every replica, the caller's turns in flight store nothing, and its background runs stop.
        Its files are deleted at the upstream, and its daily totals lose its id.
        """
        caller = _as_caller(caller)
        with _store_errors("The caller's data may not all be erased"):
            await erasure.erase(self.core.store, caller.id, await self._file_deletion(caller))
            await self._anonymize_totals(caller)

    async def aclose(self) -> None:
        """Close connections now. A mount's lifespan does this, and so does the event loop's end.

        Requests in flight fail with `shutting_down`, and later ones open new connections.
        """
        await self.core.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _file_deletion(self, caller: Caller) -> Callable[[], Awaitable[None]] | None:
        """Return a function that deletes a caller's files at the upstream, or None if needless."""
        core = self.core
        if not hasattr(core.store, "logs"):
            return None
        from deepseek_asgi.pipeline.files.library import Library

        max_files = core.settings.max_files_per_caller
        library = Library(core.pipeline.failover, core.store.logs, caller, max_files)
        # Another gateway on the same store may allow files, even if this one doesn't.
        if core.settings.allow_files or await library.index.all():
            return library.delete_all
        return None

    async def _anonymize_totals(self, caller: Caller) -> None:
        """Take a caller's id off the totals. Another gateway on the store may have kept some."""
        if not hasattr(self.core.store, "logs"):
            return
        from deepseek_asgi.state.totals import sheets

        if self.core.totals:
            # Otherwise unwritten counts would share a row with the caller's next requests.
            await self.core.totals.flush()
        await sheets.anonymize(self.core.store.logs, caller.id)

    @cached_property
    def _clients(self) -> "InProcessClients":
        try:
            from deepseek_asgi.asgi.in_process import InProcessClients
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                'gateway.openai needs the OpenAI SDK: pip install "deepseek-asgi[openai]".'
            ) from error
        return InProcessClients(self.core)


@contextmanager
def _store_errors(consequence: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise GatewayError(503, f"{consequence}: {error}.", code="store_unavailable") from error


def _as_caller(caller: Caller | str) -> Caller:
    return caller if isinstance(caller, Caller) else Caller(caller)
