"""Install the clients, cut off the network, and play each scenario with each client."""

import argparse
import sys
import textwrap
import time

from deepseek_asgi.testing import Simulator
from tests.clients import isolation
from tests.clients.catalogue import CLIENTS, Client
from tests.clients.installation import install
from tests.clients.processes import Failure, gateway, run_driver
from tests.clients.scenarios import Scenario, check
from tests.support.judge import judge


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
    label = f"{client.name:<14} {client.api:<10} {scenario.name:<11}"
    print(f"{'FAIL' if failure else 'ok':<5} {label} {time.monotonic() - started:.1f}s", flush=True)
    if failure:
        print(textwrap.indent(str(failure), " " * 6), flush=True)
    return failure is None


if __name__ == "__main__":
    sys.exit(main())
