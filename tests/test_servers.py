"""The middleware and the router under servers other than uvicorn."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from signal import SIGKILL

import openai
import pytest

from deepseek_asgi.testing import Reply
from tests.support.effort import sampled
from tests.support.programs import IN_NEW_SESSION
from tests.support.servers import TIMEOUT, Client, eventually, free_port, is_listening, read_until

pytestmark = pytest.mark.usefixtures("unmeasured")

HOSTS = """
import os
from fastapi import FastAPI
from deepseek_asgi import DeepSeekMiddleware, Gateway, allow_anyone

def on_usage(usage):
    os.write(1, f"usage={usage.error or 'ok'}:{usage.prompt_tokens > 0}\\n".encode())

keywords = {"on_usage": on_usage, "shutdown_grace": 3}
gateway = Gateway(before=lambda turn: None, **keywords)
middleware = FastAPI()
middleware.add_middleware(DeepSeekMiddleware, auth=allow_anyone, **keywords)
router = FastAPI()
router.include_router(gateway.router(caller=lambda: "ann"), prefix="/v1")
"""
COMMANDS = {
    "gunicorn": "gunicorn -k asgi -b 127.0.0.1:{port}",
    "gunicorn-uvicorn": "gunicorn -k uvicorn_worker.UvicornWorker -b 127.0.0.1:{port}",
    "hypercorn": "hypercorn --graceful-timeout 3 -b 127.0.0.1:{port}",
    "granian": "granian --interface asgi --port {port}",
}
STALLING = Reply("One two three four", reasoning="", fault="stall", after=3)


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def kill_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, SIGKILL)


@pytest.mark.parametrize(
    ("server", "app"),
    [
        (server, app)
        for turn, server in enumerate(COMMANDS)
        for app in sampled(["middleware", "router"], turn, one_in=2)
    ],
)
def test_streams_disconnects_usage_and_shutdown(server, app, upstream, spawn, stack, tmp_path):
    (tmp_path / "hosts.py").write_text(HOSTS)
    port = free_port()
    command = COMMANDS[server].format(port=port).split()
    process = spawn(
        *IN_NEW_SESSION, sys.executable, "-m", *command, f"hosts:{app}", HOME=str(tmp_path)
    )
    stack.callback(kill_group, process.popen.pid)
    process.wait_for(lambda: is_listening(port))
    client = stack.enter_context(closing(Client(f"http://127.0.0.1:{port}")))

    def usage():
        return re.findall(r"usage=(\w+):True", process.output)

    upstream.script("Whole.", "Streamed.", Reply("One two three", fault="cut", after=4))
    assert client.sdk_chat().choices[0].message.content == "Whole."
    assert client.streamed_text() == "Streamed."
    with pytest.raises(openai.APIError, match="cut off"):
        client.streamed_text()
    process.wait_for(lambda: sorted(usage()) == ["ok", "ok", "upstream_cut_short"])

    upstream.reset()
    upstream.answer = lambda request: STALLING
    with client.open_socket(stream=True) as streamed, client.open_socket():
        # The answer never ends, so its start can't have been gathered first.
        read_until(streamed, b" two")
        eventually(lambda: len(upstream.requests) == 2)
    eventually(lambda: all(request.disconnected for request in upstream.requests))
    process.wait_for(lambda: usage()[3:] == ["client_left"] * 2)
    assert "Traceback" not in process.output

    upstream.script(Reply("Ends in time.", reasoning="", pace=0.2))
    if server == "hypercorn" and sys.version_info >= (3, 12, 1):
        # There it waits for every connection to close before its own timeout begins.
        short = client.sdk_chat(stream=True)
        with client.sdk_chat(stream=True):
            process.popen.terminate()
            assert text_of(short) == "Ends in time."
        process.popen.wait(TIMEOUT)
        assert sorted(usage()[5:]) == ["client_left", "ok"]
        return
    with ThreadPoolExecutor(2) as pool:
        short = client.sdk_chat(stream=True)
        endless = pool.submit(list, client.sdk_chat(stream=True))
        process.popen.terminate()
        assert text_of(short) == "Ends in time."
        error = endless.exception(TIMEOUT)
    process.popen.wait(TIMEOUT)
    if server == "hypercorn":
        # Its workers get no signal, so all that we learn of is their cancelling the request.
        assert isinstance(error, openai.APIConnectionError)
        assert usage()[5:] == ["ok", "cancelled"]
    else:
        assert error.code == "shutting_down"
        assert usage()[5:] == ["ok", "shutting_down"]
