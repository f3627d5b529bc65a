"""The user's environment as the tool gets it: without the gateway's secrets."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from deepseek_asgi.cli.configuration import Configuration, callers_keys, user_files_key
from deepseek_asgi.cli.console import origin_of
from deepseek_asgi.cli.launch.tools.base import KEY_VARIABLE, Tool
from deepseek_asgi.settings import VARIABLE_PREFIX, variable_for
from deepseek_asgi.state.postgres.url import is_postgres_url

# A shorter secret, such as the password "postgres", may be part of any variable by chance.
MIN_DISTINCT_LENGTH = 12

_SECRET_SETTINGS = ("api_key", "keys", "compaction_keys", "store")
# A project's `.env` must not be able to take these away, by giving a part of one as its key.
_NEVER_SECRET = ("PATH", "HOME")
_SECRET_LOOKING_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|AUTH", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/:]*:([^/]*)@|[?&]password=([^&]*)")


def inherit(
    variables: Mapping[str, str],
    loaded: Configuration,
    tool: Tool,
    unused: Configuration | None = None,
) -> dict[str, str]:
    """Return the variables, except those with a secret and those that would redirect the tool.

    `unused` has further secrets, from a source whose settings are ignored.
    """
    names = secret_names(loaded)
    secrets = _secrets(loaded) | (_secrets(unused) if unused else set())
    kept = {
        name: value
        for name, value in variables.items()
        if name not in names
        and not name.startswith((VARIABLE_PREFIX, KEY_VARIABLE))
        and not tool.is_diverted_by(name)
        and not any(_contains_secret(name, value, secret) for secret in secrets)
    }
    host = urlsplit(origin_of(loaded.settings)).hostname or ""
    return kept | _without_proxy_for(host, variables)


def secret_names(loaded: Configuration) -> list[str]:
    """Return the variables from which the gateway takes secrets, whether or not they are set."""
    names = [*map(variable_for, _SECRET_SETTINGS), *loaded.upstream_keys]
    if is_postgres_url(loaded.settings.store or ""):
        names.append("PGPASSWORD")
    return names


def _secrets(loaded: Configuration) -> set[str]:
    """Return the secrets themselves, which users also export as OPENAI_API_KEY and the like."""
    settings = loaded.settings
    secrets = {settings.api_key or "", user_files_key() or "", *loaded.upstream_keys.values()}
    secrets |= {*callers_keys(settings).values(), *settings.compaction_keys}
    store = settings.store or ""
    for match in _PASSWORD_IN_URL.finditer(store):
        password = match[1] or match[2] or ""
        secrets |= {store, password, unquote(password)}
    return {secret.strip() for secret in secrets} - {""}


def _contains_secret(name: str, value: str, secret: str) -> bool:
    if name in _NEVER_SECRET:
        return False
    if len(secret) >= MIN_DISTINCT_LENGTH:
        return secret in value
    return secret in value.split() and bool(_SECRET_LOOKING_NAME.search(name))


def _without_proxy_for(host: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Return both spellings of `NO_PROXY`, since programs differ in which they read first."""
    spellings = ("no_proxy", "NO_PROXY")
    given = ",".join(variables.get(name, "") for name in spellings).replace(",", " ").split()
    # Most programs take the star for "all hosts" only if it stands alone.
    hosts = ["*"] if "*" in given else dict.fromkeys([*given, host])
    return dict.fromkeys(spellings, ",".join(hosts))
