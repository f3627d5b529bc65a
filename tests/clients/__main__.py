"""Install the clients, cut off the network, and play each scenario with each client."""

import argparse
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

from deepseek_asgi.testing import Simulator
from tests.clients import documents, failures, isolation, launches, reuse
from tests.clients.agents import AGENTS, Agent
from tests.clients.catalogue import CLIENTS, CONTROLS, Client
from tests.clients.checks import Scenario, check
from tests.clients.failures import FailureScenario
from tests.clients.installation import install
from tests.clients.processes import FLASH, PRO, Failure, gateway, run_driver
from tests.clients.reuse import CacheMiss, Turn
from tests.clients.tap import tap
from tests.search.searching import judge

# Failures are mostly pauses between retries, so a few are played at a time.
FAILURES_AT_ONCE = 5


class Stage(NamedTuple):
    """A running gateway, its upstream, and the API that the upstream is to be sent."""

    upstream: Simulator
    base_url: str
    upstream_api: str


def main() -> int:
    names = list(dict.fromkeys(client.name for client in (*CLIENTS, *AGENTS)))
    parser = argparse.ArgumentParser(prog="python -m tests.clients", description=__doc__)
    parser.add_argument("clients", nargs="*", help=f"Any of {', '.join(names)}. Default: all.")
    chosen = parser.parse_args().clients or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no client called {min(unknown)}: choose from {', '.join(names)}")

    if not isolation.is_inside():
        install(with_aider="aider" in chosen)
    print(isolation.enter(), flush=True)

    clients = [client for client in CLIENTS if client.name in chosen]
    outcomes: list[bool] = []
    turns: list[Turn] = []
    with Simulator(judge=judge) as upstream:
        for settings, group in groupby(clients, lambda client: client.settings):
            with gateway(upstream.url, settings=settings) as base_url:
                for client in group:
                    stage = Stage(upstream, base_url, client.upstream_api)
                    outcomes += play_all(client, stage, turns)
        print("Responses, from an upstream that is sent only chat:", flush=True)
        with gateway(upstream.url, "--responses-via-chat") as base_url:
            for client in clients:
                if client.api == "responses":
                    outcomes += play_all(client, Stage(upstream, base_url, "chat"), turns)
        print("With a repair switched off, the cache must be lost:", flush=True)
        outcomes += [
            play_control(client, scenario, upstream, repair)
            for repair, name, scenario in CONTROLS
            for client in clients
            if client.name == name and client.api != "websocket"
        ]
    print("A PDF, with an upstream that imitates DeepSeek's Files API:", flush=True)
    outcomes += [
        play_document(client)
        for client in clients
        if client.name == "openai-python" and client.api != "websocket"
    ]
    print("Coding agents through `launch`, and through what `launch --print` prints:", flush=True)
    outcomes += [
        play_launch(agent, way)
        for agent in AGENTS
        if agent.name in chosen
        for way in launches.ways_of(agent)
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
    counted = [turn for turn in turns if not turn.excuses]
    if counted:
        print(
            f"Prompts: the least of {len(counted)} turns {reuse.describe(counted)} of the one "
            f"before. In {len(turns) - len(counted)} more, the client changed it."
        )
    print(f"{outcomes.count(True)} of {len(outcomes)} passed")
    return 0 if all(outcomes) else 1


def play_all(client: Client, stage: Stage, all_turns: list[Turn]) -> list[bool]:
    """Play a client's scenarios, and add the turns that follow another to `all_turns`."""
    outcomes = []
    for scenario in client.scenarios:
        # The models differ in how they render a history, so a single request is played on one.
        for model in (FLASH, PRO) if len(scenario.replies) > 1 else (FLASH,):
            started, turns, failure = time.monotonic(), [], None
            try:
                turns = play(client, scenario, model, stage)
            except Failure as error:
                failure = error
            all_turns += turns
            line = f"{describe(client, scenario.name, started)}  {model}  {reuse.describe(turns)}"
            outcomes.append(report(line.rstrip(), failure))
    return outcomes


def play(client: Client, scenario: Scenario, model: str, stage: Stage) -> list[Turn]:
    """Return how much each turn reused of the one before, or raise `Failure`."""
    stage.upstream.reset()
    stage.upstream.script(*scenario.replies)
    command = [*client.command, client.api, scenario.action or scenario.name]
    with tap(stage.base_url) as (base_url, sent):
        result = run_driver(command, base_url, model)
    received = list(stage.upstream.requests)
    check(scenario, stage.upstream_api, model, received, result)
    # Codex would turn to HTTP without a word.
    if client.api == "websocket" and any(each.get("type") != "response.create" for each in sent):
        raise Failure("The client sent a request over HTTP.")
    return reuse.measure(sent, received, client.least_share)


def play_control(client: Client, scenario: Scenario, upstream: Simulator, repair: str) -> bool:
    """Show that the measure of reuse can fail, and that this repair is what keeps it from that."""
    started, finding, failure = time.monotonic(), "", None
    settings = {**client.settings, "DEEPSEEK_ASGI_DISABLED_REPAIRS": repair}
    with gateway(upstream.url, settings=settings) as base_url:
        try:
            play(client, scenario, PRO, Stage(upstream, base_url, client.upstream_api))
            failure = Failure("The cache was not lost.")
        except CacheMiss as miss:
            finding = str(miss).partition(":")[0]
        except Failure as error:
            failure = error
    line = f"{describe(client, scenario.name, started)}  without {repair}: {finding}"
    return report(line, failure)


def play_document(client: Client) -> bool:
    started, failure = time.monotonic(), None
    try:
        documents.play(client)
    except Failure as error:
        failure = error
    return report(describe(client, "document", started), failure)


def play_launch(agent: Agent, way: str) -> bool:
    started, failure = time.monotonic(), None
    try:
        launches.ways_of(agent)[way](agent)
    except Failure as error:
        failure = error
    return report(describe(agent, way, started), failure)


def play_failure(
    client: Client, scenario: FailureScenario, *flags: str
) -> tuple[str, Failure | None]:
    """Play a scenario with an upstream and a gateway of its own. Return its line and failure."""
    started, failure = time.monotonic(), None
    settings = {**client.settings, **scenario.settings}
    with (
        Simulator(answer=lambda request: scenario.reply, judge=judge) as upstream,
        gateway(upstream.url, *flags, settings=settings) as base_url,
    ):
        try:
            result = run_driver([*client.command, client.api, scenario.action], base_url)
            failures.check(scenario, len(upstream.requests), result)
        except Failure as error:
            failure = error
    calls = f"upstream calls: {len(upstream.requests)} (at most {scenario.max_calls})"
    return "  ".join([describe(client, scenario.name, started), calls, *flags]), failure


def describe(client: Client | Agent, scenario_name: str, started: float) -> str:
    seconds = time.monotonic() - started
    return f"{client.name:<14} {client.api:<10} {scenario_name:<15} {seconds:4.1f}s"


def report(line: str, failure: Failure | None) -> bool:
    print(f"{'FAIL' if failure else 'ok':<5} {line}", flush=True)
    if failure:
        print(textwrap.indent(str(failure), " " * 6), flush=True)
    return failure is None


if __name__ == "__main__":
    sys.exit(main())
