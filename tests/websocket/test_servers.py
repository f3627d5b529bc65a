"""Sockets under the command, and how they end when a server stops."""

import json
import re
import sys
from signal import SIGINT
from socket import create_connection

import psutil
import pytest
from websockets.frames import Frame, Opcode

from deepseek_asgi.testing import Reply
from tests.support.servers import TIMEOUT, Client, eventually, free_port, is_listening, read_until
from tests.support.stacks import STACKS, start_up_code
from tests.websocket.conftest import ENDINGS, HANDSHAKE

pytestmark = pytest.mark.usefixtures("unmeasured")

ENDLESS = Reply("One two three four", fault="stall", after=3)
PING = Frame(Opcode.PING, b"").serialize(mask=False)
UNFINISHED = b"POST /v1/responses HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 10\r\n\r\n"
HOST = """
from starlette.applications import Starlette
from deepseek_asgi import DeepSeekMiddleware, local_only

app = Starlette()
app.add_middleware(
    DeepSeekMiddleware,
    auth=local_only,
    routes=["websocket"],
    on_usage=lambda usage: print(f"on_usage={usage.error}", flush=True),
)
"""


@pytest.fixture
def start(command, tmp_path):
    """Run the command as a plain install has it, without the `websockets` package."""

    def start(hidden=(), workers=1, open_files=None, **settings):
        variables = {f"DEEPSEEK_ASGI_{name.upper()}": str(each) for name, each in settings.items()}
        path = start_up_code(tmp_path, hidden=["websockets", *hidden], open_files=open_files)
        return command("--store", "memory", "--workers", workers, PYTHONPATH=path, **variables)

    return start


def text_frame(text, is_last=True):
    return Frame(Opcode.TEXT, text.encode(), fin=is_last).serialize(mask=True)


def is_held(gateway, connection):
    held = psutil.Process(gateway.process.popen.pid).net_connections()
    return any(each.raddr == connection.getsockname() for each in held)


@pytest.mark.parametrize("server", STACKS[1:3])
def test_a_socket_outlasts_the_deadline_for_headers_and_takes_large_messages(
    server, start, upstream, connect, bare_socket
):
    gateway = start(*server, header_timeout=1, ping_interval=0.4, max_body_bytes=2 << 20)
    socket, silent = connect(gateway), bare_socket(gateway)
    read_until(silent, PING * 4)

    question = "Zürich ❄ " * 50_000
    event = {"type": "response.create", "model": "deepseek-flash", "input": question}
    text = json.dumps(event, ensure_ascii=False)
    socket.connection.send([text[:10], text[10:]])
    assert socket.read_until(*ENDINGS)[-1]["type"] == "response.completed"
    assert upstream.requests[0].body["input"] == question
    assert socket.error("x" * (3 << 20)) == (413, "request_too_large")
    socket.response()
    assert "Traceback" not in gateway.process.output


def test_a_handshake_that_is_broken_or_has_no_route_is_refused_quietly(start, refusal):
    gateway = start(routes="responses")
    assert refusal(gateway) == (426, "websocket_unavailable")
    for right, wrong in [(b"sec-websocket-key", b"x-other"), (b"127.0.0.1", b"\xff")]:
        with create_connection(("127.0.0.1", gateway.port), TIMEOUT) as connection:
            connection.sendall(HANDSHAKE.replace(right, wrong))
            assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 400")
    assert "Traceback" not in gateway.process.output


def test_a_message_counts_from_its_first_byte(start, bare_socket):
    gateway = start(max_body_bytes=100_000, max_buffered_bytes=100_000)
    slow = bare_socket(gateway)
    slow.sendall(text_frame("x" * 99_000, is_last=False))
    # The pong says that the piece has been read.
    slow.sendall(Frame(Opcode.PING, b"read?").serialize(mask=True))
    read_until(slow, b"read?")
    eventually(lambda: gateway.respond("x" * 2000).status_code == 503)
    slow.close()
    eventually(lambda: gateway.respond("x" * 2000).status_code == 200)


def test_clients_that_stop_sending_or_reading_are_dropped(start, upstream, bare_socket):
    gateway = start(upload_timeout=0.2, send_timeout=0.5)
    slow, deaf = bare_socket(gateway), bare_socket(gateway)
    upstream.script(Reply("x" * (8 << 20)))
    slow.sendall(text_frame("{}")[:-1])
    deaf.sendall(text_frame('{"type":"response.create","model":"deepseek-flash","input":"Hi"}'))
    read_until(slow, b"upload_timeout")
    gateway.process.wait_for(lambda: "error=client_stalled" in gateway.process.output)
    eventually(lambda: not (is_held(gateway, slow) or is_held(gateway, deaf)))


def test_idle_sockets_give_way_when_descriptors_run_out(start, upstream, connect, stack):
    gateway = start(open_files=(64, 64))
    upstream.script(ENDLESS)
    idle, busy = connect(gateway), connect(gateway)
    busy.create()
    busy.receive()

    for _ in range(64):
        stack.enter_context(create_connection(("127.0.0.1", gateway.port))).sendall(UNFINISHED)

    def is_idle_one_closed():
        # Each new connection has the command look for room.
        assert is_listening(gateway.port)
        return idle.connection.close_code is not None

    eventually(is_idle_one_closed)
    assert busy.connection.ping().wait(TIMEOUT)


def test_the_command_gives_a_turn_its_grace_and_closes_idle_sockets(start, upstream, connect):
    gateway = start(shutdown_grace=600)
    upstream.script(Reply("Ends in time.", reasoning="", pace=0.15), ENDLESS)
    idle, short, endless = (connect(gateway) for _ in range(3))
    for socket in (short, endless):
        socket.create()
        socket.receive()

    gateway.process.popen.terminate()
    assert idle.close_code() == 1012
    assert short.read_until(*ENDINGS)[-1]["type"] == "response.completed"
    assert short.close_code() == 1012

    gateway.process.popen.send_signal(SIGINT)
    assert endless.read_until(*ENDINGS)[-1]["type"] == "response.failed"
    gateway.process.popen.wait(TIMEOUT)
    assert gateway.process.output.count("error=shutting_down") == 1
    assert "Traceback" not in gateway.process.output


def test_a_turn_fails_openly_when_its_grace_is_over(start, upstream, connect):
    gateway = start(shutdown_grace=0)
    upstream.script(ENDLESS)
    socket = connect(gateway)
    socket.create()
    socket.receive()
    gateway.process.popen.terminate()
    assert "shutting down" in socket.read_until(*ENDINGS)[-1]["response"]["error"]["message"]
    assert socket.close_code() == 1012
    gateway.process.popen.wait(TIMEOUT)


def test_a_hosts_uvicorn_closes_at_once_and_the_turn_is_reported(
    upstream, spawn, connect, stack, tmp_path
):
    (tmp_path / "host.py").write_text(HOST)
    port = free_port()
    process = spawn(sys.executable, "-m", "uvicorn", "host:app", "--port", port, "--ws", "wsproto")
    process.wait_for(lambda: is_listening(port))
    client = Client(f"http://127.0.0.1:{port}")
    stack.callback(client.close)
    upstream.script(Reply(fault="stall", after=1))
    socket = connect(client)
    socket.create()
    socket.receive()
    process.popen.terminate()
    assert socket.close_code() == 1012
    process.popen.wait(TIMEOUT)
    assert process.output.count("on_usage=shutting_down") == 1
    assert "Traceback" not in process.output


def test_the_inspector_shows_a_turn(command, connect):
    gateway = command("--inspect", "--store", "memory")
    link = re.search(r"Inspector +(\S+)", gateway.process.output)[1]
    connect(gateway).response("Over a socket.")
    [entry] = gateway.http.get(f"{link}requests").json()
    assert entry["preview"] == "Over a socket."
