"""Reading a PostgreSQL URL, without a driver."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from deepseek_asgi.errors import ConfigurationError

# SQLAlchemy names a driver after a plus sign.
_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
# Other clients' options, which asyncpg would pass on to the server as settings.
_IGNORED_OPTIONS = (
    *("connect_timeout", "tcp_user_timeout", "prepared_statement_cache_size", "channel_binding"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
)
_RENAMED_OPTIONS = {"ssl": "sslmode"}


def is_postgres_url(text: str) -> bool:
    """Return whether the text has one of PostgreSQL's schemes."""
    return _SCHEME.match(text) is not None


def driver_url(url: str) -> str:
    """Return a URL as asyncpg takes it, or raise `ConfigurationError`."""
    if not _is_well_formed(url):
        raise ConfigurationError(
            "A PostgreSQL URL looks like postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
            "Percent-encode any of @ / ? # [ ] in the user, the password or an option."
        )
    parts = urlsplit(url)
    if ("channel_binding", "require") in parse_qsl(parts.query):
        raise ConfigurationError(
            "asyncpg has no channel binding. Put sslmode=verify-full in the PostgreSQL URL instead."
        )
    options = [
        (_RENAMED_OPTIONS.get(name, name), value)
        for name, value in parse_qsl(parts.query)
        if name not in _IGNORED_OPTIONS
    ]
    query = f"?{urlencode(options)}" if options else ""
    return f"postgresql://{parts.netloc}{parts.path}{query}"


def _is_well_formed(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    # Otherwise a piece of the password could be taken for the host, and be shown.
    is_password_whole = url.count("@") == parts.netloc.count("@") <= 1
    return is_postgres_url(url) and is_password_whole
