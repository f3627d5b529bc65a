"""`deepseek-asgi serve`."""

import gc
import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import anyio
import msgspec
import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from deepseek_asgi.backends.failover import Failover
from deepseek_asgi.backends.protocol import Backend
from deepseek_asgi.backends.recording import Recorder, Replay
from deepseek_asgi.cli import console
from deepseek_asgi.cli.configuration import Configuration, access_rule, callers_keys
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.routes.unknown import no_host
from deepseek_asgi.services import Services, backend_for
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.store import StoreError

# How workers, which are new processes, get the configuration that was checked here.
HANDOVER_VARIABLE = "_DEEPSEEK_ASGI_CONFIGURATION"
# After the grace period: time for the error events to go out before uvicorn cancels what is left.
FAREWELL_SECONDS = 4
OFFLINE_PACE = 0.02

_EXPOSED_HEADERS = (
    *("x-request-id", "x-deepseek-asgi-changes", "x-deepseek-asgi-usage"),
    *("retry-after", "x-should-retry"),
    *(
        f"x-ratelimit-{a}-{b}"
        for a in ("limit", "remaining", "reset")
        for b in ("requests", "tokens")
    ),
)


def serve(configuration: Configuration) -> None:
    settings = configuration.settings
    access_rule(settings)
    console.set_up_logging(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        settings = msgspec.structs.replace(settings, port=listener.getsockname()[1])
        if settings.workers > 1:
            # uvicorn binds for its workers, and would drop whoever had connected here meanwhile.
            listener.close()
        if settings.offline:
            settings = _with_simulator(settings, stack)
        configuration = configuration._replace(settings=settings)
        gateway = _gateway(configuration)
        anyio.run(_check_store, gateway.services)
        app, inspector_path = _app(gateway)
        console.print_banner(gateway.services, inspector_path)
        options: dict[str, Any] = {
            "log_config": None,
            "access_log": False,
            "proxy_headers": False,
            "server_header": False,
            "ws": "none",
            "lifespan": "on",
            # Longer than proxies and clients keep a connection, so that they close it first.
            "timeout_keep_alive": 75,
            "timeout_graceful_shutdown": int(settings.shutdown_grace) + FAREWELL_SECONDS,
        }
        if settings.workers == 1:
            _tune_memory()
            with suppress(KeyboardInterrupt):
                uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
            return
        os.environ[HANDOVER_VARIABLE] = msgspec.json.encode(configuration).decode()
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        options |= {"host": settings.host, "port": settings.port, "workers": settings.workers}
        uvicorn.run(f"{__name__}:worker_app", factory=True, **options)


def worker_app() -> ASGIApp:
    configuration = msgspec.json.decode(os.environ[HANDOVER_VARIABLE], type=Configuration)
    console.set_up_logging(configuration.settings)
    app, _ = _app(_gateway(configuration))
    _tune_memory()
    return app


def _tune_memory() -> None:
    # By default the collector walks the requests in flight over and over, and all of
    # the imported code at times.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)
    # Once it has freed a block this large, glibc stops handing smaller ones back to the kernel
    # after each request. That cost a 400 KB request about 150 page faults.
    bytes(4 << 20)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        message = f"Can't listen on {host} port {port} ({reason}): choose another --port or --host."
        raise ConfigurationError(message) from None
    # Connections inherit this. Without it, small events wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _with_simulator(settings: Settings, stack: ExitStack) -> Settings:
    from deepseek_asgi.testing import Simulator
    from deepseek_asgi.testing.script import default_reply

    simulator = Simulator(
        answer=lambda asked: replace(default_reply(asked), pace=OFFLINE_PACE), keep=0
    )
    os.environ["no_proxy"] = "*"
    url = stack.enter_context(simulator).url
    return msgspec.structs.replace(settings, base_url=url, api_key="offline", upstreams=())


def _gateway(configuration: Configuration) -> Gateway:
    settings = configuration.settings
    auth = access_rule(settings)
    backend: Backend | Failover
    if settings.replay:
        backend = Replay(settings.replay)
    else:
        backend = backend_for(settings, auth, configuration.upstream_keys)
        if settings.record:
            backend = Recorder(backend.upstreams[0], settings.record)
    services = Services(settings, auth=auth, backend=backend)
    services.reporter.log = console.request_log(settings)
    return Gateway(no_host, services)


def _app(gateway: Gateway) -> tuple[ASGIApp, str | None]:
    """The gateway with CORS and the inspector around it, and the inspector's path."""
    settings = gateway.services.settings
    app: ASGIApp = gateway
    if origins := gateway.services.gate.origins:
        app = CORSMiddleware(
            app,
            allow_origins=sorted(origins),
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
    if not settings.inspect:
        return app, None
    from deepseek_asgi.cli.inspector import Inspector

    # Outside CORS, so that not even an allowed origin can read it.
    inspector = Inspector(app, gateway, next(iter(callers_keys(settings).values()), None))
    return inspector, inspector.path


async def _check_store(services: Services) -> None:
    # A store that is only down is the lifespan's to warn of.
    with suppress(StoreError):
        await services.store.check()
    await services.store.aclose()
