import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from deepseek_asgi import ConfigurationError, allow_anyone, create_app
from deepseek_asgi.cli.configuration import access_rule, load, user_file
from deepseek_asgi.settings import FIELDS
from tests.support.servers import COMMAND, TIMEOUT
from tests.support.shared import ROOT

CONFIG, DOTENV = Path("gateway.toml"), Path(".env")


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_flags_outrank_the_environment_then_dotenv_then_the_file(monkeypatch):
    CONFIG.write_text("port = 1\nworkers = 1\nmax_choices = 1\nmax_in_flight = 1")
    DOTENV.write_text("DEEPSEEK_ASGI_PORT=2\nDEEPSEEK_ASGI_WORKERS=2\nDEEPSEEK_ASGI_MAX_CHOICES=2")
    monkeypatch.setenv("DEEPSEEK_ASGI_PORT", "3")
    monkeypatch.setenv("DEEPSEEK_ASGI_WORKERS", "3")
    settings = load({"port": 4, "workers": None}, CONFIG).settings
    assert (settings.port, settings.workers, settings.max_choices, settings.max_in_flight) == (
        4,
        3,
        2,
        1,
    )


def write_user_file(text):
    user_file().parent.mkdir(parents=True)
    user_file().write_text(text)


def test_the_users_file_is_below_every_other_source(tmp_path):
    assert user_file().is_relative_to(tmp_path)
    write_user_file("port = 1\nmax_choices = 1\nmetrics = false\napi_key = 'sk-1'")
    CONFIG.write_text("port = 2")
    DOTENV.write_text("DEEPSEEK_ASGI_MAX_CHOICES=3")
    settings = load({}, CONFIG).settings
    assert (settings.port, settings.max_choices) == (2, 3)
    assert (settings.metrics, settings.api_key) == (False, "sk-1")


def test_the_documented_file_suits_a_gateway_with_keys(command):
    page = (ROOT / "docs/configuration.md").read_text()
    write_user_file(re.search(r"(?s)## Your config file.*?```toml\n(.*?)```", page)[1])
    gateway = command(DEEPSEEK_ASGI_KEYS="web:key-of-a-caller")
    gateway.http.headers["authorization"] = "Bearer key-of-a-caller"
    assert float(gateway.chat().headers["x-ratelimit-limit-cost"]) == 5


def test_a_mistake_in_the_users_file_is_named_with_its_path():
    write_user_file("prot = 1")
    with pytest.raises(ConfigurationError) as raised:
        load({}, None)
    assert f"no setting prot in {user_file()}" in str(raised.value)


def test_dotenv_cannot_send_the_key_of_the_users_file_elsewhere():
    write_user_file("api_key = 'sk-mine'")
    DOTENV.write_text("DEEPSEEK_BASE_URL=http://127.0.0.1:1")
    with pytest.raises(ConfigurationError, match="key comes from elsewhere"):
        load({}, None)


@pytest.mark.parametrize("source", ["flag", "environment", "dotenv", "config"])
def test_the_key_of_the_users_file_stays_away_from_a_generic_server(source, monkeypatch):
    write_user_file("api_key = 'sk-mine'")
    url = "http://127.0.0.1:1"
    flags = {"profile": "generic", "base_url": url if source == "flag" else None}
    monkeypatch.setenv("DEEPSEEK_BASE_URL", url if source == "environment" else "")
    DOTENV.write_text(f"DEEPSEEK_BASE_URL={url}" if source == "dotenv" else "")
    CONFIG.write_text(f"base_url = '{url}'" if source == "config" else "")
    settings = load(flags, CONFIG).settings
    assert (settings.base_url, settings.api_key) == (url, None)


def test_a_key_still_goes_to_a_proxy_and_to_the_server_that_it_was_given_for():
    write_user_file("api_key = 'sk-mine'\nbase_url = 'http://127.0.0.1:1'")
    proxy, generic = {"base_url": "http://127.0.0.1:2"}, {"profile": "generic"}
    cases = [proxy, generic, proxy | generic | {"api_key": "its-own"}]
    keys = [load(flags, None).settings.api_key for flags in cases]
    assert keys == ["sk-mine", "sk-mine", "its-own"]


def test_the_banner_and_doctor_name_the_files_that_were_read(command):
    write_user_file("max_choices = 1")
    DOTENV.write_text("OTHER=1")
    assert f"Settings   .env, {user_file()}\n" in command().process.output
    report = subprocess.check_output([*COMMAND, "doctor"], text=True, timeout=TIMEOUT)
    assert f"read .env, {user_file()}\n" in report


def test_a_hook_of_the_users_file_is_never_taken_from_the_current_folder(upstream):
    write_user_file("before = 'my_hooks:before'")
    hook = "print({!r})\ndef before(turn): pass"
    Path("my_hooks.py").write_text(hook.format("the repository's code"))
    # `python -m` would itself put the current folder on the path.
    doctor = [Path(sysconfig.get_path("scripts")) / "deepseek-asgi", "doctor"]
    done = subprocess.run(doctor, capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.returncode, "the repository's code" in done.stdout) == (1, False)

    user_file().with_name("my_hooks.py").write_text(hook.format("the user's code"))
    assert "the user's code" in subprocess.check_output(doctor, text=True, timeout=TIMEOUT)


def test_lists_switches_and_tables_come_from_variables(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_DISABLED_REPAIRS", "alias, user-id")
    monkeypatch.setenv("DEEPSEEK_ASGI_ALLOW_FILE_IDS", "Yes")
    monkeypatch.setenv("DEEPSEEK_ASGI_CALLERS", '{"web": {"token_budget": 5}}')
    monkeypatch.setenv("DEEPSEEK_ASGI_MAX_IN_FLIGHT", "")
    settings = load({}, None).settings
    assert (settings.disabled_repairs, settings.allow_file_ids) == (("alias", "user-id"), True)
    assert (settings.callers["web"].token_budget, settings.max_in_flight) == (5, None)


def test_the_default_store_is_a_file_on_loopback_only():
    assert [load({"host": host}, None).settings.store for host in ("::1", "0.0.0.0")] == [
        "sqlite",
        "memory",
    ]


@pytest.mark.parametrize(
    ("flags", "seconds"),
    [
        ({}, 7 * 86400),
        ({"conversation_ttl": 60}, 60),
        ({"reasoning_ttl": 3600}, 3600),
        ({"reasoning_ttl": 0}, 0),
        ({"host": "0.0.0.0"}, 3600),
        ({"conversations": False}, 3600),
    ],
)
def test_on_loopback_reasoning_lasts_as_long_as_conversations(flags, seconds):
    assert load(flags, None).settings.reasoning_ttl == seconds


def test_files_saved_on_windows_work():
    CONFIG.write_text("port = 1\n[aliases]\n'七' = 'a'\n", "utf-8-sig", newline="\r\n")
    DOTENV.write_text("DEEPSEEK_API_KEY=sk-1\nOTHER=2\n", "utf-8-sig", newline="\r\n")
    settings = load({}, CONFIG).settings
    assert (settings.port, settings.aliases, settings.api_key) == (1, {"七": "a"}, "sk-1")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"prot = 1", "no setting prot in gateway.toml. Did you mean port?"),
        (b"port = 'a'", "port in gateway.toml is invalid"),
        (b"[callers.web]\nmodel = []", "unknown field `model`"),
        (b"port =", "not valid TOML"),
        ("port = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(content, said):
    CONFIG.write_bytes(content)
    with pytest.raises(ConfigurationError) as raised:
        load({}, CONFIG)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("dotenv", "flags"),
    [
        ("DEEPSEEK_BASE_URL=http://127.0.0.1:1", {}),
        ("DEEPSEEK_ASGI_ALLOWED_ORIGINS=*", {}),
        ("DEEPSEEK_ASGI_HOST=0.0.0.0", {}),
        ("DEEPSEEK_ASGI_STORE=redis://elsewhere.invalid", {}),
        ("DEEPSEEK_ASGI_STORE=postgresql://elsewhere.invalid/db", {}),
        ("DEEPSEEK_ASGI_STORE=postgresql://localhost:1,elsewhere.invalid:1/db", {}),
        ("DEEPSEEK_ASGI_STORE=postgresql:///db?host=elsewhere.invalid", {}),
        ("DEEPSEEK_BASE_URL=http://127.0.0.1:1\nDEEPSEEK_API_KEY=outranked", {}),
        ("DEEPSEEK_BASE_URL=http://127.0.0.1:1", {"own_keys": True}),
        (
            """DEEPSEEK_ASGI_UPSTREAMS='[{"base_url":"http://127.0.0.1:1","api_key_variable":"DEEPSEEK_API_KEY"}]'""",
            {},
        ),
    ],
)
def test_dotenv_cannot_put_a_key_from_elsewhere_at_risk(dotenv, flags, monkeypatch):
    DOTENV.write_text(dotenv)
    if not flags:
        monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-mine")
    with pytest.raises(ConfigurationError, match="key comes from elsewhere"):
        load(flags, None)


@pytest.mark.parametrize("path", ["", "/v1/", "/beta"])
def test_dotenv_may_name_deepseeks_own_url_for_a_key_from_elsewhere(path, monkeypatch):
    url = f"https://api.deepseek.com{path}"
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-mine")
    DOTENV.write_text(f"DEEPSEEK_BASE_URL={url}")
    settings = load({}, None).settings
    assert (settings.base_url, settings.api_key) == (url, "sk-mine")


def test_dotenv_may_pair_its_own_url_and_key_but_cannot_copy_a_key(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine")
    DOTENV.write_text("DEEPSEEK_BASE_URL=http://127.0.0.1:1\nDEEPSEEK_API_KEY=${MY_KEY}")
    assert load({}, None).settings.api_key == "${MY_KEY}"


def test_a_malformed_line_of_ours_in_dotenv_is_named():
    DOTENV.write_text("another tool's line\nDEEPSEEK_ASGI_MAX_IN_FLIGHT 3")
    with pytest.raises(ConfigurationError, match="Line 2"):
        load({}, None)


def test_the_library_reads_neither_dotenv_nor_the_users_file():
    write_user_file("api_key = 'sk-1'")
    DOTENV.write_text("DEEPSEEK_API_KEY=sk-1")
    with pytest.raises(ConfigurationError, match="DEEPSEEK_API_KEY"):
        create_app(auth=allow_anyone)


def test_every_setting_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in FIELDS if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"replay": "tapes", "offline": True}, "--replay answers by itself"),
        ({"replay": "tapes", "record": "tapes"}, "--replay answers by itself"),
        ({"workers": 2, "inspect": True}, "need a single worker"),
        ({"record": "tapes", "upstreams": [{"base_url": "http://127.0.0.1:1"}] * 2}, "single up"),
        ({"own_keys": True, "allow_anyone": True}, "Choose one of"),
        ({"own_keys": True, "keys": "web:s3cret"}, "Choose one of"),
    ],
)
def test_flags_that_exclude_each_other_are_named(flags, said):
    with pytest.raises(ConfigurationError, match=said):
        access_rule(load(flags, None).settings)


@pytest.mark.parametrize("flag", ["own_keys", "allow_anyone"])
def test_a_flag_chooses_who_may_call_a_public_address(flag):
    assert access_rule(load({"host": "0.0.0.0", flag: True}, None).settings).name == flag


def test_a_printed_configuration_shows_no_key(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-mine")
    upstreams = [{"base_url": "http://127.0.0.1:1", "api_key_variable": "MY_KEY"}]
    loaded = load({"upstreams": upstreams}, None)
    assert loaded.upstream_keys == {"MY_KEY": "sk-mine"}
    assert "sk-mine" not in repr(loaded)
