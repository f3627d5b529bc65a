import json

import httpx2
import pytest
from click.testing import CliRunner
from starlette.responses import JSONResponse

from deepseek_asgi.cli import main
from deepseek_asgi.repairs.table import TABLE
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.servers import free_port

OBSERVABLE = {rule.name for rule in TABLE if rule.refusal or rule.understood}


@pytest.fixture
def doctor(upstream, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **variables):
        variables["DEEPSEEK_ASGI_MAX_RETRIES"] = "0"
        return CliRunner().invoke(
            main, ["doctor", *arguments], env=variables, catch_exceptions=False
        )

    return run


def with_result(outcome, table, result):
    return {row["name"] for row in json.loads(outcome.stdout)[table] if row["result"] == result}


def test_a_healthy_set_up_costs_no_tokens(doctor, upstream):
    outcome = doctor()
    names = ["settings", "store", "connection", "key", "balance", "models"]
    assert [line.split()[:2] for line in outcome.stdout.strip().splitlines()] == [
        [name, "ok"] for name in names
    ]
    assert (outcome.exit_code, len(upstream.requests)) == (0, 0)


@pytest.mark.parametrize(
    ("variables", "failed", "advice"),
    [
        ({"DEEPSEEK_API_KEY": None}, "settings", "set DEEPSEEK_API_KEY"),
        ({"DEEPSEEK_ASGI_STORE": "redis://127.0.0.1:CLOSED"}, "store", "Start it"),
        ({"DEEPSEEK_ASGI_STORE": "postgresql://127.0.0.1:CLOSED/db"}, "store", "Start it"),
        ({"DEEPSEEK_BASE_URL": "http://127.0.0.1:CLOSED"}, "connection", "Check DEEPSEEK_BASE_URL"),
    ],
)
def test_a_failure_comes_with_its_advice(variables, failed, advice, doctor):
    outcome = doctor(
        "--json", **{k: v and v.replace("CLOSED", str(free_port())) for k, v in variables.items()}
    )
    assert (outcome.exit_code, with_result(outcome, "checks", "failed")) == (1, {failed})
    assert advice in outcome.stdout


@pytest.mark.parametrize(("status", "failed"), [(401, "key"), (200, "balance")])
def test_a_bad_key_or_an_empty_account(status, failed, doctor, host):
    body = {
        "data": [{"id": "a"}],
        "is_available": False,
        "balance_infos": [{"currency": "USD", "total_balance": "0"}],
    }
    url = host(JSONResponse(body, status), lifespan="off").origin
    outcome = doctor("--json", "--probe", DEEPSEEK_BASE_URL=url)
    assert with_result(outcome, "checks", "failed") == {failed}
    assert "platform.deepseek.com" in outcome.stdout
    assert json.loads(outcome.stdout)["probes"] == []


def test_on_deepseeks_validator_the_differences_hold(doctor, standin):
    outcome = doctor("--probe", "--json", DEEPSEEK_BASE_URL=standin)
    assert "costs a few tokens" in outcome.stderr
    # Unlike the service, the validator takes a prefix outside /beta.
    assert with_result(outcome, "probes", "gone") == {"prefix-beta"}
    assert with_result(outcome, "probes", "holds") == OBSERVABLE - {"prefix-beta"} | {"files"}
    assert httpx2.get(f"{standin}/files").json()["data"] == []


def test_on_a_lenient_upstream_they_are_gone(doctor, upstream):
    upstream.judge = lambda request: None
    upstream.answer = lambda request: Reply(reasoning="", tool_calls=[ToolCall("clock")])
    assert with_result(doctor("--probe", "--json"), "probes", "gone") == OBSERVABLE
    assert "developer-role  " in doctor("--probe").stdout


@pytest.mark.parametrize(("status", "result"), [(400, "broken"), (503, "unknown")])
def test_an_upstream_that_refuses_both_forms_proves_nothing(status, result, doctor, upstream):
    upstream.judge = lambda request: (
        Reply(status=status) if upstream.requests[0] is not request else None
    )
    found = with_result(doctor("--probe", "--json"), "probes", result)
    assert found == OBSERVABLE | {"files", "search"}
    assert upstream.files == {}


def test_a_wrong_model_is_not_taken_for_broken_repairs(doctor):
    outcome = doctor("--probe", "--json", "--model", "nope")
    assert (outcome.exit_code, with_result(outcome, "checks", "failed")) == (1, {"probe"})


def test_offline_in_dotenv_does_not_get_a_key_sent_to_its_url(doctor, upstream, tmp_path):
    (tmp_path / ".env").write_text(f"DEEPSEEK_BASE_URL={upstream.url}\nDEEPSEEK_ASGI_OFFLINE=true")
    outcome = doctor("--probe", "--json", DEEPSEEK_BASE_URL=None)
    assert (with_result(outcome, "checks", "skipped"), len(upstream.requests)) == (
        {"connection"},
        0,
    )


def test_postgres_is_checked_and_named_without_its_password(doctor, postgres):
    outcome = doctor("--json", "--store", postgres.url)
    assert "store" in with_result(outcome, "checks", "ok")
    assert f"postgresql://{postgres.url.partition('@')[2]}" in outcome.stdout


def test_a_redis_that_can_evict_counters_is_a_warning(doctor, redis):
    assert "store" in with_result(doctor("--json", "--store", redis.url), "checks", "ok")
    redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    outcome = doctor("--json", "--store", redis.url)
    assert (outcome.exit_code, with_result(outcome, "checks", "warning")) == (0, {"store"})
    assert "volatile-lru, not noeviction" in outcome.stdout
    assert redis.keys(":data:") == []


def test_a_redis_that_refuses_writes_fails_with_its_own_advice(doctor, redis):
    with redis.read_only():
        replica = doctor("--store", redis.url)
    redis.fill()
    full = doctor("--store", redis.url)
    assert (replica.exit_code, full.exit_code) == (1, 1)
    assert "name the primary" in replica.stdout
    assert "raise its maxmemory" in full.stdout


def test_with_callers_own_keys_there_is_no_key_to_check(doctor):
    outcome = doctor("--json", DEEPSEEK_ASGI_OWN_KEYS="true", DEEPSEEK_API_KEY=None)
    assert (outcome.exit_code, with_result(outcome, "checks", "skipped")) == (0, {"key"})


def test_a_store_that_is_not_a_database_fails_and_is_left_alone(doctor, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("My notes. " * 100)
    outcome = doctor("--json", "--store", f"sqlite:///{notes}")
    assert with_result(outcome, "checks", "failed") == {"store"}
    assert "name another file" in outcome.stdout
    assert notes.read_text() == "My notes. " * 100


def test_another_server_has_no_balance_and_must_list_a_model(doctor, host):
    url = host(JSONResponse({"data": []}), lifespan="off").origin
    outcome = doctor("--json", "--profile", "generic", DEEPSEEK_BASE_URL=url)
    assert with_result(outcome, "checks", "skipped") == {"balance"}
    assert with_result(outcome, "checks", "failed") == {"models"}


def test_a_probe_of_another_server_that_answers_nonsense_still_reports(doctor, upstream):
    upstream.judge = lambda request: None
    upstream.script("The plain request is answered.")
    upstream.answer = lambda request: Reply(body=b"{}")
    outcome = doctor("--probe", "--json", "--profile", "generic")
    assert "files" in with_result(outcome, "probes", "untested")
    shown_by_the_reply = {rule.name for rule in TABLE if rule.understood}
    assert with_result(outcome, "probes", "gone") == OBSERVABLE - shown_by_the_reply


def test_a_file_that_cannot_be_deleted_breaks_the_probe(doctor, upstream):
    upstream.judge = lambda request: upstream.files.clear()
    assert "files" in with_result(doctor("--probe", "--json"), "probes", "broken")
