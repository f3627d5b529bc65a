"""`NO_PROXY`, in the forms that curl, requests and Go accept."""

import socket

import pytest

from deepseek_asgi import DeepSeekClient
from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.repairs.profiles import GENERIC
from deepseek_asgi.testing import Recorder
from tests.support.servers import COMMAND, free_port

PROXY = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3:8000", "11.0.0.1"),
        ("10.9.9.9/8", "10.1.2.3", "10.example"),
        ("192.168.0.0/255.255.0.0", "192.168.7.7", "192.169.0.1"),
        ("127.0.0.0/8", "[::ffff:127.0.0.1]", "localhost"),
        ("0.0.0.0/0", "10.1.2.3", "[::1]"),
        ("10.1.2.3", "10.1.2.3:81", "110.1.2.3"),
        ("10.1.2.3:81", "10.1.2.3:81", "10.1.2.3:82"),
        ("2.3,10.0.0.1", "10.0.0.1", "10.1.2.3"),
        ("::1", "[::1]:8000", "[::2]"),
        ("0:0:0:0:0:0:0:1", "[::1]", "0.0.0.1"),
        ("[::1]", "[0::1]:8000", "[::11]"),
        ("[::1]:8000", "[::1]:8000", "[::1]:8001"),
        ("::1:80", "[::1:80]", "[::1]:80"),
        ("FD00::/8", "[fd12::1]:8000", "[fe00::1]"),
        ("[fd00::]/8", "[fd12::1]", "10.1.2.3"),
        ("corp.example", "llm.corp.example", "notcorp.example"),
        (".corp.example", "corp.example", "corp.example.org"),
        ("*.corp.example", "a.b.corp.example", "notcorp.example"),
        ("Corp.Example.", "LLM.corp.example", "example"),
        ("corp.example", "corp.example.", "corp"),
        ("corp.example:80", "corp.example", "corp.example:8080"),
        (" a.example ,\tb.example c.example,", "b.example", "d.example"),
        ("*:81", "any.example:81", "any.example"),
        ("10.0.0.0/99,[,:,.,/,a:b,,llm", "llm", "10.0.0.1"),
        ("*", "[::1]", None),
        ("localhost, *", "any.example", None),
    ],
)
def test_no_proxy_exempts_what_it_names_and_no_more(no_proxy, exempt, proxied, monkeypatch):
    for lookup in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, lookup, lambda *_: pytest.fail("a name was resolved"))
    monkeypatch.setenv("HTTP_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Endpoint("", f"http://{exempt}", GENERIC).proxy is None
    if proxied:
        assert Endpoint("", f"http://{proxied}", GENERIC).proxy == PROXY


def test_the_recorder_the_doctor_and_offline_pass_by_the_proxy_too(
    serve, command, spawn, monkeypatch, tmp_path
):
    monkeypatch.delenv("no_proxy")
    # Nothing listens there, so whatever goes through the proxy fails.
    variables = {"HTTP_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.0/8"}
    doctor = spawn(*COMMAND, "doctor", "--store", "memory", **variables)
    offline = command("--offline", "--store", "memory", HTTP_PROXY=variables["HTTP_PROXY"])
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        recorder = Recorder(DeepSeekClient(), tmp_path / "tapes")
    assert serve(backend=recorder).chat().status_code == 200
    assert offline.chat().status_code == 200
    assert doctor.popen.wait(30) == 0, doctor.output
