"""`deepseek-asgi serve`, and the gateway that it shares with `launch`."""

import asyncio
import gc
import os
import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import msgspec
import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.app import GatewayApp, no_host
from deepseek_asgi.backends.base import Backend
from deepseek_asgi.cli import console
from deepseek_asgi.cli.backlog import BACKLOG, AcceptErrorHandler
from deepseek_asgi.cli.capacity import Capacity, raise_descriptor_limit
from deepseek_asgi.cli.configuration import Configuration, access_rule, find_hooks
from deepseek_asgi.core import Core
from deepseek_asgi.core.upstreams import backend_for
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.state.store import Store, StoreError

# How workers, which are new processes, get the configuration that was checked here.
HANDOVER_VARIABLE = "_DEEPSEEK_ASGI_CONFIGURATION"
# After the grace period: time for the error events to go out before uvicorn cancels what is left.
ERROR_EVENT_SECONDS = 4
# uvicorn replaces a worker that is silent for this long, as one is while it imports its modules.
WORKER_SILENCE_SECONDS = 30

_EXPOSED_HEADERS = (
    "x-request-id",
    "request-id",
    "x-deepseek-asgi-changes",
    "x-deepseek-asgi-usage",
    "retry-after",
    "x-should-retry",
    *(
        f"x-ratelimit-{figure}-{unit}"
        for figure in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens", "cost")
    ),
)


class Prepared(NamedTuple):
    """A gateway that is ready to be served."""

    # With the port that was taken, and with the simulator's address if it is offline.
    configuration: Configuration
    listener: socket.socket
    gateway_app: GatewayApp
    # `gateway_app` with what the settings put around it.
    app: ASGIApp
    inspector_path: str | None
    # What is amiss with the store. The lifespan logs it too.
    store_warnings: Sequence[str]

    def banner_rows(self, files: Sequence[Path]) -> dict[str, str | None]:
        """Describe it. `files` are those that the settings were read from."""
        settings = self.configuration.settings
        return console.banner_rows(settings, self.gateway_app, self.inspector_path, files)


def serve(configuration: Configuration, files: Sequence[Path]) -> None:
    """Run the gateway until the process is told to stop. The banner names the `files`."""
    # A wrong choice of access is reported before the port is taken.
    access_rule(configuration.settings)
    console.set_up_logging(configuration.settings)
    raise_descriptor_limit()
    with prepare(configuration) as gateway:
        settings = gateway.configuration.settings
        console.print_banner(settings, gateway.banner_rows(files))
        if settings.workers > 1:
            _run_workers(gateway.configuration)
            return
        server = single_server(gateway)
        # uvicorn restores this as it stops. Python's own would raise in the midst of that.
        signal.signal(signal.SIGINT, server.handle_exit)
        server.run([gateway.listener])


def _run_workers(configuration: Configuration) -> None:
    from deepseek_asgi.cli import interrupts

    settings = configuration.settings
    options = _uvicorn_options(settings)
    options |= {"host": settings.host, "port": settings.port, "workers": settings.workers}
    options["timeout_worker_healthcheck"] = WORKER_SILENCE_SECONDS
    os.environ[HANDOVER_VARIABLE] = msgspec.json.encode(configuration).decode()
    with tempfile.TemporaryDirectory() as metrics_folder, interrupts.relay_to_workers():
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_folder
        uvicorn.run(f"{__name__}:worker_app", **options)


@contextmanager
def prepare(configuration: Configuration) -> Iterator[Prepared]:
    """Take the port, build the app and check the store. Nothing is served yet."""
    settings = configuration.settings
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        settings = msgspec.structs.replace(settings, port=listener.getsockname()[1])
        if settings.workers > 1:
            # uvicorn binds for its workers, and would drop whoever had connected here meanwhile.
            listener.close()
        if settings.offline:
            from deepseek_asgi.cli.offline import simulated_upstream

            settings = stack.enter_context(simulated_upstream(settings))
        configuration = configuration._replace(settings=settings)
        gateway_app = _gateway_app(configuration)
        store_warnings = anyio.run(_check_store, gateway_app.core.store)
        app, inspector_path = _wrapped(gateway_app, settings)
        yield Prepared(configuration, listener, gateway_app, app, inspector_path, store_warnings)


def single_server(gateway: Prepared) -> uvicorn.Server:
    """Make the server for a gateway with one worker."""
    options = _uvicorn_options(gateway.configuration.settings)
    return uvicorn.Server(uvicorn.Config(lambda: _prepare_worker(gateway.app), **options))


def _uvicorn_options(settings: CommandSettings) -> dict[str, Any]:
    return {
        "factory": True,
        "backlog": BACKLOG,
        "log_config": None,
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        # Each worker gets a copy of its own.
        "http": Capacity(settings).protocol,
        "ws": partial(_websocket_protocol, settings),
        # A few compressed bytes could take any amount of memory before they are counted.
        "ws_per_message_deflate": False,
        # The protocol pings for itself, as older uvicorns don't.
        "ws_ping_interval": None,
        "lifespan": "on",
        # Longer than proxies and clients keep a connection, so that they close it first.
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": int(settings.shutdown_grace) + ERROR_EVENT_SECONDS,
    }


def _websocket_protocol(settings: CommandSettings, **arguments: Any) -> asyncio.Protocol:
    from deepseek_asgi.cli.websocket_protocol import WebSocketProtocol

    return WebSocketProtocol(settings, **arguments)


def worker_app() -> ASGIApp:
    """Build the app in one of several workers."""
    configuration = msgspec.json.decode(os.environ[HANDOVER_VARIABLE], type=Configuration)
    console.set_up_logging(configuration.settings)
    app, _ = _wrapped(_gateway_app(configuration), configuration.settings)
    return _prepare_worker(app)


def _prepare_worker(app: ASGIApp) -> ASGIApp:
    """Set up the process that is to serve `app`. uvicorn calls its factory in the event loop."""
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(AcceptErrorHandler(loop))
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
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        message = f"Can't listen on {host} port {port} ({reason}): choose another --port or --host."
        raise ConfigurationError(message) from None
    # Connections inherit this. Without it, small events wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _gateway_app(configuration: Configuration) -> GatewayApp:
    settings = configuration.settings
    access = AccessControl(access_rule(settings), settings.allowed_origins)
    access.check_caller_ids(settings.callers)
    find_hooks(settings)
    core = Core(
        settings,
        _backend(configuration),
        write_log=console.log_writer(settings),
        is_simulated=settings.is_simulated,
    )
    return GatewayApp(no_host, core, access, settings)


def _backend(configuration: Configuration) -> Backend | Failover:
    settings = configuration.settings
    if settings.replay:
        from deepseek_asgi.backends.recording import Replay

        return Replay(settings.replay)
    failover = backend_for(settings, configuration.upstream_keys, settings.own_keys)
    if settings.record:
        from deepseek_asgi.backends.recording import Recorder

        return Recorder(failover.upstreams[0], settings.record)
    return failover


def _wrapped(gateway_app: GatewayApp, settings: CommandSettings) -> tuple[ASGIApp, str | None]:
    """Return the app with CORS and the inspector around it, and the inspector's path."""
    app: ASGIApp = gateway_app
    origins = gateway_app.access.origins
    if origins.entries:
        app = CORSMiddleware(
            app,
            allow_origins=origins.entries,
            allow_origin_regex=origins.pattern.pattern,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=_EXPOSED_HEADERS,
        )
    if not settings.inspect:
        return app, None
    from deepseek_asgi.cli.inspector import Inspector

    # Outside CORS, so that not even an allowed origin can read it.
    inspector = Inspector(app, gateway_app, settings)
    return inspector, inspector.path


async def _check_store(store: Store) -> Sequence[str]:
    """Return warnings. A store that is only down doesn't stop the start, since it may come up."""
    try:
        warnings = await store.check() or ()
    except StoreError as error:
        warnings = [f"Starting without the store, which may come up later: {error}"]
    await store.aclose()
    return warnings
