"""Connection pools belong to one event loop, and an app may meet several."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

Resource = TypeVar("Resource")


class PerLoop(Generic[Resource]):
    """Opens a resource on first use in each event loop, and closes it when that loop ends.

    There is no lifespan under a `Mount`, and `TestClient` may start a loop for each request. So
    the resource is held by an async generator, which a loop closes as it shuts down.
    Entering the resource must not suspend, or two first users would each open one.
    """

    def __init__(self, open_resource: Callable[[], AbstractAsyncContextManager[Resource]]) -> None:
        self._open_resource = open_resource
        self._held: dict[object, tuple[Resource, AsyncGenerator[Resource, None]]] = {}

    async def get(self) -> Resource:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            holder = self._hold(loop)
            self._held[loop] = (await anext(holder), holder)
        return self._held[loop][0]

    async def aclose(self) -> None:
        if held := self._held.get(asyncio.get_running_loop()):
            await held[1].aclose()

    async def _hold(self, loop: object) -> AsyncGenerator[Resource, None]:
        async with self._open_resource() as resource:
            try:
                yield resource
            finally:
                del self._held[loop]
