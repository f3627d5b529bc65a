"""The examples, run as a user would, against upstreams we didn't write."""

import json
import os
import re
import subprocess
import sys

import httpx2
import pytest

from deepseek_asgi.testing import Reply
from tests.support.samples import user
from tests.support.servers import TIMEOUT, free_port, is_listening
from tests.support.shared import ROOT, recorded


@pytest.fixture
def uvicorn_app(spawn):
    def start(name, cwd=ROOT, **variables):
        port = free_port()
        process = spawn(sys.executable, "-m", "uvicorn", name, "--port", port, cwd=cwd, **variables)
        process.wait_for(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    return start


@pytest.fixture(params=["fastapi", "starlette", "command"])
def ask_example(request, command, uvicorn_app):
    def ask(question, **variables):
        key = "s3cret"
        if request.param == "fastapi":
            origin = uvicorn_app("examples.fastapi_app:app", DEMO_PASSWORD="word", **variables)
            assert httpx2.get(f"{origin}/v1/models", timeout=TIMEOUT).status_code == 401
            login = {"name": "me", "password": "word"}
            key = httpx2.post(f"{origin}/login", json=login, timeout=TIMEOUT).json()["token"]
        elif request.param == "starlette":
            origin = uvicorn_app("examples.starlette_app:app", WEB_KEY=key, **variables)
        else:
            origin = command(**variables).origin
        variables = {**os.environ, "OPENAI_BASE_URL": f"{origin}/v1", "OPENAI_API_KEY": key}
        program = [sys.executable, ROOT / "examples/chat.py", question]
        return subprocess.check_output(program, env=variables, text=True, timeout=120).removesuffix(
            "\n"
        )

    return ask


def test_from_a_recorded_reply(ask_example, upstream):
    body = recorded("chat-stream-plain.sse")
    chunks = map(json.loads, re.findall(rb"data: (\{.*)", body))
    upstream.script(Reply(body=body))
    assert ask_example("Count.") == "".join(
        chunk["choices"][0]["delta"]["content"] for chunk in chunks
    )


def test_from_deepseeks_own_chunk_writer(ask_example, standin):
    assert ask_example("Hello", DEEPSEEK_BASE_URL=standin) == "Hello, 世界."


def test_from_a_real_model(real_model, ask_example):
    question = "What is the capital of France? Answer in one short sentence."
    assert "Paris" in ask_example(
        question, DEEPSEEK_BASE_URL=real_model, DEEPSEEK_ASGI_PROFILE="generic"
    )


@pytest.mark.parametrize("backend", ["chat", "prompt"])
def test_three_turns_resume_by_id_on_a_real_model(backend, real_model, command, stream):
    gateway = command("--profile", "generic", "--backend", backend, DEEPSEEK_BASE_URL=real_model)
    system = {"role": "system", "content": "You are a helpful assistant. Answer briefly."}
    conversation_id = None
    for messages in (
        [system, user("My cat is called Pickle.")],
        [user("What is the capital of France?")],
        [user("What is my cat called?")],
    ):
        fields = {"conversation_id": conversation_id, "temperature": 0, "max_tokens": 40}
        message, conversation_id = gateway.turn(stream, messages, **fields)
    assert "Pickle" in message.content


def test_the_starlette_example_calls_deepseek_from_its_own_route(uvicorn_app, upstream):
    upstream.script("Slow reader, still stream")
    url = uvicorn_app("examples.starlette_app:app", WEB_KEY="k") + "/haiku"
    assert httpx2.get(url, timeout=TIMEOUT).status_code == 401
    reply = httpx2.get(url, headers={"authorization": "Bearer k"}, timeout=TIMEOUT)
    assert reply.text == "Slow reader, still stream"
