import json
import socket

import pytest
import uvicorn
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_websocket

from tests.support.servers import TIMEOUT

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
HANDSHAKE = (
    b"GET /v1/responses HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: upgrade\r\n"
    b"upgrade: websocket\r\nsec-websocket-version: 13\r\n"
    b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


@pytest.fixture(autouse=True)
def library(request, monkeypatch):
    """Give the uvicorn of `host` and `serve` a WebSocket library. A test may choose which."""
    name = getattr(request, "param", "wsproto")
    config = uvicorn.Config
    monkeypatch.setattr(uvicorn, "Config", lambda app, **given: config(app, **given | {"ws": name}))


class WebSocket:
    """A client that sends and reads plain JSON."""

    def __init__(self, connection):
        self.connection = connection

    def create(self, input="Hello", **fields):
        event = {"type": "response.create", "model": "deepseek-flash", "input": input, **fields}
        self.connection.send(json.dumps(event))

    def receive(self):
        return json.loads(self.connection.recv(TIMEOUT))

    def read_until(self, *types):
        events = [self.receive()]
        while events[-1]["type"] not in types:
            events.append(self.receive())
        return events

    def events(self, input="Hello", **fields):
        self.create(input, **fields)
        return self.read_until(*ENDINGS)

    def response(self, input="Hello", **fields):
        last = self.events(input, **fields)[-1]
        assert last["type"] == "response.completed", last
        return last["response"]

    def error(self, input="Hello", **fields):
        [event] = self.events(input, **fields)
        return event["status"], event["error"]["code"]

    def close_code(self):
        """Wait for the gateway to close the socket. It must send nothing first."""
        with pytest.raises(ConnectionClosed) as closed:
            self.receive()
        return closed.value.rcvd.code


@pytest.fixture
def connect(stack):
    def connect(gateway, path="/v1/responses", headers=None, **options):
        url = f"ws://127.0.0.1:{gateway.port}{path}"
        options = {"max_size": None, "open_timeout": TIMEOUT, "close_timeout": 1, **options}
        connection = open_websocket(url, additional_headers=headers, ping_interval=None, **options)
        return WebSocket(stack.enter_context(connection))

    return connect


@pytest.fixture
def refusal(connect):
    """The status and the code with which a handshake is refused."""

    def refusal(gateway, *arguments, **options):
        with pytest.raises(InvalidStatus) as refused:
            connect(gateway, *arguments, **options)
        reply = refused.value.response
        return reply.status_code, json.loads(reply.body)["error"]["code"] if reply.body else None

    return refusal


@pytest.fixture
def bare_socket(stack):
    """Open a WebSocket by hand, for a client that breaks off, or never reads."""

    def bare_socket(gateway):
        connection = stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(TIMEOUT)
        connection.connect(("127.0.0.1", gateway.port))
        connection.sendall(HANDSHAKE)
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        return connection

    return bare_socket


def texts_sent(request):
    """The text of each message that the upstream was sent."""
    items = request.body["input"]
    contents = [items] if isinstance(items, str) else [i["content"] for i in items if "role" in i]
    return [each if isinstance(each, str) else each[0]["text"] for each in contents]
