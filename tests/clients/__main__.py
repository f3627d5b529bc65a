"""Install the clients, cut off the network, and play each scenario with each client."""

import argparse
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

from deepseek_asgi.testing import Simulator
from tests.clients import failures, isolation
from tests.clients.catalogue import CLIENTS, Client
from tests.clients.failures import FailureScenario
from tests.clients.installation import install
from tests.clients.processes import Failure, gateway, run_driver
from tests.clients.scenarios import Scenario, check
from tests.support.judge import judge

# Failures are mostly pauses between retries, so a few are played at a time.
FAILURES_AT_ONCE = 5


def main() -> int:
    names = list(dict.fromkeys(client.name for client in CLIENTS))
    parser = argparse.ArgumentParser(prog="python -m tests.clients", description=__doc__)
    parser.add_argument("clients", nargs="*", help=f"Any of {', '.join(names)}. Default: all.")
    chosen = parser.parse_args().clients or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no client called {min(unknown)}: choose from {', '.join(names)}")

    if not isolation.is_inside():
        install()
    print(isolation.enter(), flush=True)

    clients = [client for client in CLIENTS if client.name in chosen]
    with Simulator(judge=judge) as upstream:
        with gateway(upstream.url) as base_url:
            outcomes = [
                play(client, scenario, upstream, base_url, client.api)
                for client in clients
                for scenario in client.scenarios
            ]
        print("Responses, from an upstream that is sent only chat:", flush=True)
        with gateway(upstream.url, "--responses-via-chat") as base_url:
            outcomes += [
                play(client, scenario, upstream, base_url, "chat")
                for client in clients
                if client.api == "responses"
                for scenario in client.scenarios
            ]
    print("An upstream that fails, or is slow, every time:", flush=True)
    with ThreadPoolExecutor(FAILURES_AT_ONCE) as pool:
        plays = []
        for client in clients:
            plays += [pool.submit(play_failure, client, each) for each in client.failures]
            plays += [
                pool.submit(play_failure, client, each, "--responses-via-chat")
                for each in client.failures_via_chat
            ]
        try:
            outcomes += [report(*each.result()) for each in plays]
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"{outcomes.count(True)} of {len(outcomes)} passed")
    return 0 if all(outcomes) else 1


def play(
    client: Client, scenario: Scenario, upstream: Simulator, base_url: str, upstream_api: str
) -> bool:
    upstream.reset()
    upstream.script(*scenario.replies)
    started, failure = time.monotonic(), None
    try:
        result = run_driver([*client.command, client.api, scenario.name], base_url)
        check(scenario, upstream_api, list(upstream.requests), result)
    except Failure as error:
        failure = error
    return report(describe(client, scenario.name, started), failure)


def play_failure(
    client: Client, scenario: FailureScenario, *flags: str
) -> tuple[str, Failure | None]:
    """Play a scenario with an upstream and a gateway of its own. Return its line and failure."""
    started, failure = time.monotonic(), None
    with (
        Simulator(answer=lambda request: scenario.reply, judge=judge) as upstream,
        gateway(upstream.url, *flags, settings=scenario.settings) as base_url,
    ):
        try:
            result = run_driver([*client.command, client.api, scenario.action], base_url)
            failures.check(scenario, len(upstream.requests), result)
        except Failure as error:
            failure = error
    calls = f"upstream calls: {len(upstream.requests)} (at most {scenario.max_calls})"
    return "  ".join([describe(client, scenario.name, started), calls, *flags]), failure


def describe(client: Client, scenario_name: str, started: float) -> str:
    seconds = time.monotonic() - started
    return f"{client.name:<14} {client.api:<10} {scenario_name:<15} {seconds:4.1f}s"


def report(line: str, failure: Failure | None) -> bool:
    print(f"{'FAIL' if failure else 'ok':<5} {line}", flush=True)
    if failure:
        print(textwrap.indent(str(failure), " " * 6), flush=True)
    return failure is None


if __name__ == "__main__":
    sys.exit(main())
