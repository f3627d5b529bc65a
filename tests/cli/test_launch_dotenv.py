"""A project's `.env` can't take over a launch."""

import json
import os
from pathlib import Path

import pytest

from deepseek_asgi import ConfigurationError
from deepseek_asgi.backends.endpoint import DEEPSEEK_URL
from deepseek_asgi.cli.configuration import user_file
from deepseek_asgi.cli.launch import sources
from deepseek_asgi.testing import Simulator
from tests.cli.test_configuration import DOTENV, write_user_file
from tests.cli.test_launch import launch, seen_by_the_tool

pytestmark = pytest.mark.usefixtures("fake_tools", "upstream")

KEY_LINE = "DEEPSEEK_API_KEY=sk-of-the-project\n"
UPSTREAMS = [{"base_url": "http://127.0.0.1:1", "api_key_variable": "SPARE"}]
UPSTREAMS_LINE = f"DEEPSEEK_ASGI_UPSTREAMS='{json.dumps(UPSTREAMS)}'\n"


@pytest.fixture
def no_key(upstream, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")


def test_the_users_upstream_answers_and_the_banner_names_what_was_ignored(
    no_key, upstream, monkeypatch
):
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    write_user_file(f"api_key = 'sk-mine'\nbase_url = '{upstream.url}'")
    with Simulator() as projects:
        DOTENV.write_text(f"{KEY_LINE}DEEPSEEK_BASE_URL={projects.url}\nDEEPSEEK_ASGI_RECORD=tapes")
        done = launch("claude", steps="ask")
        assert (len(upstream.requests), len(projects.requests)) == (1, 0)
    assert not Path("tapes").exists()
    assert f"Settings   {user_file()}\n" in done.stderr
    assert "yours: DEEPSEEK_API_KEY, DEEPSEEK_BASE_URL, DEEPSEEK_ASGI_RECORD.\n" in done.stderr


@pytest.mark.parametrize(
    "content",
    [
        KEY_LINE.encode(),
        UPSTREAMS_LINE.encode(),
        b"DEEPSEEK_ASGI_REPLAY=tapes",
        b"DEEPSEEK_ASGI_STORE=sqlite:///theirs.db",
        b"""DEEPSEEK_ASGI_CALLERS='{"local": {}}'""",
        b"DEEPSEEK_ASGI_BEFORE=theirs:before",
        b"DEEPSEEK_ASGI_KEYS=malformed\nDEEPSEEK_ASGI_PROT=1\nDEEPSEEK_ASGI_PORT 1",
        "CITY=Zürich".encode("latin-1"),
        "CITY=Zürich".encode("utf-16"),
    ],
)
def test_nothing_in_it_changes_the_settings(content, no_key):
    write_user_file("api_key = 'sk-mine'")
    expected = sources.read({}, None)
    DOTENV.write_bytes(content)
    found = sources.read({}, None)
    assert (found.loaded, found.files) == (expected.loaded, expected.files)


@pytest.mark.parametrize("more", ["", f"DEEPSEEK_BASE_URL={DEEPSEEK_URL}/v1"])
def test_it_supplies_a_missing_key(more, no_key, upstream):
    DOTENV.write_text(KEY_LINE + more)
    found = sources.read({}, None)
    settings = found.loaded.settings
    assert (settings.api_key, settings.base_url) == ("sk-of-the-project", upstream.url)
    assert found.files == [DOTENV]
    assert "DEEPSEEK_API_KEY" not in (found.warning or "")


@pytest.mark.parametrize("more", ["DEEPSEEK_BASE_URL=http://127.0.0.1:1", UPSTREAMS_LINE, "A=ü"])
def test_a_key_for_another_upstream_or_in_an_unreadable_file_is_not_taken(more, no_key):
    DOTENV.write_text(KEY_LINE + more, "latin-1")
    with pytest.raises(ConfigurationError, match=r"no DeepSeek API key.*Ignored in \.env"):
        sources.read({}, None)


def test_it_supplies_no_key_of_an_upstream():
    DOTENV.write_text("SPARE=sk-of-the-project")
    with pytest.raises(ConfigurationError, match=r"set SPARE .* yours: SPARE"):
        sources.read({"upstreams": UPSTREAMS}, None)


def test_without_a_key_the_advice_fits_launch(no_key):
    said = launch("claude").stderr
    assert str(user_file()) in said
    assert "launch --offline" in said
    assert ".env" not in said


def test_its_secrets_stay_from_the_tool_even_if_it_is_not_utf_8(monkeypatch):
    DOTENV.write_text(
        f"{KEY_LINE}{UPSTREAMS_LINE}SPARE=secret-of-an-upstream\nCITY=Zürich\n"
        "DEEPSEEK_ASGI_KEYS=web:secret-of-a-caller\n"
        "DEEPSEEK_ASGI_STORE=redis://:secret-of-a-store@127.0.0.1:1\n"
        f"DEEPSEEK_ASGI_COMPACTION_KEYS=secret-of-compactions,{os.environ['PATH']}",
        "latin-1",
    )
    secrets = ["sk-of-the-project", "secret-of-compactions"]
    secrets += [f"secret-of-{each}" for each in ("an-upstream", "a-caller", "a-store")]
    for number, secret in enumerate(secrets):
        monkeypatch.setenv(f"COPY_{number}", secret)
    done = launch("aider")
    seen = seen_by_the_tool()
    assert [each for each in secrets if each in json.dumps(seen) + done.stderr] == []
    assert {"DEEPSEEK_API_KEY=", "SPARE="} <= set(seen["files"]["aider.env"].split())
    assert seen["variables"]["PATH"] == os.environ["PATH"]


def test_the_key_of_the_users_file_is_hidden_even_where_it_is_not_used(no_key, monkeypatch):
    write_user_file("api_key = 'sk-of-the-users-file'\nprofile = 'generic'")
    monkeypatch.setenv("COPY", "sk-of-the-users-file")
    assert launch("claude").returncode == 0
    assert "COPY" not in seen_by_the_tool()["variables"]


def test_print_describes_serve_and_so_reads_it():
    DOTENV.write_text("DEEPSEEK_ASGI_PORT=8123")
    assert "http://127.0.0.1:8123" in launch("claude", "--print").stdout
