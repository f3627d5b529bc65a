"""Makes the backends that the settings describe."""

from collections.abc import Mapping

import msgspec

from deepseek_asgi.backends.base import Backend
from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.settings import Settings, UpstreamSettings

# With `own_keys` every request carries its caller's key, so this one is never sent.
_NO_KEY_OF_OURS = "unused"


def backend_for(settings: Settings, variables: Mapping[str, str], has_own_keys: bool) -> Failover:
    """Return the backends that the settings describe."""
    backends: list[Backend] = list(servers_for(settings, variables, has_own_keys))
    if settings.backend == "prompt":
        from deepseek_asgi.backends.text_completion import TextCompletionBackend

        backends = [TextCompletionBackend(server) for server in backends]
    return Failover(backends, rest_seconds=settings.rest_seconds)


def servers_for(
    settings: Settings, variables: Mapping[str, str], has_own_keys: bool
) -> list[RemoteBackend]:
    """Return a backend for each upstream's server. `variables` holds the keys of `upstreams`."""
    if not settings.upstreams:
        key = _NO_KEY_OF_OURS if has_own_keys else settings.api_key or ""
        return [RemoteBackend(key, settings.base_url, {}, settings)]
    if settings.base_url or settings.profile != "deepseek":
        raise ConfigurationError("With upstreams, unset base_url (DEEPSEEK_BASE_URL) and profile.")
    if settings.responses_via_chat:
        raise ConfigurationError("With upstreams, set responses_via_chat in each that needs it.")
    servers = []
    for number, upstream in enumerate(settings.upstreams, start=1):
        key = _NO_KEY_OF_OURS if has_own_keys else _key_of(upstream, number, variables)
        own_settings = msgspec.structs.replace(
            settings, profile=upstream.profile, responses_via_chat=upstream.responses_via_chat
        )
        servers.append(RemoteBackend(key, upstream.base_url, upstream.models, own_settings))
    return servers


def compaction_keys(settings: Settings, failover: Failover) -> list[str]:
    """Return the keys that seal summaries: those of the setting, and then the upstreams' own."""
    secrets = [backend.secret() for backend in failover.upstreams]
    return [
        *settings.compaction_keys,
        *(key for key in secrets if key not in ("", _NO_KEY_OF_OURS)),
    ]


def _key_of(upstream: UpstreamSettings, number: int, variables: Mapping[str, str]) -> str:
    variable = upstream.api_key_variable
    if variable and not variables.get(variable):
        raise ConfigurationError(f"Upstream {number} has no key: set {variable}.")
    if variable:
        return variables[variable]
    if upstream.profile == "deepseek":
        raise ConfigurationError(f"Upstream {number} has no key: give its api_key_variable.")
    return ""
