-- Erasing a caller and sweeping what has expired. Both go in steps, so that no lock is held for
-- long, and return whether another step is called for. A step takes up to 1,000 rows of a table,
-- but only 100 logs, since each has its entries.

CREATE FUNCTION erase_step(_caller text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _entries ledgers := lock_ledger('entries', _caller);
    _logs ledgers := lock_ledger('logs', _caller);
    _entry_ids bigint[] := ARRAY(SELECT id FROM entries WHERE caller = _caller LIMIT 1000);
    _log_ids bigint[] := ARRAY(SELECT id FROM logs WHERE caller = _caller LIMIT 100);
BEGIN
    WITH removed AS (DELETE FROM entries WHERE id = ANY (_entry_ids) RETURNING size)
    SELECT _entries.size - coalesce(sum(size), 0) INTO _entries.size FROM removed;
    WITH removed AS (DELETE FROM logs WHERE id = ANY (_log_ids) RETURNING size)
    SELECT _logs.size - coalesce(sum(size), 0) INTO _logs.size FROM removed;
    PERFORM save_ledger(_entries), save_ledger(_logs);
    RETURN cardinality(_entry_ids) = 1000 OR cardinality(_log_ids) = 100;
END $$;

-- Sweeps `entries` or `logs`, and returns how many rows went. A caller that is being written to is
-- passed over, so this never waits for a ledger.
CREATE FUNCTION sweep_part(_part text, _limit integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    _now float8 := clock();
    _caller text;
    _ids bigint[];
    _ledger ledgers;
    _rows integer;
    _size bigint;
    _total integer := 0;
BEGIN
    FOR _caller, _ids IN EXECUTE format(
        'SELECT caller, array_agg(id)'
        ' FROM (SELECT * FROM %I WHERE expires BETWEEN 0 AND $1 ORDER BY expires LIMIT $2)'
        ' AS expired GROUP BY caller', _part
    ) USING _now, _limit LOOP
        SELECT * INTO _ledger FROM ledgers WHERE part = _part AND caller = _caller
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        -- A row may have been renewed before the lock was ours.
        EXECUTE format(
            'WITH removed AS (DELETE FROM %I WHERE id = ANY ($1) AND expires <= $2 RETURNING size)'
            ' SELECT count(*), coalesce(sum(size), 0) FROM removed', _part
        ) INTO _rows, _size USING _ids, _now;
        _ledger.size := _ledger.size - _size;
        PERFORM save_ledger(_ledger);
        _total := _total + _rows;
    END LOOP;
    RETURN _total;
END $$;

CREATE FUNCTION sweep_step() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _now float8 := clock();
    _total integer := sweep_part('entries', 1000) + sweep_part('logs', 100);
    _rows integer;
BEGIN
    DELETE FROM requests WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM requests WHERE expires BETWEEN 0 AND _now LIMIT 1000 FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS _rows = ROW_COUNT;
    _total := _total + _rows;
    DELETE FROM meters WHERE name = ANY (ARRAY(
        SELECT name FROM meters WHERE expires BETWEEN 0 AND _now LIMIT 1000 FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS _rows = ROW_COUNT;
    RETURN _total + _rows >= 100;
END $$;
