"""The gateway under plain uvicorn, with a gauge of its event loop and its memory."""

import asyncio
import gc
import sys
import time
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from deepseek_asgi import DeepSeekMiddleware

TICK_SECONDS = 0.001
ROUTES = ("chat", "responses", "completions", "messages")


class Gauge:
    """Finds the most CPU time for which the loop has kept a timer waiting."""

    def __init__(self) -> None:
        self._longest = 0.0
        self._last_tick = 0.0

    async def read(self, request: Request) -> JSONResponse:
        """Give the figures since the last reading, and start anew."""
        status = Path("/proc/self/status").read_text()
        peak_kib = int(status.split("VmHWM:")[1].split()[0])
        figures = {"stall": self._longest, "peak_mib": peak_kib / 1024}
        gc.collect()
        # This sets the peak back to what is resident now.
        Path("/proc/self/clear_refs").write_text("5")
        if not self._last_tick:
            self._tick()
        self._longest, self._last_tick = 0, time.thread_time()
        return JSONResponse(figures)

    def _tick(self) -> None:
        now = time.thread_time()
        self._longest, self._last_tick = max(self._longest, now - self._last_tick), now
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)


async def by_header(request: Request) -> str:
    return request.headers.get("x-caller", "one")


if __name__ == "__main__":
    app = Starlette(
        routes=[Route("/gauge", Gauge().read)],
        middleware=[Middleware(DeepSeekMiddleware, auth=by_header, routes=ROUTES)],
    )
    uvicorn.run(app, port=int(sys.argv[1]), log_level="error", timeout_keep_alive=600)
