"""What `launch --print` tells a tool or its user in the rarer set-ups."""

import json

import pytest
from click.testing import CliRunner

from deepseek_asgi.cli import main
from deepseek_asgi.cli.launch import sources

OWN_SERVER = {"DEEPSEEK_BASE_URL": "http://127.0.0.1:1", "DEEPSEEK_ASGI_PROFILE": "generic"}

pytestmark = pytest.mark.usefixtures("fake_tools")


def print_setup(*arguments, **variables):
    command = ["launch", *arguments, "--print"]
    return CliRunner().invoke(main, command, env=variables, catch_exceptions=False)


@pytest.mark.parametrize(
    ("tool", "variables", "said"),
    [
        ("claude", {"DEEPSEEK_ASGI_PREFIX": "/llm"}, "the prefix must end in /v1"),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": "{} // mine"}, "must be a JSON object"),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": "[]"}, "must be a JSON object"),
    ],
)
def test_a_set_up_that_cannot_work_is_not_printed(tool, variables, said):
    outcome = print_setup(tool, **variables)
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert said in outcome.stderr


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "data").touch()
    outcome = print_setup("aider")
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert "Can't write" in outcome.stderr


def test_a_tool_is_told_no_price_for_a_model_that_has_none(tmp_path):
    assert '"cost"' in print_setup("opencode").stdout
    assert print_setup("opencode", "--model", "mine", **OWN_SERVER).stdout.count('"cost"') == 0
    print_setup("aider", "--model", "mine", **OWN_SERVER)
    [metadata] = tmp_path.rglob("aider-metadata.json")
    [entry] = json.loads(metadata.read_text()).values()
    assert [name for name in entry if "cost" in name] == []


def test_codex_gets_a_brief_prompt_if_its_catalogue_has_none_to_reuse(fake_tools):
    catalogue = {"models": [{"base_instructions": "Write code.", "tool_mode": "code"}]}
    (fake_tools / "codex").write_text(f"#!/bin/sh\necho '{json.dumps(catalogue)}'")
    assert "Codex gets a brief one" in print_setup("codex").stderr


def test_upstreams_with_their_own_keys_need_no_deepseek_key(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine")
    upstreams = [{"base_url": "http://127.0.0.1:1", "api_key_variable": "MY_KEY"}]
    assert sources.read({"upstreams": upstreams}, None).loaded.upstream_keys == {
        "MY_KEY": "sk-mine"
    }
