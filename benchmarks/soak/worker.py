"""The gateway for the proof under faults, with a ledger of its answers and a level gauge."""

import asyncio
import gc
import json
import logging
import sys
from contextvars import ContextVar
from typing import Any, TextIO

import msgspec
import psutil
import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from benchmarks.soak.calls import LATE_ERROR
from benchmarks.soak.questions import MODEL, UPSTREAM_KEY, key_of
from deepseek_asgi import Usage, api_keys, create_app

CALLERS = [f"caller{number}" for number in range(8)]
# These two run into their limits. The others' limits are counted too, but are out of reach.
HASTY, THRIFTY = "hasty", "thrifty"
MAX_IN_FLIGHT, MAX_IN_FLIGHT_PER_CALLER = 96, 24
MAX_BODY_BYTES = 512 << 10
STALL_SECONDS = 3
KEEPALIVE_SECONDS = 0.6

_ticket: ContextVar[int] = ContextVar("ticket")
_answer: ContextVar[dict[str, Any]] = ContextVar("answer")


class Worker:
    def __init__(self, upstream_url: str, redis_port: int, ledger: TextIO) -> None:
        self._redis_port = redis_port
        self._ledger = ledger
        self._open_requests = 0
        self._gateway = create_app(
            auth=api_keys({caller: key_of(caller) for caller in (*CALLERS, HASTY, THRIFTY)}),
            api_key=UPSTREAM_KEY,
            base_url=upstream_url,
            store=f"redis://127.0.0.1:{redis_port}",
            on_usage=self._on_usage,
            metrics=True,
            callers={
                "*": {"models": [MODEL], "requests_per_minute": 10**6, "token_budget": 10**9},
                HASTY: {"requests_per_minute": 3},
                THRIFTY: {"token_budget": 100},
            },
            max_in_flight=MAX_IN_FLIGHT,
            max_in_flight_per_caller=MAX_IN_FLIGHT_PER_CALLER,
            queue_timeout=1,
            max_body_bytes=MAX_BODY_BYTES,
            max_buffered_bytes=MAX_BODY_BYTES,
            first_token_timeout=STALL_SECONDS,
            between_tokens_timeout=STALL_SECONDS,
            total_timeout=STALL_SECONDS,
            keepalive_after=KEEPALIVE_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._gateway(scope, receive, send)
        elif scope["path"] == "/levels":
            await JSONResponse(self._levels())(scope, receive, send)
        else:
            await self._note_request(scope, receive, send)

    async def _note_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Note what the gateway answers, which a caller that has left can't tell us."""
        _ticket.set(int(dict(scope["headers"])[b"x-ticket"]))
        answer: dict[str, Any] = {"status": None, "headers": [], "error": None, "is_cut": False}
        _answer.set(answer)

        async def noting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer["status"] = message["status"]
                answer["headers"] = [name.decode() for name, _ in message["headers"]]
            elif answer["status"] != 200:
                answer["error"] = json.loads(message["body"])["error"]
            elif message["body"].startswith(LATE_ERROR):
                answer["error"] = json.loads(message["body"].splitlines()[-1])["error"]
                answer["is_cut"] = message["more_body"]
            await send(message)

        self._open_requests += 1
        try:
            await self._gateway(scope, receive, noting_send)
        finally:
            self._open_requests -= 1
            self._write("answer", answer)

    async def _on_usage(self, usage: Usage) -> None:
        self._write("usage", usage)

    def _write(self, kind: str, entry: object) -> None:
        print(msgspec.json.encode([kind, _ticket.get(), entry]).decode(), file=self._ledger)

    def _levels(self) -> dict[str, int]:
        self._ledger.flush()
        gc.collect()
        process = psutil.Process()
        peers = [each.raddr.port for each in process.net_connections() if each.raddr]
        return {
            "requests": self._open_requests,
            "tasks": len(asyncio.all_tasks()),
            "redis_sockets": peers.count(self._redis_port),
            "other_files": process.num_fds() - peers.count(self._redis_port),
            "blocks": sys.getallocatedblocks(),
            "resident": process.memory_info().rss,
        }


def _is_unexpected(record: logging.LogRecord) -> bool:
    """uvicorn complains of any unfinished body, also of one that a late failure cut on purpose."""
    is_cut = _answer.get({}).get("is_cut")
    return not (is_cut and "without completing response" in record.getMessage())


if __name__ == "__main__":
    logging.getLogger("uvicorn.error").addFilter(_is_unexpected)
    port, upstream_url, redis_port, ledger_path = sys.argv[1:]
    with open(ledger_path, "w", encoding="utf-8") as ledger:
        uvicorn.run(
            Worker(upstream_url, int(redis_port), ledger),
            host="127.0.0.1",
            port=int(port),
            log_level="warning",
            timeout_keep_alive=600,
            timeout_graceful_shutdown=5,
        )
