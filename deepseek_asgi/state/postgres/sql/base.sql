-- What the other files build on. All are run in one transaction, with the store's schema as the
-- search path. The names of arguments and variables begin with "_", to tell them from columns.
--
-- The indexes by rank and by expiry have a condition that every row meets, so only a statement that
-- names it can use them. Otherwise a plan that was made while a table was small may take one of
-- them to find a single row, and then read all of a caller's rows each time.

CREATE TABLE store_format (version integer NOT NULL);
INSERT INTO store_format VALUES (1);

-- One row for a caller's entries and one for its logs. Whoever changes those locks the row first.
-- Several are locked in the order of (part, caller), so that no two writers can deadlock.
CREATE TABLE ledgers (
    part text NOT NULL,
    caller text COLLATE "C" NOT NULL,
    size bigint NOT NULL DEFAULT 0,
    -- It rises with each write, and so orders them, which a clock can't be trusted to.
    last_rank bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (part, caller)
);

CREATE FUNCTION lock_ledger(_part text, _caller text) RETURNS ledgers LANGUAGE plpgsql AS $$
DECLARE
    _ledger ledgers;
BEGIN
    INSERT INTO ledgers (part, caller) VALUES (_part, _caller)
    ON CONFLICT (part, caller) DO UPDATE SET size = ledgers.size
    RETURNING * INTO _ledger;
    RETURN _ledger;
END $$;

CREATE FUNCTION save_ledger(_ledger ledgers) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _ledger.size = 0 THEN
        DELETE FROM ledgers WHERE part = _ledger.part AND caller = _ledger.caller;
    ELSE
        UPDATE ledgers SET size = _ledger.size, last_rank = _ledger.last_rank
        WHERE part = _ledger.part AND caller = _ledger.caller;
    END IF;
END $$;

-- Seconds since 1970. Unlike now(), it moves on while a statement waits for a lock.
CREATE FUNCTION clock() RETURNS float8 LANGUAGE sql AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

-- What a value counts for against a bound, as in store.py. NULL counts for nothing.
CREATE FUNCTION size_of(_value bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(length(_value)::bigint + 256, 0)
$$;

-- A value in a payload, as packing.py packs it. With no span, it is NULL.
CREATE FUNCTION bytes_at(_payload bytea, _span jsonb) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT substring(_payload, (_span ->> 0)::integer, (_span ->> 1)::integer)
$$;
