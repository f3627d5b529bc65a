-- Entries: bytes by caller and key. A caller that is over its bound loses its own oldest.

CREATE TABLE entries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    caller text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    size bigint NOT NULL,
    rank bigint NOT NULL,
    expires float8 NOT NULL,
    UNIQUE (caller, key)
);
CREATE INDEX entries_by_rank ON entries (caller, rank) WHERE rank >= 1;
CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires >= 0;

-- Values have a table of their own, so that renewing an entry doesn't rewrite its bytes.
CREATE TABLE contents (
    entry bigint PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
    value bytea NOT NULL
);
-- Not compressed, which would take time while the caller's ledger is locked.
ALTER TABLE contents ALTER value SET STORAGE EXTERNAL;

CREATE FUNCTION get_entries(_caller text, _keys text[])
RETURNS TABLE (_key text, _value bytea) LANGUAGE plpgsql STABLE AS $$
DECLARE
    _now float8 := clock();
BEGIN
    FOREACH _key IN ARRAY _keys LOOP
        SELECT (SELECT value FROM contents WHERE entry = id) INTO _value
        FROM entries WHERE caller = _caller AND key = _key AND expires > _now;
        IF FOUND THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION list_keys(_caller text) RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT key FROM entries WHERE caller = _caller AND expires > clock();
END $$;

CREATE FUNCTION put_entries(_caller text, _spans jsonb, _payload bytea, _ttl float8, _bound numeric)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _ledger ledgers := lock_ledger('entries', _caller);
    _now float8 := clock();
    _key text;
    _span jsonb;
    _value bytea;
    _entry entries;
BEGIN
    _ledger.last_rank := _ledger.last_rank + 1;
    FOR _key, _span IN SELECT * FROM jsonb_each(_spans) LOOP
        SELECT * INTO _entry FROM entries WHERE caller = _caller AND key = _key;
        IF _entry.expires > _now THEN
            UPDATE entries SET rank = _ledger.last_rank, expires = greatest(expires, _now + _ttl)
            WHERE id = _entry.id;
            CONTINUE;
        ELSIF FOUND THEN
            DELETE FROM entries WHERE id = _entry.id;
            _ledger.size := _ledger.size - _entry.size;
        END IF;
        _value := bytes_at(_payload, _span);
        INSERT INTO entries (caller, key, size, rank, expires)
        VALUES (_caller, _key, size_of(_value), _ledger.last_rank, _now + _ttl)
        RETURNING * INTO _entry;
        INSERT INTO contents VALUES (_entry.id, _value);
        _ledger.size := _ledger.size + _entry.size;
    END LOOP;

    IF _ledger.size > _bound THEN
        FOR _entry IN
            SELECT * FROM entries
            WHERE caller = _caller AND rank BETWEEN 1 AND _ledger.last_rank - 1
            ORDER BY rank
        LOOP
            DELETE FROM entries WHERE id = _entry.id;
            _ledger.size := _ledger.size - _entry.size;
            EXIT WHEN _ledger.size <= _bound;
        END LOOP;
    END IF;
    PERFORM save_ledger(_ledger);
END $$;

CREATE FUNCTION delete_entries(_caller text, _keys text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _ledger ledgers := lock_ledger('entries', _caller);
BEGIN
    WITH removed AS (
        DELETE FROM entries WHERE caller = _caller AND key = ANY (_keys) RETURNING size
    )
    SELECT _ledger.size - coalesce(sum(size), 0) INTO _ledger.size FROM removed;
    PERFORM save_ledger(_ledger);
END $$;
