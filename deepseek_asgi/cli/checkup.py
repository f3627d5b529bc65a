"""`deepseek-asgi doctor`."""

import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Literal

import anyio
import click
import msgspec
from msgspec import Struct

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.app import GatewayApp, no_host
from deepseek_asgi.auth import AccessRule
from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.cli import configuration, probes
from deepseek_asgi.cli.upstream import direct_pipeline, read_balance
from deepseek_asgi.core import Core
from deepseek_asgi.core.stores import open_store
from deepseek_asgi.core.upstreams import backend_for, servers_for
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.models import MODELS_PATH, read_models
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.store import StoreError, StoreRefusesWrites

_UNREACHABLE = "Check DEEPSEEK_BASE_URL, the network and HTTPS_PROXY."
# By error code: the check that fails, and what to do about it.
_ADVICE = {
    "upstream_key_rejected": (
        "key",
        "Make one at platform.deepseek.com, and set DEEPSEEK_API_KEY.",
    ),
    "upstream_forbidden": ("key", "Check the account, and any proxy or firewall on the way."),
    "upstream_out_of_credit": ("balance", "Top up at platform.deepseek.com."),
}


class Check(Struct):
    """One line of the report."""

    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str


def run(
    flags: Mapping[str, Any], file: Path | None, probe_model: str | None, as_json: bool
) -> bool:
    """Run the checks and print them. Return whether none failed."""
    checks, findings = anyio.run(_examine, flags, file, probe_model)
    if as_json:
        report = msgspec.json.encode({"checks": checks, "probes": findings})
        click.echo(msgspec.json.format(report).decode())
    else:
        _print_table(checks)
        _print_table(findings)
    return _have_passed(checks)


def _have_passed(checks: Sequence[Check]) -> bool:
    return all(check.result != "failed" for check in checks)


async def _examine(
    flags: Mapping[str, Any], file: Path | None, probe_model: str | None
) -> tuple[list[Check], list[probes.Finding]]:
    try:
        settings, keys = configuration.load(flags, file)
        auth = configuration.access_rule(settings)
        # Nothing is sent in a simulation, so `load` has not checked where the key would go.
        if not settings.is_simulated:
            _build_app(settings, keys, auth)
    except ConfigurationError as error:
        return [Check("settings", "failed", str(error))], []
    detail = f"access by {auth}"
    files = configuration.files_read(file)
    if files:
        detail += f"; read {', '.join(map(str, files))}"
    checks = [Check("settings", "ok", detail), await _check_store(settings)]
    if settings.is_simulated:
        return [*checks, Check("connection", "skipped", "offline or replaying")], []
    if settings.own_keys:
        return [*checks, Check("key", "skipped", "each caller brings their own")], []
    findings = []
    for position, server in enumerate(servers_for(settings, keys, settings.own_keys)):
        async with direct_pipeline(server) as pipeline:
            results = [check async for check in _check_upstream(server, pipeline)]
            if probe_model and position == 0 and _have_passed(results):
                click.echo(f"Probing {server.base_url}. This costs a few tokens.", err=True)
                try:
                    findings = await probes.run(pipeline, probe_model)
                except GatewayError as error:
                    results.append(Check("probe", "failed", f"{error.message} Check --model."))
        checks += results
    return checks, findings


def _build_app(settings: CommandSettings, keys: Mapping[str, str], auth: AccessRule) -> None:
    """Build the app and drop it, to find the settings that are wrong only in combination."""
    access = AccessControl(auth, settings.allowed_origins)
    backend = backend_for(settings, keys, settings.own_keys)
    access.check_caller_ids(settings.callers)
    configuration.find_hooks(settings)
    GatewayApp(no_host, Core(settings, backend, store=MemoryStore()), access, settings)


async def _check_store(settings: CommandSettings) -> Check:
    caller_id = f"doctor-{secrets.token_hex(8)}"
    try:
        async with aclosing(open_store(settings.store)) as store:
            warnings = await store.check()
            await store.put(caller_id, {"probe": b"1"}, ttl=60)
            found = await store.get(caller_id, ["probe"])
            await store.delete(caller_id, ["probe"])
    except ConfigurationError as error:
        return Check("store", "failed", str(error))
    except StoreRefusesWrites as error:
        return Check("store", "failed", f"{error}.")
    except StoreError as error:
        advice = "Start it if it is down, or check --store."
        return Check("store", "failed", f"{str(error).rstrip('.')}. {advice}")
    if found != [b"1"]:
        return Check(
            "store", "failed", f"{store!r} loses what it is given. Check its memory limit."
        )
    if warnings:
        return Check("store", "warning", " ".join(warnings))
    return Check("store", "ok", repr(store))


async def _check_upstream(server: RemoteBackend, pipeline: Pipeline) -> AsyncIterator[Check]:
    try:
        models = read_models(await pipeline.fetch(UpstreamRequest(MODELS_PATH)))
    except GatewayError as error:
        name, advice = _ADVICE.get(error.code or "", ("connection", _UNREACHABLE))
        if name != "connection":
            yield Check("connection", "ok", server.base_url)
        # The rest of the message tells a caller to turn to the owner, who is the reader here.
        problem, _, _ = error.message.partition(" Only the")
        yield Check(name, "failed", f"{problem} {advice}")
        return
    yield Check("connection", "ok", server.base_url)
    yield Check("key", "ok", "accepted")
    yield await _check_balance(server, pipeline)
    if models:
        yield Check("models", "ok", ", ".join(model["id"] for model in models))
    else:
        yield Check("models", "failed", "The upstream lists no model. Load one, or check the URL.")


async def _check_balance(server: RemoteBackend, pipeline: Pipeline) -> Check:
    if not server.profile.has_balance_route:
        return Check("balance", "skipped", "only DeepSeek's service has one")
    balance = await read_balance(pipeline)
    if balance is None:
        return Check("balance", "skipped", "this upstream doesn't tell")
    if balance.is_available:
        return Check("balance", "ok", str(balance))
    return Check("balance", "failed", f"{balance} is too little. Top up at platform.deepseek.com.")


def _print_table(rows: Sequence[Check | probes.Finding]) -> None:
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        # The detail may quote the upstream, which must not steer the terminal.
        detail = "".join(char if char.isprintable() else " " for char in row.detail)
        click.echo(f"{row.name:<{width}}  {row.result:<8}  {detail}")
    if rows:
        click.echo()
