-- Counters, as database_counters.py describes them.

-- A window's requests are numbered, so that its two ends tell how many it holds.
CREATE TABLE requests (
    name text COLLATE "C" NOT NULL,
    expires float8 NOT NULL,
    number bigint NOT NULL,
    PRIMARY KEY (name, expires, number)
);
CREATE INDEX requests_by_expiry ON requests (expires) WHERE expires >= 0;

CREATE TABLE meters (
    name text COLLATE "C" PRIMARY KEY,
    spent numeric NOT NULL,
    expires float8 NOT NULL
);
CREATE INDEX meters_by_expiry ON meters (expires) WHERE expires >= 0;

CREATE FUNCTION add_request(
    _name text, _limit numeric, _seconds float8,
    OUT _is_allowed boolean, OUT _held bigint, OUT _seconds_left float8
) LANGUAGE plpgsql AS $$
DECLARE
    _now float8;
    _oldest requests;
    _newest requests;
BEGIN
    -- An empty window has no row to lock.
    PERFORM pg_advisory_xact_lock(hashtextextended(current_schema() || '/' || _name, 0));
    _now := clock();
    -- The newest first: if a sweep comes in between, there is then no oldest either.
    SELECT * INTO _newest FROM requests WHERE name = _name
    ORDER BY expires DESC, number DESC LIMIT 1;
    SELECT * INTO _oldest FROM requests WHERE name = _name AND expires > _now
    ORDER BY expires, number LIMIT 1;
    _held := coalesce(_newest.number - _oldest.number + 1, 0);
    _seconds_left := coalesce(_oldest.expires - _now, _seconds);
    _is_allowed := _held < _limit;
    IF _is_allowed THEN
        -- The order must hold even if the clock has gone back.
        INSERT INTO requests
        VALUES (_name, greatest(_now + _seconds, _newest.expires), coalesce(_newest.number, 0) + 1);
        _held := _held + 1;
    END IF;
END $$;

CREATE FUNCTION read_meter(_name text, OUT _spent numeric, OUT _seconds_left float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _now float8 := clock();
BEGIN
    SELECT spent, expires - _now INTO _spent, _seconds_left
    FROM meters WHERE name = _name AND expires > _now;
    IF NOT FOUND THEN
        _spent := 0;
        _seconds_left := 0;
    END IF;
END $$;

CREATE FUNCTION add_to_meter(
    _name text, _amount numeric, _seconds float8, OUT _spent numeric, OUT _seconds_left float8
) LANGUAGE plpgsql AS $$
DECLARE
    _expires float8;
    _now float8;
BEGIN
    -- This locks the row, and is a write even if there is nothing to add.
    INSERT INTO meters VALUES (_name, 0, 0)
    ON CONFLICT (name) DO UPDATE SET spent = meters.spent
    RETURNING spent, expires INTO _spent, _expires;
    _now := clock();
    IF _expires <= _now THEN
        _spent := 0;
        _expires := CASE WHEN _amount > 0 THEN _now + _seconds ELSE _now END;
    END IF;
    IF _amount > 0 THEN
        _spent := _spent + _amount;
        UPDATE meters SET spent = _spent, expires = _expires WHERE name = _name;
    END IF;
    _seconds_left := _expires - _now;
END $$;
