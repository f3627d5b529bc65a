import compileall
import fcntl
import gc
import itertools
import os
import re
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from deepseek_asgi import allow_anyone, create_app
from tests.support.clock import SteadyClock
from tests.support.effort import EXAMPLES
from tests.support.judge import judge
from tests.support.postgres import PgBouncer, Postgres
from tests.support.programs import stop_fork_server
from tests.support.servers import (
    COMMAND,
    Client,
    Process,
    Redis,
    is_listening,
    need,
    uvicorn_thread,
)
from tests.support.shared import ROOT
from tests.support.standin import running_standin

settings.register_profile(
    "seeded",
    max_examples=EXAMPLES,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=2500)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("hypothesis_profile") != "thorough":
        # Hypothesis takes values from the source of whichever of our modules have been imported.
        # Its cases would then depend on the tests that the worker happened to run before.
        providers.is_local_module_file = lambda path: False


def pytest_sessionstart():
    # Or each process that a test starts would compile it anew.
    compileall.compile_dir(ROOT / "deepseek_asgi", quiet=2)
    # A background job ignores these, and so would those processes. A handler is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *arguments: None)


def pytest_sessionfinish():
    stop_fork_server()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking the many imported objects again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Let one worker rewrite a file's assertions, so that the others find its bytecode."""
    if not isinstance(collector, pytest.Module) or sys.dont_write_bytecode:
        return (yield)
    with open(collector.path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_modifyitems(items):
    """Begin with the longest test, which runs mypy, so that it does not hold up the end."""
    items.sort(key=lambda item: item.path.name != "test_types.py")


def pytest_terminal_summary(terminalreporter):
    """List the skips by their reason. pytest's own list has a line for each test."""
    skips = terminalreporter.stats.get("skipped", ())
    for reason, count in Counter(report.longrepr[-1] for report in skips).most_common():
        terminalreporter.line(f"{count:4} {reason}")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test meets the developer's key, proxy, settings, data or logs."""
    for name in list(os.environ):
        if name.startswith("DEEPSEEK_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # It would hide what a buffer does to a process's output and exit.
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    # No test reaches a public host, and each new client would load all their authorities.
    monkeypatch.setenv("SSL_CERT_FILE", "")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    if sys.platform == "darwin":
        # There, older versions of platformdirs go by the home folder alone.
        monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def unmeasured(monkeypatch):
    """Keep coverage out of the test's processes: it adds imports, a SIGTERM handler and delay."""
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)


@pytest.fixture
def upstream(clean_environment, deepseek):
    """The simulator, with DeepSeek's validator judging every request."""
    deepseek.judge = judge
    return deepseek


@pytest.fixture
def steady_clock(monkeypatch):
    """Keep a pause of this process from using up the test's short deadlines."""
    real_time = time.monotonic
    ours = [module for name, module in sys.modules.copy().items() if "deepseek_asgi" in name]
    with SteadyClock().running() as clock:
        for module in [time, *ours]:
            if vars(module).get("monotonic") is real_time:
                monkeypatch.setattr(module, "monotonic", clock)
        # uvloop has a clock of its own, so uvicorn is to take asyncio's loop.
        monkeypatch.setitem(sys.modules, "uvloop", None)
        yield


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def host(upstream, stack):
    """Serve any app with uvicorn."""

    def start(app, key="unused", **options):
        origin = stack.enter_context(uvicorn_thread(app, **options))
        return stack.enter_context(closing(Client(origin, key)))

    return start


@pytest.fixture
def serve(host):
    """Serve a gateway with these keywords. Its `records` are its usage records."""

    def start(key="unused", **keywords):
        records = []

        async def on_usage(record):
            records.append(record)

        defaults = {"auth": allow_anyone, "max_retries": 0, "on_usage": on_usage}
        app = create_app(**defaults | keywords)
        client = host(app, key)
        client.records, client.pipeline = records, app._gateway_app.core.pipeline
        return client

    return start


@pytest.fixture
def gateway(serve):
    return serve()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def spawn(stack, tmp_path):
    numbers = itertools.count()

    def start(*command, cwd=tmp_path, **variables):
        log = tmp_path / f"process-{next(numbers)}.log"
        return stack.enter_context(Process(command, log, cwd, **variables))

    return start


@pytest.fixture
def command(upstream, spawn, stack):
    """Run `deepseek-asgi serve`. The client's `process` is that command."""

    def start(*arguments, key="unused", **variables):
        process = spawn(*COMMAND, "serve", "--port", 0, *arguments, **variables)
        found = process.wait_for(
            lambda: re.search(r"Base URL +(\S+)/v1.*curl", process.output, re.S)
        )
        client = stack.enter_context(closing(Client(found[1], key)))
        process.wait_for(lambda: is_listening(client.port))
        client.process = process
        return client

    return start


@pytest.fixture(scope="session")
def shared_account(tmp_path_factory):
    with running_standin(tmp_path_factory.mktemp("standin")) as account:
        yield account


@pytest.fixture
def account(shared_account):
    """What the stand-in holds and has seen, which is nothing at first."""
    shared_account.reset()
    return shared_account


@pytest.fixture
def standin(account):
    """The URL of a DeepSeek that is built on DeepSeek's own validator and chunk writer."""
    return account.url


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture
def postgres(shared_postgres):
    """An empty database on a server that other tests use too."""
    with shared_postgres.new_database() as database:
        yield database


@pytest.fixture
def own_postgres():
    """A server that the test may stop."""
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture
def pgbouncer(postgres):
    """The `postgres` database, behind a pooler in transaction mode."""
    with PgBouncer(postgres.url) as pooler:
        yield pooler


@pytest.fixture
def store_url(request, tmp_path):
    """Return the `store` setting for a kind of store: memory, sqlite, or a server's fixture."""

    def url_of(kind):
        if kind == "memory":
            return kind
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/db"
        return request.getfixturevalue(kind).url

    return url_of


@pytest.fixture
def real_model(tmp_path_factory):
    """An OpenAI-shaped server with a real model on loopback, such as llama.cpp's."""
    need("REAL_MODEL_URL", "REAL_MODEL_URL" in os.environ)
    # One worker at a time, or its answers would slow each other down until they time out.
    with open(tmp_path_factory.getbasetemp().parent / "real-model.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield os.environ["REAL_MODEL_URL"]
