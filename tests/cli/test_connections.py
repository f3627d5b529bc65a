"""The command closes connections that do no work, and outlasts a lack of descriptors."""

import os
import re
import resource
import signal
import socket
from contextlib import suppress

import openai
import psutil
import pytest

from deepseek_asgi.testing import Reply
from tests.support.effort import sampled
from tests.support.servers import TIMEOUT, eventually, read_until
from tests.support.stacks import STACKS, start_up_code, started_workers

pytestmark = pytest.mark.usefixtures("unmeasured")

HEALTH = b"GET /healthz HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n"
HALF_A_HEAD = b"GET /healthz HTTP/1.1\r\nhost: 127.0.0.1\r\nx-slow: "
REFUSED = b"POST /v1/models HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 1000000\r\n\r\n"
# More than the kernel's buffers take.
LONG_TEXT = "x" * (8 << 20)


@pytest.fixture
def start(command, tmp_path):
    def start(hidden=(), workers=1, open_files=None, **settings):
        variables = {f"DEEPSEEK_ASGI_{name.upper()}": str(each) for name, each in settings.items()}
        path = start_up_code(tmp_path, hidden=hidden, open_files=open_files)
        gateway = command("--store", "memory", "--workers", workers, PYTHONPATH=path, **variables)
        eventually(lambda: workers == 1 or started_workers(gateway.process.popen.pid) == workers)
        assert gateway.http.get("/healthz", headers={"connection": "close"}).status_code == 200
        return gateway

    return start


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), TIMEOUT)


def is_held(gateway, connection):
    """Return whether any of the command's processes has a descriptor for a client's connection."""
    parent = psutil.Process(gateway.process.popen.pid)
    held = (each for process in [parent, *parent.children()] for each in process.net_connections())
    return any(each.raddr == connection.getsockname() for each in held)


def is_closed(connection, trickle=b""):
    try:
        connection.send(trickle)
        connection.setblocking(False)
        return connection.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def is_served(gateway):
    """Return whether a chat gets through. One that meets the end of a shortage may not."""
    with suppress(openai.APIError):
        return bool(gateway.streamed_text())


@pytest.mark.parametrize("server", sampled(STACKS, 0, one_in=3))
def test_connections_that_do_no_work_are_closed_and_no_others(server, start, upstream, stack):
    gateway = start(*server, header_timeout=1, send_timeout=0.5)
    upstream.answer = lambda request: (
        Reply(LONG_TEXT) if request.body.get("seed") else Reply("Slow", delay=2)
    )
    kept, silent, slow, slow_later, refused = (
        stack.enter_context(connect(gateway)) for _ in range(5)
    )
    for each in (kept, slow_later):
        each.sendall(HEALTH)
    refused.sendall(REFUSED)
    read_until(kept, b'"ok"}')
    read_until(slow_later, b'"ok"}')
    read_until(refused, b'method_not_allowed"}}')
    slow.sendall(HALF_A_HEAD)
    slow_later.sendall(HALF_A_HEAD)
    waiting = stack.enter_context(gateway.open_socket())

    eventually(lambda: sum(is_closed(each, b"a") for each in (slow, slow_later, refused)) == 3)
    eventually(lambda: is_closed(silent))

    # The first gets its reply in one write, and the second is dropped by the gateway.
    unread = [stack.enter_context(gateway.open_socket(seed=1, stream=s)) for s in (False, True)]
    for each in unread:
        read_until(each, b"200 OK")
    eventually(lambda: not any(is_held(gateway, each) for each in unread))
    eventually(lambda: "error=client_stalled" in gateway.process.output)

    read_until(waiting, b'"Slow"')
    kept.sendall(HEALTH)
    read_until(kept, b'"ok"}')
    assert "Traceback" not in gateway.process.output


def test_a_client_that_pipelines_requests_and_reads_none_is_dropped(start):
    gateway = start(["httptools"], send_timeout=0.1, ping_interval=0.1)
    # A 404 repeats its path, and is sent with no deadline of the gateway's.
    request = b"GET /%b HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n" % (b"x" * 200)
    with connect(gateway) as connection, pytest.raises(ConnectionError):
        for _ in range(2000):
            connection.sendall(request * 100)


def test_endless_headers_and_endless_pipelines_are_cut_off(start):
    gateway = start(header_timeout=600)
    long_but_fine = {f"x-{number}": "a" * 4000 for number in range(12)}
    assert gateway.http.get("/healthz", headers=long_but_fine).status_code == 200
    for opening, piece in ((HALF_A_HEAD, b"a" * 65536), (b"", HEALTH * 1500)):
        with connect(gateway) as connection, pytest.raises(ConnectionError):
            connection.sendall(opening)
            for _ in range(300):
                connection.sendall(piece)
    assert gateway.http.get("/healthz").status_code == 200
    assert "Traceback" not in gateway.process.output


def test_the_soft_limit_on_descriptors_is_raised(start):
    gateway = start(open_files=(100, 500))
    assert psutil.Process(gateway.process.popen.pid).rlimit(resource.RLIMIT_NOFILE) == (500, 500)


@pytest.mark.parametrize("server", sampled(STACKS, 1, one_in=3))
def test_silent_connections_make_way_when_descriptors_run_out(server, start, stack):
    gateway = start(*server, open_files=(64, 64), header_timeout=600)
    for _ in range(200):
        stack.enter_context(connect(gateway))
    eventually(lambda: "Out of file descriptors" in gateway.process.output)
    eventually(lambda: is_served(gateway))
    gateway.process.popen.send_signal(signal.SIGINT)
    assert gateway.process.popen.wait(TIMEOUT) == 0
    output = gateway.process.output
    _, workers = server
    assert 1 <= len(re.findall("idle connections are closed.*ulimit -n", output)) <= workers
    assert "Traceback" not in output


def test_a_shortage_is_noticed_even_if_no_connection_can_be_accepted(start, stack):
    gateway = start(header_timeout=600)
    silent = [stack.enter_context(connect(gateway)) for _ in range(5)]
    eventually(lambda: all(is_held(gateway, each) for each in silent))
    process = psutil.Process(gateway.process.popen.pid)
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    eventually(lambda: all(is_closed(each) for each in silent))
    eventually(lambda: "Out of file descriptors" in gateway.process.output)
    process.rlimit(resource.RLIMIT_NOFILE, limits)
    eventually(lambda: is_served(gateway))


def test_asyncio_refuses_the_clients_that_it_cannot_accept(start, stack):
    gateway = start(["uvloop"])
    process = psutil.Process(gateway.process.popen.pid)
    eventually(lambda: [each.status for each in process.net_connections()] == ["LISTEN"])
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    in_use = {int(name) for name in os.listdir(f"/proc/{process.pid}/fd")}
    lowest_free = min(set(range(len(in_use) + 1)) - in_use)
    process.rlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
    for connection in [stack.enter_context(connect(gateway)) for _ in range(20)]:
        read_until(connection, b"gateway_overloaded")
    eventually(lambda: "Out of file descriptors" in gateway.process.output)
    process.rlimit(resource.RLIMIT_NOFILE, limits)
    eventually(lambda: is_served(gateway))
    assert "Traceback" not in gateway.process.output


def test_when_answers_hold_every_descriptor_a_newcomer_is_told_so(start, upstream, stack):
    gateway = start(open_files=(64, 64))
    upstream.answer = lambda request: Reply("Held", fault="stall", after=1)
    streams = []
    while True:
        connection = stack.enter_context(gateway.open_socket(stream=True))
        reply = read_until(connection, b"}")
        if b"200 OK" not in reply:
            break
        streams.append(connection)
    assert re.search(rb"503 .*retry-after: 1.*gateway_overloaded", reply, re.DOTALL)
    assert not any(is_closed(each) for each in streams)

    for each in streams:
        each.close()
    eventually(lambda: all(request.disconnected for request in upstream.requests))
    upstream.script("Again")
    assert gateway.streamed_text() == "Again"
