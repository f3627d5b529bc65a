"""The script that makes the store's schema, from the files in `sql/`."""

from importlib.resources import files

_FILES = ("base", "entries", "logs", "counters", "removal", "settings")


def setup_script(schema: str) -> str:
    """Return SQL that makes whatever is missing. If nothing is, it needs no rights.

    Sent as one message, it is one transaction that never waits for the client.
    """
    folder = files(__package__) / "sql"
    definitions = "\n".join((folder / f"{name}.sql").read_text("utf-8") for name in _FILES)
    # Not IF NOT EXISTS, which asks for the right to create even when there is nothing to do.
    return f"""
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = '10s';
        SET LOCAL search_path = "{schema}", pg_temp;
        SELECT pg_advisory_xact_lock(hashtextextended('deepseek-asgi/{schema}', 0));
        DO $setup$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{schema}') THEN
                CREATE SCHEMA "{schema}";
            END IF;
            IF NOT EXISTS (
                SELECT FROM pg_tables WHERE schemaname = '{schema}' AND tablename = 'store_format'
            ) THEN
                -- Without the right to use the schema, this gives the clearest error.
                PERFORM to_regclass('"{schema}".store_format');
                EXECUTE $definitions$ {definitions} $definitions$;
            END IF;
        END $setup$;
    """
