"""However uvicorn is stopped, each answer ends in `shutting_down` and is reported once."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from signal import SIGINT, SIGKILL, SIGTERM

import psutil
import pytest

from deepseek_asgi.testing import Reply
from tests.support.programs import IN_NEW_SESSION
from tests.support.servers import COMMAND, TIMEOUT, Client, eventually, free_port, is_listening
from tests.support.stacks import started_workers

pytestmark = pytest.mark.usefixtures("unmeasured")

HOSTS = """
import asyncio
import signal
from contextlib import asynccontextmanager
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount
from fastapi import FastAPI
from deepseek_asgi import DeepSeekMiddleware, Gateway, create_app, local_only
from deepseek_asgi.asgi import shutdown

# Stretched, as uvicorn's timeout is below, so that a busy machine does not use it up.
shutdown.TIMEOUT_MARGIN_SECONDS *= 20

async def on_usage(usage):
    await asyncio.sleep(0.01)
    print(f"on_usage={usage.error}", flush=True)

keywords = {"auth": local_only, "on_usage": on_usage}
gateway = Middleware(DeepSeekMiddleware, **keywords)
outer = Middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))

plain = Starlette(middleware=[gateway])
wrapped = Starlette(middleware=[outer, gateway])
mounted = Starlette(routes=[Mount("", create_app(**keywords))])

@asynccontextmanager
async def with_own_handler(app):
    uvicorns = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *arguments: uvicorns(*arguments))
    yield

brief = Middleware(DeepSeekMiddleware, **keywords, shutdown_grace=0)
handling = Starlette(middleware=[brief], lifespan=with_own_handler)
routed = FastAPI()
hooked = Gateway(on_usage=on_usage, after=lambda turn, answer: None)
routed.include_router(hooked.router(caller=local_only), prefix="/v1")
"""
# Far longer than a test waits, so that only a stop at once can pass.
GRACE = {"DEEPSEEK_ASGI_SHUTDOWN_GRACE": "600"}


def kill_group(popen):
    if popen.poll() is None:
        os.killpg(popen.pid, SIGKILL)


@pytest.fixture
def stop(upstream, spawn, stack, tmp_path):
    """Start a server, call `send_signals(pid)` in mid-answer, and check how everything ends."""
    (tmp_path / "hosts.py").write_text(HOSTS)
    upstream.answer = lambda request: Reply("One two three four", fault="stall", after=3)

    def stop(command, send_signals, workers=1):
        port = free_port()
        # In a process group of its own, as under a shell.
        process = spawn(*IN_NEW_SESSION, *command, "--port", port, **GRACE)
        stack.callback(kill_group, process.popen)
        process.wait_for(lambda: is_listening(port))
        process.wait_for(lambda: workers == 1 or started_workers(process.popen.pid) == workers)
        client = stack.enter_context(closing(Client(f"http://127.0.0.1:{port}")))
        with ThreadPoolExecutor(3) as pool:
            chunks = client.sdk_chat(stream=True)
            events = client.openai.responses.create(model="deepseek-flash", input="Hi", stream=True)
            answers = [pool.submit(list, chunks), pool.submit(list, events)]
            answers.append(pool.submit(client.sdk_chat))
            eventually(lambda: len(upstream.requests) == 3)
            send_signals(process.popen.pid)
            codes = [getattr(answer.exception(), "code", None) for answer in answers]
        assert codes == ["shutting_down"] * 3, process.output
        process.popen.wait(TIMEOUT)
        assert re.findall(r"error=(\w+)", process.output) == ["shutting_down"] * 3
        if "uvicorn" in command:
            assert re.findall(r"on_usage=(\w+)", process.output) == ["shutting_down"] * 3
        assert "Traceback" not in process.output

    return stop


def has_stopped_accepting(pid):
    parent = psutil.Process(pid)
    with suppress(psutil.NoSuchProcess):
        # With workers, the parent keeps the socket until they have all gone.
        held = [each.net_connections() for each in parent.children() or [parent]]
        return all(each.status != psutil.CONN_LISTEN for each in chain(*held))


def twice(first, kill=os.kill):
    def send_signals(pid):
        kill(pid, first)
        # Signals that are pending together are merged, or taken in the order of their numbers.
        eventually(lambda: has_stopped_accepting(pid))
        kill(pid, SIGINT)

    return send_signals


@pytest.mark.parametrize(
    ("workers", "first", "kill"),
    [
        (1, SIGINT, os.kill),
        (1, SIGTERM, os.kill),
        (2, SIGINT, os.killpg),
        (2, SIGTERM, os.kill),
    ],
)
def test_a_second_signal_stops_the_command_at_once(workers, first, kill, stop):
    serve = [*COMMAND, "serve", "--store", "memory", "--workers", workers]
    stop(serve, twice(first, kill), workers)


@pytest.mark.parametrize(
    ("host", "first"),
    [("plain", SIGINT), ("wrapped", SIGTERM), ("mounted", SIGTERM), ("routed", SIGTERM)],
)
def test_a_second_signal_stops_a_host_app_at_once(host, first, stop):
    stop([sys.executable, "-m", "uvicorn", f"hosts:{host}"], twice(first))


@pytest.mark.parametrize(
    ("host", "seconds"), [("plain", 0), ("wrapped", 20), ("mounted", 20), ("routed", 20)]
)
def test_answers_end_in_an_error_at_uvicorns_own_timeout(host, seconds, stop):
    uvicorn = [sys.executable, "-m", "uvicorn", "--timeout-graceful-shutdown", seconds]
    stop([*uvicorn, f"hosts:{host}"], lambda pid: os.kill(pid, SIGTERM))


def test_ctrl_c_is_noticed_where_the_host_handles_sigterm_too(stop):
    stop([sys.executable, "-m", "uvicorn", "hosts:handling"], lambda pid: os.kill(pid, SIGINT))


EARLY_SIGNALS = """
import signal
from deepseek_asgi import create_app, local_only

gateway = create_app(auth=local_only)

async def app(scope, receive, send):
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)
    await gateway(scope, receive, send)
"""


def test_a_forced_exit_that_comes_before_the_start_is_no_failure(upstream, spawn, tmp_path):
    (tmp_path / "early.py").write_text(EARLY_SIGNALS)
    process = spawn(sys.executable, "-m", "uvicorn", "early:app", "--lifespan", "on", "--port", 0)
    process.popen.wait(TIMEOUT)
    assert "Application startup complete" in process.output
    assert "Traceback" not in process.output


INTERRUPTED_HOST = """
import signal
from deepseek_asgi import create_app, local_only

gateway = create_app(auth=local_only)

async def app(scope, receive, send):
    async def interrupt_and_send(message):
        if message["type"] == "lifespan.startup.complete":
            signal.raise_signal(signal.SIGINT)
        await send(message)

    await gateway(scope, receive, interrupt_and_send)
"""


def test_ctrl_c_during_the_start_up_logs_no_traceback(upstream, spawn, tmp_path):
    (tmp_path / "hosts.py").write_text(INTERRUPTED_HOST)
    uvicorn = [sys.executable, "-m", "uvicorn", "--lifespan", "on"]
    process = spawn(*uvicorn, "--port", free_port(), "hosts:app")
    assert process.popen.wait(TIMEOUT) == 0
    assert "Application startup complete" in process.output
    assert "Traceback" not in process.output
