import pytest

from deepseek_asgi.usage.clients import client_name


@pytest.mark.parametrize(
    ("user_agent", "name"),
    [
        ("claude-cli/2.1.7 (external, sdk-cli)", "claude-code"),
        ("codex_exec/0.98.0 (Debian 12.0.0; x86_64) xterm-256color", "codex"),
        ("codex_cli_rs/0.98.0 (Mac OS 15.1.0; arm64) iTerm.app/3.5", "codex"),
        ("Codex Desktop/1.2", "codex"),
        ("opencode/1.1.4 ai-sdk/provider-utils/3.0.20 runtime/bun/1.3.5", "opencode"),
        ("Aider/0.86.1 +https://aider.chat", "aider"),
        ("litellm/1.81.0", "litellm"),
        ("OpenAI/Python 3.76.1", "openai-python"),
        ("AsyncOpenAI/Python 3.76.1", "openai-python"),
        ("OpenAI/JS 6.1.0", "openai-js"),
        ("Anthropic/Python 0.75.0", "anthropic-python"),
        ("AsyncAnthropic/Python 0.75.0", "anthropic-python"),
        ("curl/8.5.0", "curl"),
        (
            "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36",
            "browser",
        ),
        ("node", "node"),
        ("my-app-v1.2.3", "my-app"),
        ("n8n", "n8n"),
        ("red\x1b[31m/1", "red"),
        ("x" * 10_000, "x" * 32),
        ("\x1b[2J", None),
        ("七", None),
        ("", None),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_program_is_named_without_its_version(user_agent, name):
    assert client_name(user_agent) == name
