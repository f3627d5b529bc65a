import json
import os
import re
import signal
import socket
import subprocess

import pytest
from click.testing import CliRunner

from deepseek_asgi.cli import main
from deepseek_asgi.testing import Reply
from tests.support.servers import COMMAND, changes_of, eventually, need_program
from tests.support.stacks import start_up_code


def paste_curl(gateway, **variables):
    need_program("curl")
    line = re.search("^curl .*", gateway.process.output, re.M)[0]
    return subprocess.run(
        ["sh", "-c", line], capture_output=True, text=True, env={**os.environ, **variables}
    ).stdout


def test_offline_needs_no_key_and_says_what_it_is(command, upstream, tmp_path):
    gateway = command("--offline", DEEPSEEK_API_KEY=None)
    assert "simulated" in gateway.streamed_text()
    banner = gateway.process.output
    assert re.search(
        rf"Upstream +offline.*\nAccess +local_only\nStore +sqlite:///{tmp_path}/data/", banner
    )
    assert (
        gateway.http.get("/v1/models", headers={"x-forwarded-for": "192.0.2.1"}).status_code == 403
    )
    assert paste_curl(gateway).endswith("data: [DONE]\n\n")
    assert not upstream.requests


def test_keys_guard_it_and_the_printed_curl_works_without_showing_one(command):
    keys = "web:s3:cret, batch:other"
    gateway = command(DEEPSEEK_ASGI_KEYS=keys)
    assert [gateway.chat(key=key).status_code for key in ("s3:cret", "other", "web")] == [
        200,
        200,
        401,
    ]
    assert [gateway.http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 401]
    assert "[DONE]" in paste_curl(gateway, DEEPSEEK_ASGI_KEYS=keys)
    assert "cret" not in gateway.process.output


def test_each_request_gets_one_readable_line(command, upstream):
    gateway = command()
    gateway.streamed_text(model="deepseek-chat")
    upstream.script(Reply(status=401))
    gateway.chat()
    line = (
        r"200 completed chat model=deepseek-flash ttft=\S+ time=\S+ tokens=\d+\+8 cached=0% "
        r"cost=0.0+\d+USD changes=retired-model "
    )
    eventually(lambda: gateway.process.output.count(" id=req_") == 2)
    assert "502 failed" in gateway.process.output
    assert re.search(line, gateway.process.output), gateway.process.output
    assert "The upstream rejected the gateway's API key." in gateway.process.output
    gateway.process.popen.send_signal(signal.SIGINT)
    assert gateway.process.popen.wait(30) == 0
    assert "Traceback" not in gateway.process.output


def test_every_log_line_can_be_json(command, upstream):
    gateway = command("--log-format", "json")
    upstream.script(Reply(status=402))
    gateway.chat()
    eventually(lambda: '"status":429' in gateway.process.output)
    notice, record = map(json.loads, gateway.process.output.splitlines()[-2:])
    assert (notice["level"], record["error"]) == ("error", "upstream_out_of_credit")


def test_allow_origin_answers_cors(command):
    gateway = command("--allow-origin", "http://localhost:5173")
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,x-stainless-os",
    }
    for origin, statuses in (
        ("http://localhost:5173", [200, 200]),
        ("https://other.example", [400, 403]),
    ):
        preflight = gateway.http.options(
            "/v1/chat/completions", headers={"origin": origin, **asking}
        )
        reply = gateway.http.get("/v1/models", headers={"origin": origin})
        assert [preflight.status_code, reply.status_code] == statuses
    assert "x-request-id" in reply.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("arguments", "variables", "said"),
    [
        ([], {"DEEPSEEK_API_KEY": None}, "DEEPSEEK_API_KEY"),
        (["--workers", "2"], {"DEEPSEEK_API_KEY": None}, "DEEPSEEK_API_KEY"),
        ([], {"DEEPSEEK_API_KEY": "sk-“pasted”"}, "Copy it again"),
        (["--host", "0.0.0.0"], {}, "--allow-anyone"),
        (["--host", "0.0.0.0", "--allow-anyone", "--inspect"], {}, "loopback"),
        (["--port", "BUSY"], {}, "already in use"),
        (["--store", "mongo://x"], {}, "store must be"),
        (["--backend", "chats"], {}, "use chat or prompt"),
        (["--config", "absent.toml"], {}, "Can't read absent.toml"),
        (["--replay", "."], {}, "no recordings"),
        ([], {"DEEPSEEK_ASGI_KEYS": "s3cret"}, "name:key"),
        ([], {"DEEPSEEK_ASGI_KEY": "a:s3cret"}, "Did you mean DEEPSEEK_ASGI_KEYS?"),
        ([], {"DEEPSEEK_ASGI_SEND_TIMEOUT": "soon"}, "DEEPSEEK_ASGI_SEND_TIMEOUT"),
    ],
)
def test_a_mistake_gives_one_line(arguments, variables, said, upstream, spawn):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        arguments = [busy.getsockname()[1] if each == "BUSY" else each for each in arguments]
        process = spawn(*COMMAND, "serve", "--port", 0, *arguments, **variables)
        assert process.popen.wait(30) == 1
    [line] = process.output.splitlines()
    assert said in line
    assert "s3cret" not in line


def test_workers_that_are_slow_to_start_are_not_replaced(command, tmp_path):
    # Longer than uvicorn waits by default.
    slow = "import time; time.sleep(7 if '--multiprocessing-fork' in sys.orig_argv else 0)"
    gateway = command("--workers", 2, PYTHONPATH=start_up_code(tmp_path, code=slow))
    assert gateway.chat().status_code == 200


def test_a_config_file_sets_up_failover_and_limits(command, upstream, tmp_path):
    (tmp_path / "gateway.toml").write_text(
        f'[callers."*"]\nrequests_per_minute = 1\n'
        f'[[upstreams]]\nbase_url = "{upstream.url}"\napi_key_variable = "FIRST_KEY"\n'
        f'[[upstreams]]\nbase_url = "{upstream.url}"\nprofile = "generic"\n'
        'models = {"*" = "deepseek-v4-pro"}\n'
    )
    gateway = command("--config", "gateway.toml", FIRST_KEY="first", DEEPSEEK_BASE_URL=None)
    upstream.script(Reply(status=503))
    assert changes_of(gateway.chat()) == ["failover", "upstream-model"]
    assert [request.headers.get("authorization") for request in upstream.requests] == [
        "Bearer first",
        None,
    ]
    assert gateway.chat().status_code == 429


@pytest.mark.parametrize("name", ["serve", "doctor"])
def test_help_explains_every_option_and_gives_examples(name):
    assert all(option.help for option in main.commands[name].params)
    assert (
        f"Examples:\n    deepseek-asgi {name}" in CliRunner().invoke(main, [name, "--help"]).output
    )
