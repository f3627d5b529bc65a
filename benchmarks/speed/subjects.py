"""The servers that are measured: one for each row of the tables."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.speed import KEEP_ALIVE_SECONDS, KEY, ROOT, peers, released
from benchmarks.speed.process import Command, Site
from benchmarks.speed.readers import ChatReader, Reader, ResponsesReader


@dataclass(frozen=True)
class Subject:
    name: str
    label: str
    command: Callable[[Site], Command]
    reader_type: type[Reader] = ChatReader
    # If so, a chat reply must carry a `conversation_id`, and a response must say it is stored.
    stores_conversations: bool = True
    # If so, it gets thousands of requests before any is measured: the first cost twice as much.
    has_jit: bool = False
    # For the last release: the subject that is the same in the working tree.
    counterpart: str | None = None

    @property
    def is_peer(self) -> bool:
        return self.name in peers.VERSIONS


def _upstream_variables(site: Site) -> dict[str, str]:
    return {"DEEPSEEK_BASE_URL": site.upstream_url, "DEEPSEEK_API_KEY": KEY}


def _serve(site: Site, store: str = "memory", workers: int = 1, **variables: str) -> Command:
    program = Path(sys.executable).with_name("deepseek-asgi")
    return Command(
        [program, "serve", "--port", site.port, "--store", store, "--workers", workers],
        _upstream_variables(site) | {"DEEPSEEK_ASGI_KEYS": f"bench:{KEY}", **variables},
    )


def _uvicorn(site: Site, module: str) -> Command:
    return Command(
        [
            *(sys.executable, "-m", "uvicorn", f"{__package__}.{module}:create_app", "--factory"),
            *("--app-dir", ROOT, "--port", site.port, "--no-access-log"),
            *("--timeout-keep-alive", KEEP_ALIVE_SECONDS),
        ],
        _upstream_variables(site),
    )


_released = partial(_serve, PYTHONPATH=str(released.HOME))
_via_chat = partial(_serve, DEEPSEEK_ASGI_RESPONSES_VIA_CHAT="true")

# Turns are taken in this order. The release is next to its counterpart, to meet the same drift.
_ALL = (
    Subject("floor", "Floor (F2)", partial(_uvicorn, module="floor"), stores_conversations=False),
    Subject("gateway", "deepseek-asgi", _serve),
    Subject("released", f"Commit {released.COMMIT}", _released, counterpart="gateway"),
    Subject("portkey", "Portkey", peers.portkey, stores_conversations=False, has_jit=True),
    Subject("litellm", "LiteLLM", peers.litellm, stores_conversations=False),
    Subject("mounted", "deepseek-asgi, mounted", partial(_uvicorn, module="mounted")),
    Subject("sqlite", "deepseek-asgi, SQLite", partial(_serve, store="sqlite:///store.db")),
    Subject("redis", "deepseek-asgi, Redis", lambda site: _serve(site, site.redis_url)),
    Subject("responses", "deepseek-asgi, Responses", _serve, ResponsesReader),
    Subject(
        "released-responses",
        f"Commit {released.COMMIT}, Responses",
        _released,
        ResponsesReader,
        counterpart="responses",
    ),
    Subject("via-chat", "deepseek-asgi, Responses via chat", _via_chat, ResponsesReader),
    Subject("workers", "deepseek-asgi, two workers", partial(_serve, workers=2)),
)
SUBJECTS = {subject.name: subject for subject in _ALL}
