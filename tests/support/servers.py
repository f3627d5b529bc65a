"""Real servers on loopback, and clients for them."""

import asyncio
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import httpx2
import openai
import pytest
import uvicorn
import uvicorn.server

from tests.support import programs
from tests.support.programs import COMMAND

TIMEOUT = 30
POLL_SECONDS = 0.001
# Found before a test can change TMPDIR.
TEMPORARY = tempfile.gettempdir()
ASK = [{"role": "user", "content": "Hello"}]


def eventually(condition):
    """Wait until `condition()` is truthy. The bound is for failing, and measures nothing."""
    deadline = time.monotonic() + TIMEOUT
    pause = POLL_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return result


def free_port():
    """A port below those that the kernel hands out, so that no one gets it before its server."""
    # Nor does another of pytest's workers, since each has ports of its own.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    while True:
        port = secrets.choice(ports)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def need(what, is_there):
    """Skip where a tool is absent, except under CI, where that is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not there")


def need_program(name):
    """Return the path of a program on the PATH, or do as `need` does."""
    path = shutil.which(name)
    need(name, path)
    return path


def events_of(response):
    data = re.findall(r"^data: (.*)$", response.text, re.MULTILINE)
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def changes_of(response):
    return [
        each for each in response.headers.get("x-deepseek-asgi-changes", "").split(", ") if each
    ]


class Client:
    """The OpenAI and Anthropic SDKs, and plain HTTP, for one gateway and one key."""

    def __init__(self, origin, key="unused", prefix="/v1"):
        self.origin, self.port = origin, int(origin.rsplit(":", 1)[1])
        self.http = httpx2.Client(
            base_url=origin,
            headers={"authorization": f"Bearer {key}"},
            timeout=TIMEOUT,
            verify=False,
        )
        self.openai = openai.OpenAI(
            base_url=origin + prefix, api_key=key, max_retries=0, http_client=self.http
        )

    @cached_property
    def anthropic(self):
        # It takes seconds to import, and most test files do without it.
        import anthropic

        return anthropic.Anthropic(
            base_url=self.origin, api_key=self.openai.api_key, max_retries=0, http_client=self.http
        )

    def close(self):
        self.http.close()

    def post(self, path, key=None, **body):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        content = json.dumps({"model": "deepseek-flash", **body})
        return self.http.post(f"/v1{path}", content=content, headers=headers)

    def chat(self, messages=ASK, **body):
        return self.post("/chat/completions", messages=messages, **body)

    def respond(self, input="Hello", **body):
        return self.post("/responses", input=input, **body)

    def sdk_chat(self, messages=ASK, model="deepseek-flash", **body):
        return self.openai.chat.completions.create(model=model, messages=messages, **body)

    def streamed_text(self, **body):
        chunks = self.sdk_chat(stream=True, **body)
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)

    def turn(self, stream, messages=ASK, **body):
        """A turn's message and conversation id, gathered by the SDK whether streamed or not."""
        arguments = {"model": "deepseek-flash", "messages": messages, "extra_body": body}
        if not stream:
            reply = self.openai.chat.completions.create(**arguments)
            return reply.choices[0].message, reply.conversation_id
        with self.openai.chat.completions.stream(**arguments) as events:
            chunks = [event.chunk for event in events if event.type == "chunk"]
            message = events.get_final_completion().choices[0].message
        [last] = [c for c in chunks if any(x.finish_reason and not x.index for x in c.choices)]
        return message, last.conversation_id

    def open_socket(self, key="unused", length=None, **body):
        """Send a chat request by hand, and leave the reading to the test."""
        content = json.dumps({"model": "deepseek-flash", "messages": ASK, **body}).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        head = (
            f"POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {key}"
            f"\r\ncontent-length: {length or len(content)}\r\n\r\n"
        )
        connection.sendall(head.encode() + content)
        return connection


def read_until(connection, marker):
    received = b""
    while marker not in received:
        piece = connection.recv(65536)
        assert piece, f"the connection ended after {received[-300:]!r}"
        received += piece
    return received


class _HastyAsyncio:
    """Stands in for `asyncio` in `uvicorn.server`, whose shutdown polls only every 0.1 seconds."""

    def __getattr__(self, name):
        return getattr(asyncio, name)

    async def sleep(self, seconds):
        await asyncio.sleep(min(seconds, POLL_SECONDS))


uvicorn.server.asyncio = _HastyAsyncio()


class _ThreadedServer(uvicorn.Server):
    """uvicorn for another thread to start and stop, without waiting for its next tick."""

    def __init__(self, config):
        super().__init__(config)
        self.startup_ended = threading.Event()
        self.stop_asked = Future()

    def run(self):
        try:
            super().run()
        finally:
            self.startup_ended.set()

    async def main_loop(self):
        # The first tick sets the default headers.
        await self.on_tick(0)
        self.startup_ended.set()
        await asyncio.wrap_future(self.stop_asked)


@contextmanager
def uvicorn_thread(app, **options):
    """Serve an app from a thread of this process, and give its origin."""
    port = options.pop("port", 0)
    config = uvicorn.Config(app, port=port, log_config=None, access_log=False, ws="none", **options)
    server = _ThreadedServer(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        server.startup_ended.wait(TIMEOUT)
        assert server.started, "the server did not start"
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        server.stop_asked.set_result(None)
        thread.join(TIMEOUT)
        assert not thread.is_alive(), "a request never ended"


class Process:
    """A program with its output in a file, ended with the `with` block."""

    def __init__(self, command, log, cwd=None, **variables):
        self._log = log
        environment = {k: v for k, v in {**os.environ, **variables}.items() if v is not None}
        self.popen = programs.start(command, [os.devnull, log, log], cwd, environment)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.popen.terminate()
        try:
            self.popen.wait(TIMEOUT)
        finally:
            self.popen.kill()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, condition):
        eventually(lambda: condition() or self.popen.poll() is not None)
        result = condition()
        assert result, self.output
        return result


def run_command(*arguments, input=""):
    """Run `deepseek-asgi` to its end, and return what `subprocess.run` would."""
    with tempfile.TemporaryDirectory(dir=TEMPORARY) as folder:
        stdin, stdout, stderr = files = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_text(input)
        popen = programs.start([*COMMAND, *arguments], files)
        try:
            status = popen.wait(TIMEOUT)
        finally:
            popen.kill()
        return subprocess.CompletedProcess(
            arguments, status, stdout.read_text(), stderr.read_text()
        )


class Redis:
    def __init__(self, folder):
        need_program("redis-server")
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def start(self):
        options = ["--port", self._port, "--bind", "127.0.0.1", "--dir", self._folder]
        # It keeps its data over a restart, and never waits for a busy disk.
        options += ["--appendonly", "yes", "--appendfsync", "no", "--save", ""]
        command = ["redis-server", *options]
        self._process = Process(command, self._folder / "redis.log")
        self._process.wait_for(lambda: "Ready to accept" in self._process.output)

    def stop(self):
        self._process.__exit__()

    def call(self, *command):
        from redis import Redis

        with Redis.from_url(self.url) as client:
            return client.execute_command(*command)

    def keys(self, part=""):
        return sorted(key.decode() for key in self.call("KEYS", "*") if part in key.decode())

    def fill(self, policy="noeviction"):
        """Leave it no memory. With any other policy, it evicts all that it may."""
        self.call("CONFIG", "SET", "maxmemory-policy", policy)
        self.call("CONFIG", "SET", "maxmemory", 1)

    def make_room(self):
        self.call("CONFIG", "SET", "maxmemory", 0)

    @contextmanager
    def read_only(self):
        """Make it the replica of a primary that never answers."""
        with socket.create_server(("127.0.0.1", 0)) as primary:
            self.call("REPLICAOF", *primary.getsockname())
            yield
            self.call("REPLICAOF", "NO", "ONE")
