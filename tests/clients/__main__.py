"""Install the clients, cut off the network, and play each scenario with each client."""

import argparse
import sys
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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

# Most plays keep a core busy with starting a client. Failures are mostly pauses between retries.
PLAYS_AT_ONCE = 2
FAILURES_AT_ONCE = 5
VIA_CHAT = "--responses-via-chat"


class Stage(NamedTuple):
    """A running gateway, its upstream, and the API that the upstream is to be sent."""

    upstream: Simulator
    base_url: str
    upstream_api: str


class Outcome(NamedTuple):
    """How one scenario went: its line of the report, and the turns that follow another."""

    line: str
    failure: Failure | None
    turns: Sequence[Turn] = ()


# A play has an upstream and a gateway of its own, so that several can run at once.
Play = Callable[[], list[Outcome]]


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
    agents = [agent for agent in AGENTS if agent.name in chosen]
    outcomes = play_sections(sections_for(clients, agents), PLAYS_AT_ONCE)
    failing = {"An upstream that fails, or is slow, every time:": failures_for(clients)}
    outcomes += play_sections(failing, FAILURES_AT_ONCE)

    turns = [turn for outcome in outcomes for turn in outcome.turns]
    counted = [turn for turn in turns if not turn.excuses]
    if counted:
        print(
            f"Prompts: the least of {len(counted)} turns {reuse.describe(counted)} of the one "
            f"before. In {len(turns) - len(counted)} more, the client changed it."
        )
    passed = sum(outcome.failure is None for outcome in outcomes)
    print(f"{passed} of {len(outcomes)} passed")
    return 0 if passed == len(outcomes) else 1


def sections_for(clients: Sequence[Client], agents: Sequence[Agent]) -> dict[str, list[Play]]:
    """Return the plays with an upstream that works, under their headings."""
    over_http = [client for client in clients if client.api != "websocket"]
    return {
        "Each client on its own API:": [partial(play_all, client) for client in clients],
        "Responses, from an upstream that is sent only chat:": [
            partial(play_all, client, is_via_chat=True)
            for client in clients
            if client.api == "responses"
        ],
        "With a repair switched off, the cache must be lost:": [
            partial(play_control, client, scenario, repair)
            for repair, name, scenario in CONTROLS
            for client in over_http
            if client.name == name
        ],
        "A PDF, with an upstream that imitates DeepSeek's Files API:": [
            partial(play_document, client) for client in over_http if client.name == "openai-python"
        ],
        "Coding agents through `launch`, and through what `launch --print` prints:": [
            partial(play_launch, agent, way) for agent in agents for way in launches.ways_of(agent)
        ],
    }


def failures_for(clients: Sequence[Client]) -> list[Play]:
    plays: list[Play] = []
    for client in clients:
        plays += [partial(play_failure, client, each) for each in client.failures]
        plays += [
            partial(play_failure, client, each, VIA_CHAT) for each in client.failures_via_chat
        ]
    return plays


def play_sections(sections: Mapping[str, Sequence[Play]], at_once: int) -> list[Outcome]:
    """Run the plays side by side, and report them in order."""
    outcomes = []
    pool = ThreadPoolExecutor(at_once)
    try:
        started = {heading: list(map(pool.submit, plays)) for heading, plays in sections.items()}
        for heading, futures in started.items():
            print(heading, flush=True)
            for future in futures:
                for outcome in future.result():
                    report(outcome)
                    outcomes.append(outcome)
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def play_all(client: Client, is_via_chat: bool = False) -> list[Outcome]:
    """Play all of a client's scenarios through one gateway."""
    flags = [VIA_CHAT] if is_via_chat else []
    outcomes = []
    with (
        Simulator(judge=judge) as upstream,
        gateway(upstream.url, *flags, settings=client.settings) as base_url,
    ):
        stage = Stage(upstream, base_url, "chat" if is_via_chat else client.upstream_api)
        for scenario in client.scenarios:
            # The models differ in how they render a history, so a single request is played on one.
            for model in (FLASH, PRO) if len(scenario.replies) > 1 else (FLASH,):
                started, turns, failure = time.monotonic(), [], None
                try:
                    turns = play(client, scenario, model, stage)
                except Failure as error:
                    failure = error
                line = f"{describe(client, scenario.name, started)}  {model}"
                outcomes.append(
                    Outcome(f"{line}  {reuse.describe(turns)}".rstrip(), failure, turns)
                )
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


def play_control(client: Client, scenario: Scenario, repair: str) -> list[Outcome]:
    """Show that the measure of reuse can fail, and that this repair is what keeps it from that."""
    started, finding, failure = time.monotonic(), "", None
    settings = {**client.settings, "DEEPSEEK_ASGI_DISABLED_REPAIRS": repair}
    with Simulator(judge=judge) as upstream, gateway(upstream.url, settings=settings) as base_url:
        try:
            play(client, scenario, PRO, Stage(upstream, base_url, client.upstream_api))
            failure = Failure("The cache was not lost.")
        except CacheMiss as miss:
            finding = str(miss).partition(":")[0]
        except Failure as error:
            failure = error
    line = f"{describe(client, scenario.name, started)}  without {repair}: {finding}"
    return [Outcome(line, failure)]


def play_document(client: Client) -> list[Outcome]:
    started, failure = time.monotonic(), None
    try:
        documents.play(client)
    except Failure as error:
        failure = error
    return [Outcome(describe(client, "document", started), failure)]


def play_launch(agent: Agent, way: str) -> list[Outcome]:
    started, failure = time.monotonic(), None
    try:
        launches.ways_of(agent)[way](agent)
    except Failure as error:
        failure = error
    return [Outcome(describe(agent, way, started), failure)]


def play_failure(client: Client, scenario: FailureScenario, *flags: str) -> list[Outcome]:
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
    return [Outcome("  ".join([describe(client, scenario.name, started), calls, *flags]), failure)]


def describe(client: Client | Agent, scenario_name: str, started: float) -> str:
    seconds = time.monotonic() - started
    return f"{client.name:<14} {client.api:<10} {scenario_name:<15} {seconds:4.1f}s"


def report(outcome: Outcome) -> None:
    print(f"{'FAIL' if outcome.failure else 'ok':<5} {outcome.line}", flush=True)
    if outcome.failure:
        print(textwrap.indent(str(outcome.failure), " " * 6), flush=True)


if __name__ == "__main__":
    sys.exit(main())
