-- The settings of the functions that the gateway calls. They can't be the session's, which a pooler
-- shares with other programs.

DO $$
DECLARE
    _function text;
BEGIN
    FOREACH _function IN ARRAY ARRAY[
        'get_entries', 'list_keys', 'put_entries', 'delete_entries',
        'read_logs', 'recent_logs', 'write_logs',
        'add_request', 'read_meter', 'add_to_meter',
        'erase_step', 'sweep_step'
    ] LOOP
        EXECUTE format(
            'ALTER FUNCTION %I SET search_path FROM CURRENT'
            -- A statement whose client has given up must not wait for ever.
            ' SET lock_timeout = ''5s'''
            -- Each statement is planned once, and by an index even while its table is small.
            ' SET plan_cache_mode = force_generic_plan SET jit = off'
            ' SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off',
            _function
        );
    END LOOP;
END $$;
