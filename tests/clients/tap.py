"""A relay in front of the gateway that keeps what a client sent, and changes no byte of it."""

import json
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httptools
from wsproto import ConnectionType
from wsproto.connection import Connection
from wsproto.events import TextMessage

from deepseek_asgi.formats.codec import JSON


class _Bodies:
    """Gathers the JSON bodies of the requests for an answer on one connection."""

    def __init__(self, bodies: list[JSON]) -> None:
        self._bodies = bodies
        self._url = b""
        self._body = b""
        self._parser = httptools.HttpRequestParser(self)
        self._websocket: Connection | None = None

    def feed(self, data: bytes) -> None:
        if self._websocket:
            self._feed_frames(self._websocket, data)
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            self._websocket = Connection(ConnectionType.SERVER)

    def _feed_frames(self, websocket: Connection, data: bytes) -> None:
        websocket.receive_data(data)
        for event in websocket.events():
            if isinstance(event, TextMessage):
                self.on_body(event.data.encode())
                if event.message_finished:
                    self.on_message_complete()

    def on_url(self, data: bytes) -> None:
        self._url += data

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        body = json.loads(self._body or b"{}")
        if _goes_upstream(urlsplit(self._url).path, body):
            self._bodies.append(body)
        self._url = self._body = b""


def _goes_upstream(path: bytes, body: JSON) -> bool:
    """Any other request, such as one that stores items, has no upstream call to compare with."""
    if path.endswith(b"/count_tokens") or body.get("generate") is False:
        return False
    # The gateway keeps no threads. It says so, and Anthropic's SDK sends the whole history instead.
    return "model" in body and body.get("thread", {}).get("type") != "continue"


def _pump(
    source: socket.socket, target: socket.socket, watch: Callable[[bytes], object] = len
) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            watch(data)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


@contextmanager
def tap(base_url: str) -> Iterator[tuple[str, list[JSON]]]:
    """Give a base URL to use in place of this one, and the list that the bodies are added to."""
    url = urlsplit(base_url)
    bodies: list[JSON] = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((url.hostname, url.port)) as gateway:
                replies = threading.Thread(target=_pump, args=(gateway, self.request), daemon=True)
                replies.start()
                _pump(self.request, gateway, _Bodies(bodies).feed)
                replies.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{url.path}", bodies
        finally:
            server.shutdown()
