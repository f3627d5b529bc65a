-- Logs, as logs.py describes them. A STABLE function sees one snapshot in all its statements.

CREATE TABLE logs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    caller text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    head bytea NOT NULL,
    size bigint NOT NULL,
    rank bigint NOT NULL,
    written float8 NOT NULL,
    expires float8 NOT NULL,
    UNIQUE (caller, kind, name)
);
CREATE INDEX logs_by_rank ON logs (caller, kind, rank) WHERE rank >= 1;
CREATE INDEX logs_by_expiry ON logs (expires) WHERE expires >= 0;

CREATE TABLE log_entries (
    log bigint NOT NULL REFERENCES logs ON DELETE CASCADE,
    number bigint NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (log, number)
);
-- Not compressed, which would take time while the caller's ledger is locked.
ALTER TABLE log_entries ALTER value SET STORAGE EXTERNAL;

-- For each log that is found: a row with its age and head, and then one for each entry.
CREATE FUNCTION read_logs(_queries jsonb)
RETURNS TABLE (_position bigint, _age float8, _number bigint, _value bytea)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _now float8 := clock();
    _query jsonb;
    _id bigint;
BEGIN
    FOR _query, _position IN SELECT * FROM jsonb_array_elements(_queries) WITH ORDINALITY LOOP
        SELECT id, greatest(0, _now - written), head INTO _id, _age, _value FROM logs
        WHERE caller = _query ->> 'caller' AND kind = _query ->> 'kind' AND name = _query ->> 'name'
            AND expires > _now;
        CONTINUE WHEN NOT FOUND;
        RETURN NEXT;
        CONTINUE WHEN (_query ->> 'limit')::bigint = 0;
        RETURN QUERY
            SELECT _position, NULL::float8, number, value FROM log_entries
            WHERE log = _id AND number > (_query ->> 'after')::bigint
            ORDER BY number LIMIT (_query ->> 'limit')::bigint;
    END LOOP;
END $$;

CREATE FUNCTION recent_logs(_caller text, _kind text, _limit bigint, _after text)
RETURNS TABLE (_name text, _head bytea, _age float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _now float8 := clock();
    _below bigint := 9223372036854775807;
BEGIN
    IF _after IS NOT NULL THEN
        -- With no such log it is NULL, and no rank is below that.
        SELECT rank INTO _below FROM logs
        WHERE caller = _caller AND kind = _kind AND name = _after AND expires > _now;
    END IF;
    RETURN QUERY
        SELECT name, head, greatest(0, _now - written) FROM logs
        WHERE caller = _caller AND kind = _kind AND rank BETWEEN 1 AND _below - 1 AND expires > _now
        ORDER BY rank DESC LIMIT _limit;
END $$;

-- Writes or removes each entry, and returns by how much the log has grown.
CREATE FUNCTION set_log_entries(_log bigint, _entries jsonb, _payload bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _growth bigint := 0;
    _number bigint;
    _value bytea;
    _old_size bigint;
BEGIN
    FOR _at IN 0 .. jsonb_array_length(_entries) - 1 LOOP
        _number := _entries -> _at ->> 'number';
        _value := bytes_at(_payload, _entries -> _at -> 'value');
        DELETE FROM log_entries WHERE log = _log AND number = _number
        RETURNING size_of(value) INTO _old_size;
        IF _value IS NOT NULL THEN
            INSERT INTO log_entries VALUES (_log, _number, _value);
        END IF;
        _growth := _growth + size_of(_value) - coalesce(_old_size, 0);
    END LOOP;
    RETURN _growth;
END $$;

-- Tries one change, under the lock on its caller's ledger. The ledger is left to be saved.
CREATE FUNCTION change_log(
    INOUT _ledger ledgers, _change jsonb, _payload bytea, _bound numeric, OUT _outcome text
) LANGUAGE plpgsql AS $$
DECLARE
    _now float8 := clock();
    _head bytea := bytes_at(_payload, _change -> 'head');
    _room numeric := _change ->> 'room';
    _log logs;
    _growth bigint;
BEGIN
    SELECT * INTO _log FROM logs
    WHERE caller = _ledger.caller AND kind = _change ->> 'kind' AND name = _change ->> 'name';
    IF _log.expires <= _now THEN
        DELETE FROM logs WHERE id = _log.id;
        _ledger.size := _ledger.size - _log.size;
        _log := NULL;
    END IF;
    IF _log.head IS DISTINCT FROM bytes_at(_payload, _change -> 'expected') THEN
        _outcome := 'conflict';
        RETURN;
    END IF;
    IF _room > 0 AND _ledger.size + _room > _bound THEN
        WITH removed AS (
            DELETE FROM logs WHERE caller = _ledger.caller AND expires <= _now RETURNING size
        )
        SELECT _ledger.size - coalesce(sum(size), 0) INTO _ledger.size FROM removed;
        IF _ledger.size + _room > _bound THEN
            _outcome := 'full';
            RETURN;
        END IF;
    END IF;

    _outcome := 'written';
    IF _head IS NULL THEN
        DELETE FROM logs WHERE id = _log.id;
        _ledger.size := _ledger.size - coalesce(_log.size, 0);
        RETURN;
    END IF;
    IF _log.id IS NULL THEN
        INSERT INTO logs (caller, kind, name, head, size, rank, written, expires)
        VALUES (_ledger.caller, _change ->> 'kind', _change ->> 'name', '', 0, 0, _now, _now)
        RETURNING id INTO _log.id;
    END IF;
    _growth := size_of(_head) - size_of(_log.head)
        + set_log_entries(_log.id, _change -> 'entries', _payload);
    _ledger.size := _ledger.size + _growth;
    _ledger.last_rank := _ledger.last_rank + 1;
    UPDATE logs
    SET head = _head, size = size + _growth, rank = _ledger.last_rank,
        written = _now, expires = _now + (_change ->> 'ttl')::float8
    WHERE id = _log.id;
END $$;

-- Takes the changes caller by caller, so each outcome comes with its change's position.
CREATE FUNCTION write_logs(_changes jsonb, _payload bytea, _bound numeric)
RETURNS TABLE (_position bigint, _outcome text) LANGUAGE plpgsql AS $$
DECLARE
    _caller text;
    _positions bigint[];
    _ledger ledgers;
    _result record;
BEGIN
    FOR _caller, _positions IN
        SELECT (change ->> 'caller') COLLATE "C", array_agg(place ORDER BY place)
        FROM jsonb_array_elements(_changes) WITH ORDINALITY AS changes (change, place)
        GROUP BY 1 ORDER BY 1
    LOOP
        _ledger := lock_ledger('logs', _caller);
        FOREACH _position IN ARRAY _positions LOOP
            _result := change_log(_ledger, _changes -> (_position::integer - 1), _payload, _bound);
            _ledger := _result._ledger;
            _outcome := _result._outcome;
            RETURN NEXT;
        END LOOP;
        PERFORM save_ledger(_ledger);
    END LOOP;
END $$;
