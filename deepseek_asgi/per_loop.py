"""`PerLoop`, for connection pools. Each belongs to one event loop, and an app may meet several."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Generic, Protocol, TypeVar


class _Closable(Protocol):
    async def aclose(self) -> None: ...


Resource = TypeVar("Resource", bound=_Closable)


class PerLoop(Generic[Resource]):
    """Opens a resource on first use in each event loop, and closes it when that loop ends.

    There is no lifespan under a `Mount`, and `TestClient` may start a loop for each request. So
    the resource is held by an async generator, which a loop closes as it shuts down. The loop
    closes all its generators at once, so the resource itself must not depend on another.
    """

    def __init__(self, open_resource: Callable[[], Resource]) -> None:
        self._open_resource = open_resource
        self._held: dict[object, tuple[Resource, AsyncGenerator[Resource, None]]] = {}

    async def get(self) -> Resource:
        """Return the running loop's resource."""
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            holder = self._hold(loop)
            self._held[loop] = (await anext(holder), holder)
        resource, _ = self._held[loop]
        return resource

    async def aclose(self) -> None:
        """Close the running loop's resource now. A later `get` opens a new one."""
        loop = asyncio.get_running_loop()
        if loop in self._held:
            _, holder = self._held[loop]
            await holder.aclose()

    async def _hold(self, loop: object) -> AsyncGenerator[Resource, None]:
        resource = self._open_resource()
        try:
            yield resource
        finally:
            del self._held[loop]
            await resource.aclose()
