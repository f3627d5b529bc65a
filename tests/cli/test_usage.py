import asyncio
import json
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from starlette.responses import JSONResponse

from deepseek_asgi import SQLiteStore
from deepseek_asgi.cli import main
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.usage.daily import DailyTotals
from tests.state.test_totals import count
from tests.support.effort import sampled
from tests.support.servers import TIMEOUT, eventually, free_port


@pytest.fixture
def usage(upstream, monkeypatch, tmp_path, steady_clock):
    """Run the command. Its upstream is the simulator."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **variables):
        return CliRunner().invoke(
            main, ["usage", *arguments], env=variables, catch_exceptions=False
        )

    return run


@pytest.fixture
def report(usage):
    return lambda *arguments, **variables: json.loads(
        usage("--json", *arguments, **variables).stdout
    )


def fill(*requests):
    """Count requests in the default store."""

    async def write():
        store = SQLiteStore()
        totals = DailyTotals(store)
        for request in requests:
            count(totals, **request)
        await totals.aclose()
        await store.aclose()

    asyncio.run(write())


def table_of(outcome):
    return [re.split(r" {2,}", line) for line in outcome.stdout.split("\n\n")[1].splitlines()]


def requests_in(report):
    return sum(total["requests"] for total in report["totals"])


def test_it_finds_what_serve_has_counted_with_no_settings(command, report):
    gateway = command()
    reply = gateway.sdk_chat()
    [row] = eventually(lambda: report()["rows"])
    assert (row["day"], row["client"], row["caller"], row["model"]) == (
        datetime.now(UTC).date().isoformat(),
        "openai-python",
        "local",
        "deepseek-flash",
    )
    assert row["prompt_tokens"] == reply.usage.prompt_tokens
    assert (row["cost"] > 0, row["simulated_requests"]) == (True, 0)


@pytest.mark.parametrize("kind", sampled(["sqlite", "redis", "postgres", "pgbouncer"], 0, 3))
def test_workers_replicas_and_restarts_add_up(command, report, store_url, kind):
    url = store_url(kind)
    first, second = command("--store", url, "--workers", 2), command("--store", url)
    for gateway, how in ((first, signal.SIGTERM), (second, signal.SIGINT)):
        for _ in range(10):
            gateway.http.headers["connection"] = "close"
            assert gateway.chat().status_code == 200
        gateway.process.popen.send_signal(how)
        gateway.process.popen.wait(TIMEOUT)
    found = report("--store", url)
    assert requests_in(found) == 20
    assert "s3cret" not in found["store"]


def test_the_table(usage):
    fill(
        {}, {}, {"days_ago": 1, "client": "codex", "tokens": Tokens(1_200_000, 0, 3000), "cost": 2}
    )
    outcome = usage()
    today = datetime.now(UTC).date()
    heading, earlier, later, total = table_of(outcome)
    assert " ".join(heading) == "DAY CLIENT CALLER MODEL REQUESTS PROMPT CACHED OUTPUT COST"
    assert earlier[1:] == ["codex", "ann", "flash", "1", "1,200,000", "0.0%", "3,000", "2.0000 USD"]
    assert later == [str(today), "curl", "ann", "flash", "2", "200", "60.0%", "40", "0.5000 USD"]
    assert total == ["Total", "3", "1,200,200", "0.0%", "3,040", "2.5000 USD"]
    assert f"to {today} (UTC)" in outcome.stdout
    assert outcome.stdout.endswith("Balance: 10.00 USD\n")


def test_days_and_groups(usage, report):
    fill({}, {"caller_id": "bob"}, {"days_ago": 29, "model": "pro"}, {"days_ago": 30})
    assert [requests_in(report("--days", days)) for days in ("1", "30", "99999")] == [2, 3, 4]
    rows = report("--by", "model,caller")["rows"]
    assert [list(row.values())[:2] for row in rows] == [
        ["flash", "ann"],
        ["flash", "bob"],
        ["pro", "ann"],
    ]
    assert [row[:2] for row in table_of(usage("--by", "caller"))[1:]] == [
        ["ann", "2"],
        ["bob", "1"],
        ["Total", "3"],
    ]


def test_unknown_costs_estimates_and_currencies_are_told_apart(usage, report):
    fill(
        {},
        {"model": "llama", "cost": None, "is_estimated": True, "has_failed": True},
        {"currency": "CNY", "cost": 0.00001},
    )
    outcome = usage("--by", "model")
    assert table_of(outcome)[1:] == [
        ["flash", "1", "100", "60.0%", "20", "0.000010 CNY"],
        ["flash", "1", "100", "60.0%", "20", "0.250000 USD"],
        ["llama", "1", "~100", "60.0%", "~20", "unknown"],
        ["Total", "1", "100", "60.0%", "20", "0.000010 CNY"],
        ["Total", "2", "~200", "60.0%", "~40", ">0.250000 USD"],
    ]
    for note in ("leave out 1 request", "tokens of 1 request are estimated", "1 request failed"):
        assert note in outcome.stdout
    assert [row["cost"] for row in report("--by", "model")["rows"]] == [0.00001, 0.25, None]


def test_offline_answers_are_marked_as_not_billed(command, usage, report):
    command("--offline").chat()
    [row] = eventually(lambda: report()["rows"])
    assert (row["simulated_requests"], row["simulated_cost"]) == (1, row["cost"])
    assert "which no one billed" in usage().stdout


def test_the_setting_turns_it_off(command, report):
    gateway = command(DEEPSEEK_ASGI_USAGE_TOTALS="false")
    assert gateway.chat().status_code == 200
    gateway.process.__exit__()
    assert report()["rows"] == []


def test_it_says_when_counting_is_off(usage):
    fill({})
    assert usage().stderr == ""
    outcome = usage("--json", DEEPSEEK_ASGI_USAGE_TOTALS="false")
    assert "Counting is off" in outcome.stderr
    assert requests_in(json.loads(outcome.stdout)) == 1


def test_with_a_public_host_it_reads_the_default_file_if_there_is_one(usage, report):
    public = {"DEEPSEEK_ASGI_HOST": "0.0.0.0"}
    assert "The store is memory" in usage(**public).stderr
    fill({})
    assert requests_in(report(**public)) == 1
    assert "The store is memory" in usage(**public, DEEPSEEK_ASGI_STORE="memory").stderr


def test_no_name_steers_the_terminal(usage, host):
    evil = "\x1b]0;title\x07\x9b2J\u202e\r\nforged"
    fill({"caller_id": evil, "model": evil, "client": evil, "currency": evil})
    balance = {"balance_infos": [{"total_balance": evil, "currency": "USD"}]}
    upstream = host(JSONResponse(balance), lifespan="off")
    for arguments in ((), ("--json",)):
        lines = usage(*arguments, DEEPSEEK_BASE_URL=upstream.origin).stdout.split("\n")
        assert all(line.isprintable() and not line.startswith("forged") for line in lines)
        assert sum("forged" in line for line in lines) >= 3


def test_the_store_comes_from_the_same_sources_as_for_serve(report, tmp_path):
    fill({})
    SQLiteStore().path.rename(tmp_path / "moved.db")
    (tmp_path / "gateway.toml").write_text('store = "sqlite:///moved.db"')
    assert requests_in(report("--config", "gateway.toml")) == 1
    assert requests_in(report(DEEPSEEK_ASGI_STORE="sqlite:///moved.db")) == 1
    (tmp_path / ".env").write_text("DEEPSEEK_ASGI_STORE=sqlite:///moved.db")
    assert requests_in(report()) == 1


def test_before_any_gateway_has_run_there_is_no_usage_and_no_file(usage, tmp_path):
    outcome = usage()
    assert (outcome.exit_code, outcome.stdout[:8]) == (0, "No usage")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--store memory", "only the gateway's own process"),
        ("--store sqlite:///folder/typo.db", "There is no store at"),
        ("--store sqlite:///empty", "There is no store at"),
        ("--store sqlite:///notes", "can't be opened"),
        ("--store typo.db", "store must be"),
        ("--store redis://:s3cret@127.0.0.1:CLOSED", "Start it if it is down"),
        ("--store postgresql://me:s3cret@127.0.0.1:CLOSED/db", "Start it if it is down"),
        ("--by colour", "choose from day, client, caller, model"),
        ("--days 0", "--days"),
    ],
)
def test_what_is_wrong_is_named_and_nothing_is_made(usage, tmp_path, arguments, message):
    files = {"empty": "", "notes": "Not a database, but long enough to have a header. " * 5}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    outcome = usage(*arguments.replace("CLOSED", str(free_port())).split())
    assert (outcome.exit_code > 0, outcome.stdout) == (True, "")
    assert message in outcome.stderr
    assert "s3cret" not in outcome.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


def test_a_database_that_no_gateway_has_used_is_left_alone(usage, postgres):
    assert "No gateway has used" in usage("--store", postgres.url).stderr
    assert postgres.query("SELECT 1 FROM pg_namespace WHERE nspname = 'deepseek_asgi'") == []


def test_the_balance_is_shown_when_it_can_be_had(report):
    fill({})
    assert report()["balances"] == [{"upstream": 1, "amount": "10.00", "currency": "USD"}]
    assert report("--no-balance")["balances"] == []
    for variables in (
        {"DEEPSEEK_API_KEY": None},
        {"DEEPSEEK_ASGI_PROFILE": "generic"},
        {"DEEPSEEK_ASGI_OFFLINE": "true"},
        {"DEEPSEEK_BASE_URL": f"http://127.0.0.1:{free_port()}"},
    ):
        found = report(**variables)
        assert (found["balances"], requests_in(found)) == ([], 1)


def test_a_lookup_that_hangs_holds_up_neither_the_report_nor_the_exit(upstream, tmp_path):
    program = (
        "import os, socket, threading\n"
        "socket.getaddrinfo = lambda *arguments, **options: threading.Event().wait()\n"
        "os.environ['DEEPSEEK_BASE_URL'] = os.environ['DEEPSEEK_BASE_URL']"
        ".replace('127.0.0.1', 'localhost')\n"
        "os.environ['DEEPSEEK_ASGI_CONNECT_TIMEOUT'] = '600'\n"
        "from deepseek_asgi.cli import main\n"
        "main(['usage', '--json'])"
    )
    outcome = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, timeout=TIMEOUT
    )
    assert (json.loads(outcome.stdout)["balances"], outcome.stderr) == ([], b"")
