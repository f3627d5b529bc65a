"""`launch` with a fake tool. `make clients` runs the real ones."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from deepseek_asgi import ConfigurationError
from deepseek_asgi.backends.endpoint import DEEPSEEK_URL
from deepseek_asgi.cli import main
from deepseek_asgi.cli.configuration import load, user_file
from deepseek_asgi.cli.launch import environment, log
from deepseek_asgi.cli.launch.models import describe_models
from deepseek_asgi.cli.launch.tools import TOOLS
from deepseek_asgi.testing import Reply
from deepseek_asgi.usage.prices import Price
from tests.support.servers import free_port, is_listening, run_command

pytestmark = pytest.mark.usefixtures("fake_tools", "upstream")

SECRET = "sk-0123456789abcdef"
PRICES = {
    "as_of": "2026-01-01",
    "models": {"deepseek-flash": {"cache_hit": 100, "cache_miss": 1000, "output": 10_000}},
}


def launch(*arguments, steps=""):
    return run_command("launch", *arguments, input=steps)


def seen_by_the_tool():
    return json.loads(Path("report.json").read_text())


def log_text():
    return next(Path().rglob("launch.log")).read_text()


def answer_with_usage(prompt, cache_hit, completion):
    usage = {
        "prompt_tokens": prompt,
        "prompt_cache_hit_tokens": cache_hit,
        "completion_tokens": completion,
    }
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "Hi"},
        "finish_reason": "stop",
    }
    return Reply(body=json.dumps({"id": "1", "choices": [choice], "usage": usage}).encode())


def test_the_command_offers_each_tool():
    assert list(main.commands["launch"].params[0].type.choices) == list(TOOLS)


def test_a_run_ends_with_its_totals_and_its_log_stays_off_the_terminal(upstream, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_PRICES", json.dumps(PRICES))
    upstream.script(answer_with_usage(1000, 0, 10), answer_with_usage(3000, 1000, 20))
    done = launch("claude", steps="ask\ncount\nask\nleave 7")
    assert (done.returncode, done.stdout) == (7, "ready\n" + "status 200\n" * 3)
    assert done.stderr.splitlines()[-1] == (
        "deepseek-asgi: 2 requests, 4,000 prompt tokens (1,000 cache hits, 25%), "
        "30 output tokens, cost 3.4000 USD."
    )
    assert "completed" not in done.stderr
    assert len(re.findall(r"200 completed messages .* caller=local ", log_text())) == 2
    assert not is_listening(int(re.search(r":(\d+)/v1", done.stderr)[1]))


def test_the_totals_tell_of_failures_and_of_a_missing_price(upstream, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_PRICES", json.dumps(PRICES))
    upstream.script("Hi", Reply("Insufficient Balance", status=402))
    done = launch("claude", "--model", "deepseek-v4-pro", steps="ask\nask")
    assert "cost unknown, since the model has no price." in done.stderr
    assert re.search(r"1 request failed, .*upstream_out_of_credit.*launch\.log", done.stderr)


def test_the_totals_agree_with_those_of_usage(upstream, monkeypatch):
    models = {"deepseek-flash": {"cache_hit": 1, "cache_miss": 500, "output": 1500}}
    monkeypatch.setenv("DEEPSEEK_ASGI_PRICES", json.dumps(PRICES | {"models": models}))
    upstream.script(answer_with_usage(3, 0, 1), Reply("No", status=400))
    done = launch("claude", steps="ask\nask wrong\ncount\nask")
    table = run_command("usage", "--no-balance").stdout
    assert re.search(r"\nTotal +2 +3 .* 0\.0030 USD\n", table)
    assert "\n1 request failed.\n" in table
    assert re.search(r": 2 requests, 3 prompt .* cost 0\.0030 USD", done.stderr)
    assert "\n1 request failed and 1 request reached no model, the last with 400" in done.stderr
    assert "doctor" not in done.stderr


@pytest.mark.parametrize("status", [401, 402, 403])
def test_a_fault_of_the_account_leads_to_doctor(status, upstream):
    upstream.script(Reply("No", status=status), "Hi")
    assert "deepseek-asgi doctor" in launch("claude", steps="ask\nask").stderr.splitlines()[-1]


def test_an_offline_run_needs_no_key_and_says_that_it_was_free(upstream, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    done = launch("claude", "--offline", "--inspect", steps="ask")
    assert (done.stdout, len(upstream.requests)) == ("ready\nstatus 200\n", 0)
    assert done.stderr.endswith("so nothing was billed.\n")
    assert re.search(r"Inspector +http.*\n", done.stderr)[0] in log_text()


def test_only_this_runs_key_is_admitted_and_it_is_written_nowhere(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_KEYS", "web:key-of-serve")
    first = launch("claude", steps="ask\nask key-of-serve")
    key = seen_by_the_tool()["variables"]["ANTHROPIC_AUTH_TOKEN"]
    assert first.stdout == "ready\nstatus 200\nstatus 401\n"
    assert key not in first.stderr + log_text() + str(seen_by_the_tool()["arguments"])
    assert launch("claude", steps=f"ask {key}").stdout == "ready\nstatus 401\n"


def test_settings_for_a_public_serve_do_not_reach_it_but_limits_and_hooks_do():
    user_file().parent.mkdir(parents=True)
    user_file().with_name("noisy.py").write_text("def before(turn): print('a hook prints')")
    user_file().write_text(
        "host = '0.0.0.0'\nport = 1\nworkers = 4\nallow_anyone = true\nprefix = '/ai'\n"
        "routes = ['chat']\nbefore = 'noisy:before'\n"
        "keys = 'web:key-of-serve'\n[callers.web]\n[callers.local]\ntoken_budget = 1"
    )
    done = launch("claude", steps="ask wrong\nask\nask")
    assert done.stdout == "ready\nstatus 401\nstatus 200\nstatus 402\n"
    assert "Base URL   http://127.0.0.1:" in done.stderr
    assert "a hook prints" in log_text()


def test_a_budget_for_all_callers_binds_the_tool_and_one_for_no_one_is_refused(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_CALLERS", '{"*": {"token_budget": 1}}')
    assert launch("claude", steps="ask\nask").stdout == "ready\nstatus 200\nstatus 402\n"
    monkeypatch.setenv("DEEPSEEK_ASGI_CALLERS", '{"locl": {"token_budget": 1}}')
    done = launch("claude")
    assert (done.returncode, done.stdout) == (1, "")
    assert "callers names 'locl'" in done.stderr


def test_the_banner_warns_of_a_store_that_is_down():
    done = launch("claude", "--store", f"redis://:s3cret@127.0.0.1:{free_port()}")
    assert (done.returncode, done.stdout) == (0, "ready\n")
    assert "Warning    Starting without the store" in done.stderr
    assert "s3cret" not in done.stderr


@pytest.mark.parametrize("tool", TOOLS)
def test_no_tool_is_given_a_secret_and_each_gets_its_arguments(tool, monkeypatch, tmp_path):
    monkeypatch.setenv("DEEPSEEK_API_KEY", SECRET)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("EDITOR", "ed")
    monkeypatch.setenv("NO_PROXY", "intranet")
    monkeypatch.delenv("no_proxy", raising=False)
    for name in ("HOME", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    done = launch(tool, "--offline", "--", "--print", "two words", "--", "")
    seen = seen_by_the_tool()
    assert done.returncode == 0
    assert SECRET not in json.dumps(seen) + done.stderr + log_text()
    assert seen["arguments"][-4:] == ["--print", "two words", "--", ""]
    assert seen["variables"]["EDITOR"] == "ed"
    assert seen["variables"]["no_proxy"] == seen["variables"]["NO_PROXY"] == "intranet,127.0.0.1"
    assert [*(tmp_path / "HOME").iterdir(), *(tmp_path / "TMPDIR").iterdir()] == []


def test_each_kind_of_secret_is_hidden_under_any_name(monkeypatch):
    Path(".env").write_text("SPARE=sk-of-the-second-upstream")
    monkeypatch.setenv("FIRST", "short")
    store = "postgresql://me:post%67res@localhost/db"
    flags = {
        "upstreams": [
            {"base_url": "http://127.0.0.1:1", "api_key_variable": name}
            for name in ("FIRST", "SPARE")
        ],
        "keys": "web:key-of-a-caller",
        "compaction_keys": ["key-for-compactions"],
        "store": store,
    }
    hidden = {
        "FIRST": "short",
        "HEADER": "Bearer sk-of-the-second-upstream",
        "WEB": "key-of-a-caller",
        "COPY": "key-for-compactions",
        "DATABASE_URL": store,
        "DB_PASSWORD": "postgres",
        "PGPASSWORD": "another",
        "DEEPSEEK_API_KEY": "unused beside upstreams",
        "DEEPSEEK_ASGI_KEYS": "outranked:by-the-flag",
        "ANTHROPIC_API_KEY": "would divert it",
        "CLAUDE_CODE_USE_BEDROCK": "1",
    }
    kept = {"PGUSER": "postgres", "PATH": "/opt/postgres/bin", "GITHUB_TOKEN": "not ours"}
    kept |= {"no_proxy": "*", "NO_PROXY": "*"}
    assert environment.inherit(hidden | kept, load(flags, None), TOOLS["claude"]) == kept


@pytest.mark.parametrize(
    ("name", "sees_images", "price"),
    [
        ("deepseek-flash", True, Price(50, 500, 5000)),
        ("deepseek-chat", True, Price(50, 500, 5000)),
        ("deepseek-v4-pro", False, None),
        ("smart-1", False, None),
        ("quick", True, Price(50, 500, 5000)),
    ],
)
def test_a_model_is_described_as_the_one_that_answers(name, sees_images, price):
    aliases = {"smart-*": "deepseek-v4-pro", "quick": {"model": "deepseek-flash"}}
    always_off_peak = PRICES | {"off_peak_factor": 0.5}
    settings = load({"aliases": aliases, "prices": always_off_peak}, None).settings
    model = describe_models(settings, name, 1_048_576)[0]
    assert model == (name, 1_048_576, 393_216, 128_000, sees_images, price)


@pytest.mark.parametrize(
    "flags",
    [
        {"offline": True},
        {"base_url": DEEPSEEK_URL},
        {"base_url": f"{DEEPSEEK_URL}/v1/", "profile": "generic"},
        {"upstreams": [{"base_url": f"{DEEPSEEK_URL}/beta"}]},
    ],
)
def test_a_mistyped_model_is_refused_where_the_models_are_known(flags):
    with pytest.raises(ConfigurationError, match="no model 'deepseek-flush'"):
        describe_models(load(flags, None).settings, "deepseek-flush", 8000)


@pytest.mark.parametrize("flags", [{}, {"offline": True, "profile": "generic"}])
def test_another_server_may_have_any_model_and_a_larger_context(flags):
    chosen, *others = describe_models(load(flags, None).settings, "qwen", 2_000_000)
    assert (chosen.name, chosen.context) == ("qwen", 2_000_000)
    assert {each.context for each in others} <= {1_048_576}


def test_a_small_model_on_ones_own_server_keeps_room_for_its_prompt():
    settings = load({"profile": "generic"}, None).settings
    assert describe_models(settings, "qwen", 8000) == [("qwen", 8000, 4000, 2000, False, None)]


def test_codex_gets_its_own_prompt_or_else_a_brief_one(monkeypatch):
    def first_entry():
        return json.loads(seen_by_the_tool()["files"]["codex-models.json"])["models"][0]

    assert "Warning" not in launch("codex").stderr
    assert first_entry()["base_instructions"] == "You are an agent. Work.\n"
    settings = tomllib.loads("\n".join(seen_by_the_tool()["arguments"][1::2]))
    assert settings["model_provider"] in settings["model_providers"]

    monkeypatch.setenv("FAKE_CATALOGUE", "error: no such command")
    assert "Codex gets a brief one" in launch("codex").stderr
    assert "apply_patch" in first_entry()["base_instructions"]


def test_aider_finds_the_gateway_without_our_env_file():
    base_url = re.search(r"Base URL +(.*)", launch("aider").stderr)[1]
    seen = seen_by_the_tool()
    variables, settings = seen["variables"], json.loads(seen["files"]["aider-models.yml"])
    assert variables["LITELLM_PROXY_API_BASE"] == base_url
    assert variables["LITELLM_PROXY_API_KEY"] == variables["DEEPSEEK_GATEWAY_KEY"]
    assert {each["extra_params"]["api_base"] for each in settings} == {base_url}


def test_opencodes_inline_config_is_kept_below_ours(monkeypatch):
    own = {"share": "disabled", "model": "other/m", "agent": {"plan": {"steps": 3}}}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(own))
    launch("opencode")
    config = json.loads(seen_by_the_tool()["variables"]["OPENCODE_CONFIG_CONTENT"])
    assert (config["share"], config["model"]) == ("disabled", "deepseek-asgi/deepseek-flash")
    assert config["agent"]["plan"] == {"steps": 3, "model": config["model"]}


def test_a_missing_tool_is_told_of_before_a_missing_key(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    done = launch("codex")
    assert done.returncode == 127
    assert done.stderr.endswith("Install Codex CLI with: npm install -g @openai/codex\n")


def test_a_tool_that_cannot_be_run_gets_a_shells_status(fake_tools):
    (fake_tools / "claude").write_bytes(b"\0")
    done = launch("claude")
    assert (done.returncode, "Exec format error" in done.stderr) == (126, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["claude"], "DEEPSEEK_API_KEY"),
        (["claude", "--offline", "--model", "deepseek-flush"], "no model 'deepseek-flush'"),
        (["claude", "--offline", "--context", "1048577"], "lower --context"),
        (["claude", "--offline", "--store", "nowhere"], "store must be"),
        (["claude", "--print", "--port", "0"], "pass --port"),
        (["claude", "-p", "Hello"], "after --"),
        (["cursor"], "is not one of"),
    ],
)
def test_a_mistake_is_named_and_no_tool_starts(arguments, said, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    done = launch(*arguments)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_a_large_log_is_set_aside_and_one_that_cannot_be_written_is_no_obstacle(monkeypatch):
    monkeypatch.setattr(log, "MAX_BYTES", 3)
    for text in ("first", "second", "third"):
        with log.capturing_output():
            print(text)
    assert sorted(file.read_text() for file in Path().rglob("*.log")) == ["second\n", "third\n"]

    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    assert launch("claude", steps="ask").stdout == "ready\nstatus 200\n"


@pytest.mark.parametrize("key", [None, "key-of-a-caller"])
def test_what_print_prints_works_when_pasted(key, command, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", SECRET)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-another-provider")
    if key:
        monkeypatch.setenv("DEEPSEEK_ASGI_KEYS", f"web:{key}")
        monkeypatch.setenv("DEEPSEEK_GATEWAY_KEY", key)
    printed = launch("claude", "--print", "--port", command().port, "--", "it's $HOME")
    assert not Path("report.json").exists()
    assert not re.search(f"{SECRET}|key-of-a-caller", printed.stdout + printed.stderr)

    shell = ["sh", "-c", printed.stdout]
    assert subprocess.check_output(shell, input="ask", text=True) == "ready\nstatus 200\n"
    seen = seen_by_the_tool()
    assert seen["arguments"][-1] == "it's $HOME"
    assert not {"DEEPSEEK_API_KEY", "ANTHROPIC_API_KEY"} & seen["variables"].keys()


@pytest.mark.parametrize("tool", TOOLS)
def test_print_needs_neither_a_key_nor_the_tool(tool, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    done = launch(tool, "--print")
    assert (done.returncode, "http://127.0.0.1:8000" in done.stdout) == (0, True)
    assert TOOLS[tool].install in done.stderr
