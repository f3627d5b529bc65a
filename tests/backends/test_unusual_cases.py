"""Rare answers and set-ups, for the proxy, the recorder and the single-prompt backends."""

import json
from types import SimpleNamespace

import pytest

from deepseek_asgi import ConfigurationError, DeepSeekClient, GatewayError, PromptBackend
from deepseek_asgi.backends.proxies import proxy_for
from deepseek_asgi.testing import Recorder, Replay, Reply
from tests.support.samples import assistant, user


def test_a_proxy_needs_no_scheme_but_must_speak_http(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "other.example")
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:3128")
    assert proxy_for("https://llm.example") == "http://127.0.0.1:3128"
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1080")
    with pytest.raises(ConfigurationError, match=r"HTTPS_PROXY to one, or add llm\.example"):
        proxy_for("https://llm.example")


def test_an_error_that_is_a_bare_string_keeps_its_words(gateway, upstream):
    upstream.script(Reply(status=400, body=b'{"error": "Too many images."}'))
    reply = gateway.chat()
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, "Too many images.")


def test_the_recorder_names_a_folder_that_it_cannot_make(upstream, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match=r"Can't record in .*tapes"):
        Recorder(DeepSeekClient(), tmp_path / "file/tapes")


@pytest.fixture
def tapes(serve, upstream, tmp_path):
    """A folder with one recording, whose request was answered only at the second try."""
    upstream.script(Reply(status=503, headers={"retry-after": "0"}), "Seven.")
    assert serve(backend=Recorder(DeepSeekClient(), tmp_path / "tapes")).chat().status_code == 200
    return tmp_path / "tapes"


def test_a_retried_request_replays_its_answer_and_a_miss_lists_five_differences(tapes, serve):
    gateway = serve(backend=Replay(tapes))
    assert gateway.sdk_chat().choices[0].message.content == "Seven."
    message = gateway.chat([user("Hello")] * 5).json()["error"]["message"]
    assert message.count("but was absent") == 5
    assert message.endswith("; and 3 more.")


def test_recordings_of_two_profiles_are_refused(tapes):
    [file] = tapes.iterdir()
    other = json.loads(file.read_text()) | {"profile": "generic"}
    (tapes / "other.json").write_text(json.dumps(other))
    with pytest.raises(ConfigurationError, match="must share one known profile"):
        Replay(tapes)


def test_a_prompt_client_may_raise_its_own_error_and_is_not_asked_for_audio(serve):
    def stream(prompt, conversation_id=None):
        raise GatewayError(429, "Come back tomorrow.", code="daily_limit")

    gateway = serve(backend=PromptBackend(SimpleNamespace(stream=stream)))
    refused = gateway.chat()
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "daily_limit")
    audio = gateway.chat(modalities=["text", "audio"])
    assert (audio.status_code, audio.json()["error"]["param"]) == (400, "modalities")


def test_text_completions_list_models_retry_and_take_usage_from_a_chunk_of_its_own(serve, upstream):
    usage = {"prompt_tokens": 11, "completion_tokens": 2, "total_tokens": 13}
    chunks = [
        {"choices": [{"index": 0, "text": " Seven.", "finish_reason": "stop"}]},
        {"choices": [], "usage": usage},
    ]
    body = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    upstream.script(
        Reply(status=503, headers={"retry-after": "0"}),
        Reply(body=body.encode(), headers={"content-type": "text/event-stream"}),
    )
    gateway = serve(backend="prompt", max_retries=1)
    reply = gateway.sdk_chat([user(), assistant(), user()])
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("Seven.", 13)
    assert "deepseek-flash" in [model.id for model in gateway.openai.models.list()]
