"""The servers that are measured: one for each row of the tables."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks.speed import KEEP_ALIVE_SECONDS, KEY, ROOT, peers, released
from benchmarks.speed.process import Command, Site
from benchmarks.speed.readers import (
    BackgroundReader,
    ChatReader,
    MessagesReader,
    Reader,
    ResponsesReader,
)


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
    # For an earlier commit: the subject that is the same in the working tree.
    counterpart: str | None = None
    # The server that is started to be its store.
    database: Literal["redis", "postgres"] | None = None

    @property
    def is_background(self) -> bool:
        return self.reader_type.is_background

    @property
    def is_peer(self) -> bool:
        return self.name in peers.VERSIONS


def _upstream_variables(site: Site) -> dict[str, str]:
    return {"DEEPSEEK_BASE_URL": site.upstream_url, "DEEPSEEK_API_KEY": KEY}


def _serve(
    site: Site, store: str = "memory", workers: int = 1, source: Path = ROOT, **variables: str
) -> Command:
    variables |= {"DEEPSEEK_ASGI_KEYS": f"bench:{KEY}", "PYTHONPATH": str(source)}
    store = site.database_url or store
    program = Path(sys.executable).with_name("deepseek-asgi")
    return Command(
        [program, "serve", "--port", site.port, "--store", store, "--workers", workers],
        _upstream_variables(site) | variables,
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


_via_chat = partial(_serve, DEEPSEEK_ASGI_RESPONSES_VIA_CHAT="true")
_with_hooks = partial(
    _serve,
    DEEPSEEK_ASGI_BEFORE=f"{__package__}.hooks:before",
    DEEPSEEK_ASGI_AFTER=f"{__package__}.hooks:after",
)
_in_background = partial(
    _serve,
    # A paced workload has this many streams, all of one caller.
    DEEPSEEK_ASGI_MAX_BACKGROUND_PER_CALLER="200",
    # Or a long run would fill that caller's share of the store.
    DEEPSEEK_ASGI_BACKGROUND_TTL="5",
)


def all_subjects(commit: str) -> dict[str, Subject]:
    """Return the subjects by name, with `commit` as the one that the `released` ones run."""

    def earlier(name: str, subject: Subject) -> Subject:
        label = subject.label.replace("deepseek-asgi", f"Commit {commit}")
        command = partial(subject.command, source=released.home(commit))
        return replace(subject, name=name, label=label, command=command, counterpart=subject.name)

    def background(name: str, store: str, database: Literal["redis", "postgres"] | None) -> Subject:
        label = f"deepseek-asgi, background, {store}"
        return Subject(name, label, _in_background, BackgroundReader, database=database)

    gateway = Subject("gateway", "deepseek-asgi", _serve)
    responses = Subject("responses", "deepseek-asgi, Responses", _serve, ResponsesReader)
    via_chat = Subject("via-chat", "deepseek-asgi, Responses via chat", _via_chat, ResponsesReader)
    floor = partial(_uvicorn, module="floor")
    # Turns are taken in this order. A commit is next to its counterpart, to meet the same drift.
    subjects = (
        Subject("floor", "The floor", floor, stores_conversations=False),
        gateway,
        earlier("released", gateway),
        Subject(
            "messages",
            "deepseek-asgi, Messages",
            _serve,
            MessagesReader,
            stores_conversations=False,
        ),
        Subject("hooks", "deepseek-asgi, with hooks", _with_hooks),
        Subject("portkey", "Portkey", peers.portkey, stores_conversations=False, has_jit=True),
        Subject("litellm", "LiteLLM", peers.litellm, stores_conversations=False),
        Subject("mounted", "deepseek-asgi, mounted", partial(_uvicorn, module="mounted")),
        Subject("sqlite", "deepseek-asgi, SQLite", partial(_serve, store="sqlite:///store.db")),
        Subject("redis", "deepseek-asgi, Redis", _serve, database="redis"),
        Subject("postgres", "deepseek-asgi, PostgreSQL", _serve, database="postgres"),
        responses,
        earlier("released-responses", responses),
        background("background", "memory", None),
        background("background-redis", "Redis", "redis"),
        background("background-postgres", "PostgreSQL", "postgres"),
        via_chat,
        earlier("released-via-chat", via_chat),
        Subject("workers", "deepseek-asgi, two workers", partial(_serve, workers=2)),
    )
    return {subject.name: subject for subject in subjects}


SUBJECTS = all_subjects(released.LAST_RELEASE)
