"""Opens the store that the `store` setting names. Only that store's code is imported."""

from pathlib import Path

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.store import Store

_REDIS_SCHEMES = ("redis://", "rediss://", "valkey://", "valkeys://", "unix://")


def open_store(name: str | None) -> Store:
    """Return the store that a name or URL stands for."""
    if name is None or name == "memory":
        return MemoryStore()
    file = sqlite_file(name)
    if file:
        from deepseek_asgi.state.sqlite import SQLiteStore

        return SQLiteStore(file)
    if name.startswith(_REDIS_SCHEMES):
        from deepseek_asgi.state.redis import RedisStore

        return RedisStore(name)
    from deepseek_asgi.state.postgres import PostgresStore
    from deepseek_asgi.state.postgres.url import is_postgres_url

    if is_postgres_url(name):
        return PostgresStore(name)
    raise ConfigurationError(
        "store must be memory, sqlite, sqlite:///FILE, redis://HOST:PORT or "
        "postgresql://HOST/DATABASE."
    )


def sqlite_file(name: str | None) -> Path | None:
    """Return the file that a store's name stands for, or None if it is not SQLite's."""
    if name is None or not (name == "sqlite" or name.startswith("sqlite:///")):
        return None
    from deepseek_asgi.state.sqlite.file import resolve_path

    return resolve_path(name.partition(":///")[2])
