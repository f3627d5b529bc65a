"""The commands on a machine or with a store that is not as it should be."""

import asyncio
import importlib
import os
import resource
import signal
import socket

import msgspec
import pytest
import uvicorn
from click.testing import CliRunner

from deepseek_asgi import ConfigurationError, MemoryStore
from deepseek_asgi.cli import capacity, console, interrupts, main, offline
from deepseek_asgi.cli.configuration import Configuration
from deepseek_asgi.cli.launch import gateway as launched_gateway
from deepseek_asgi.cli.launch import process
from deepseek_asgi.cli.launch.summary import Summary
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.testing import Received
from tests.support.servers import TIMEOUT, eventually


@pytest.fixture
def run(upstream, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def no_server(monkeypatch, stack):
    """uvicorn returns at once, and this process keeps its own logging, limits and Ctrl-C."""
    stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: None)
    monkeypatch.setattr(console, "set_up_logging", lambda settings: None)
    monkeypatch.setattr(resource, "setrlimit", lambda kind, limits: None)


def test_importing_the_main_module_runs_nothing():
    assert importlib.import_module("deepseek_asgi.__main__").main is main


def test_doctor_fails_a_store_that_loses_what_it_is_given(run, monkeypatch):
    monkeypatch.setattr(MemoryStore, "put", lambda *arguments, **keywords: asyncio.sleep(0))
    outcome = run("doctor", "--store", "memory")
    assert outcome.exit_code == 1
    assert "loses what it is given" in outcome.stdout


def test_usage_does_without_the_balance_if_no_name_can_be_looked_up(run, monkeypatch):
    looked_up = []

    def no_network(host, *arguments, **keywords):
        looked_up.append(host)
        raise socket.gaierror(socket.EAI_AGAIN, "No network.")

    monkeypatch.setattr("deepseek_asgi.cli.usage.report.BALANCE_SECONDS", TIMEOUT)
    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    monkeypatch.setenv(
        "DEEPSEEK_BASE_URL", os.environ["DEEPSEEK_BASE_URL"].replace("127.0.0.1", "localhost")
    )
    outcome = run("usage")
    assert (outcome.exit_code, looked_up) == (0, ["localhost"])
    assert "balance" not in outcome.stdout.lower()


def test_the_banner_asks_for_a_key_that_the_shell_cannot_look_up(run, no_server, tmp_path):
    (tmp_path / ".env").write_text("DEEPSEEK_ASGI_KEYS=web:s3cret\n")
    output = run("serve", "--port", "0", "--store", "memory").output
    assert "first set YOUR_KEY" in output
    assert "Bearer $YOUR_KEY" in output
    assert "s3cret" not in output


def test_launch_says_so_if_its_gateway_does_not_start(upstream, no_server):
    settings = CommandSettings(port=0, store="memory", api_key="sk-1", base_url=upstream.url)
    running = launched_gateway.running(Configuration(settings, {}), "key", Summary(False))
    with pytest.raises(ConfigurationError, match="did not start"), running:
        pass


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_signal_during_the_start_keeps_the_tool_from_running_unless_it_is_ignored(
    is_ignored, stack, tmp_path
):
    handler = signal.SIG_IGN if is_ignored else signal.SIG_DFL
    stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, handler))
    # Trying to run this raises.
    missing_tool = [str(tmp_path / "tool")]
    with process.holding_signals():
        signal.raise_signal(signal.SIGHUP)
        if is_ignored:
            with pytest.raises(FileNotFoundError):
                process.run(missing_tool, {})
        else:
            assert process.run(missing_tool, {}) == -signal.SIGHUP


def test_a_launchs_cost_tells_of_the_requests_that_it_leaves_out(gateway):
    gateway.chat()
    [priced] = eventually(lambda: gateway.records)
    summary = Summary(is_simulated=False)
    summary.run_ended(priced)
    summary.run_ended(msgspec.structs.replace(priced, cost=None))
    assert summary.text("log").endswith(" USD, and 1 request with no price.")


def test_the_offline_upstream_judges_a_text_completion():
    def verdict(**fields):
        body = {"model": "deepseek-flash", "prompt": "def", **fields}
        return offline.judge(Received("/beta/completions", body, {}))

    assert verdict() is None
    assert "too long" in verdict(stop=["a"] * (offline.MAX_STOP_STRINGS + 1)).text


def test_with_no_hard_limit_the_soft_one_is_raised_as_far_as_the_system_lets_it(monkeypatch):
    limits = [256, resource.RLIM_INFINITY]

    def set_as_on_macos(kind, wanted):
        if wanted[0] > 10_240:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits)
    monkeypatch.setattr(resource, "setrlimit", set_as_on_macos)
    capacity.raise_descriptor_limit()
    assert limits == [10_240, resource.RLIM_INFINITY]


def test_only_a_second_signal_to_stop_is_passed_on_to_the_workers(stack, monkeypatch):
    passed_on = []
    monkeypatch.setattr(interrupts, "_signal_workers", passed_on.append)
    monkeypatch.setattr(interrupts, "SIGNAL_GAP_SECONDS", 0)
    for number in (signal.SIGHUP, signal.SIGINT):
        stack.callback(signal.signal, number, signal.signal(number, lambda *arguments: None))
    with interrupts.relay_to_workers():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGINT):
            signal.raise_signal(number)
    assert passed_on == [signal.SIGTERM, signal.SIGINT]
