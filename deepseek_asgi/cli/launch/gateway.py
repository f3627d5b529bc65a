"""The gateway of one launch. It runs in a thread, and admits only the tool."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from deepseek_asgi.cli import console, server
from deepseek_asgi.cli.configuration import Configuration, callers_keys
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.settings import CommandSettings, Quota
from deepseek_asgi.usage.observer import Observer

# The caller's id under `serve` too, so either finds what the other has stored.
CALLER = "local"
START_SECONDS = 30
STOP_SECONDS = 10
POLL_SECONDS = 0.01


def fixed_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags, with those that outrank whatever the user has set for `serve`."""
    return {
        **flags,
        "host": "127.0.0.1",
        "port": flags.get("port") or 0,
        "workers": 1,
        "own_keys": False,
        "allow_anyone": False,
        "allowed_origins": (),
        "prefix": "/v1",
        "metrics": False,
        # Once the tool has gone, no one waits for an answer.
        "shutdown_grace": 0,
    }


@contextmanager
def running(loaded: Configuration, key: str, observer: Observer) -> Iterator[server.Prepared]:
    """Serve whoever has this key, until the block ends."""
    settings = loaded.settings
    quotas = _quotas(settings)
    settings = msgspec.structs.replace(settings, keys={CALLER: key}, callers=quotas, routes=None)
    console.set_up_logging(settings)
    with server.prepare(loaded._replace(settings=settings)) as prepared:
        prepared.gateway_app.core.pipeline.observers.append(observer)
        uvicorn_server = server.single_server(prepared)
        thread = threading.Thread(
            target=uvicorn_server.run, args=([prepared.listener],), daemon=True
        )
        thread.start()
        try:
            deadline = time.monotonic() + START_SECONDS
            while not uvicorn_server.started:
                if not thread.is_alive() or time.monotonic() > deadline:
                    raise ConfigurationError(
                        "The gateway did not start: try `deepseek-asgi serve`."
                    )
                thread.join(POLL_SECONDS)
            yield prepared
        finally:
            uvicorn_server.should_exit = True
            thread.join(STOP_SECONDS)


def _quotas(settings: CommandSettings) -> dict[str, Quota]:
    """Return the entries that apply to the tool. A mistyped name must not cost it its budget."""
    unknown = settings.callers.keys() - {CALLER, "*", *callers_keys(settings)}
    if unknown:
        raise ConfigurationError(
            f"callers names {min(unknown)!r}, which is no key's name. "
            f'For a launched tool, use "*" or "{CALLER}".'
        )
    return {name: quota for name, quota in settings.callers.items() if name in (CALLER, "*")}
