"""The command's handling of a shortage of descriptors, staged within this process."""

import asyncio
import errno
import http.client
import json
import os
import resource
import socket
from contextlib import closing

import pytest
from websockets.sync.client import connect

from deepseek_asgi.cli import backlog, capacity, console
from deepseek_asgi.cli.configuration import Configuration
from deepseek_asgi.cli.launch.gateway import running
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.usage.observer import Observer
from tests.support.servers import ASK, TIMEOUT, eventually, read_until
from tests.websocket.conftest import ENDINGS, WebSocket

KEY = {"authorization": "Bearer s3cret"}
SHORTAGE = OSError(errno.EMFILE, "Too many open files")


class Served(Observer):
    """A gateway with the command's protocols. It counts the requests that have ended."""

    port = ended = 0

    def run_ended(self, usage):
        self.ended += 1


@pytest.fixture
def served(upstream, monkeypatch):
    # This process keeps its own logging, limits and garbage collection.
    monkeypatch.setattr(console, "set_up_logging", lambda settings: None)
    monkeypatch.setattr(resource, "setrlimit", lambda kind, limits: None)
    monkeypatch.setattr("deepseek_asgi.cli.server._tune_memory", lambda: None)
    monkeypatch.setattr(capacity, "MIN_IDLE_SECONDS", 1e-9)
    settings = CommandSettings(port=0, store="memory", api_key="sk-1", base_url=upstream.url)
    served = Served()
    with running(Configuration(settings, {}), "s3cret", served) as prepared:
        # Connections inherit it, so the kernel takes little of a reply that no one reads.
        prepared.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        served.port = prepared.configuration.settings.port
        yield served


@pytest.fixture
def run_short(served, monkeypatch):
    """Have a client connect when there is no descriptor to spare, which closes the idle ones."""

    def run_short():
        with monkeypatch.context() as short:
            short.setattr(resource, "getrlimit", lambda kind: (0, 0))
            with socket.create_connection(("127.0.0.1", served.port), TIMEOUT) as newcomer:
                # It counts as idle itself, so its end says that the search is over.
                assert newcomer.recv(1) == b""

    return run_short


def test_a_connection_whose_reply_is_still_unsent_is_not_idle(served, run_short, upstream):
    upstream.script("x" * 50_000, "Seven.")
    body = json.dumps({"model": "deepseek-flash", "messages": ASK})
    with closing(http.client.HTTPConnection("127.0.0.1", served.port)) as client:
        client.sock = socket.socket()
        client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.sock.settimeout(TIMEOUT)
        client.sock.connect(("127.0.0.1", served.port))
        client.request("POST", "/v1/chat/completions", body, KEY)
        eventually(lambda: served.ended)
        run_short()
        assert len(client.getresponse().read()) > 50_000
        client.request("POST", "/v1/chat/completions", body, KEY)
        assert b"Seven." in client.getresponse().read()


def test_a_socket_in_the_middle_of_a_message_is_not_idle(served, run_short):
    def pieces():
        yield '{"type": "response.create", '
        # The pong says that the gateway has the first piece.
        assert connection.ping().wait(TIMEOUT)
        run_short()
        yield '"model": "deepseek-flash", "input": "Hello"}'

    with connect(
        f"ws://127.0.0.1:{served.port}/v1/responses", additional_headers=KEY
    ) as connection:
        connection.send(pieces())
        assert WebSocket(connection).read_until(*ENDINGS)[-1]["type"] == "response.completed"


@pytest.fixture
def spares(monkeypatch):
    """The handler is given no spare descriptor until the test puts one here."""
    spares = []
    real_open = os.open

    def open_unless_spare(path, *arguments, **keywords):
        if path != os.devnull:
            return real_open(path, *arguments, **keywords)
        if not spares:
            raise SHORTAGE
        return spares.pop()

    monkeypatch.setattr(os, "open", open_unless_spare)
    return spares


async def test_the_loops_handler_logs_all_errors_but_that_of_a_closed_listener(spares, caplog):
    loop = asyncio.get_running_loop()
    handler = backlog.AcceptErrorHandler(loop)
    for message in ("In Loop._start_serving(...)", "In a task"):
        handler(loop, {"message": message, "exception": ValueError()})
    assert caplog.messages == ["In a task"]


async def test_waiting_clients_are_refused_once_a_spare_descriptor_is_back(spares, monkeypatch):
    monkeypatch.setattr(backlog, "RETRY_SECONDS", 0)
    loop = asyncio.get_running_loop()
    handler = backlog.AcceptErrorHandler(loop)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), TIMEOUT) as waiting,
    ):
        failed_accept = {"message": "", "exception": SHORTAGE, "socket": listener}
        handler(loop, failed_accept)
        spares.append(os.dup(listener.fileno()))
        await asyncio.to_thread(eventually, lambda: not spares)
        handler(loop, failed_accept)
        assert read_until(waiting, b"\r\n").startswith(b"HTTP/1.1 503")
