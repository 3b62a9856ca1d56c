-- Makes the table and its functions in the first schema on the search_path. It is safe to run again,
-- and from many sessions at once.
SELECT pg_advisory_xact_lock(8099000947049456491); -- "penstock" as a number

CREATE TABLE IF NOT EXISTS penstock_v1 (
    name       bytea       NOT NULL,
    algorithm  text        NOT NULL,
    key        bytea       NOT NULL,
    record     bytea       NOT NULL DEFAULT '',
    folded     bigint      NOT NULL DEFAULT 0,
    log        bytea       NOT NULL,
    created    bigint      NOT NULL,
    check_at   bigint      NOT NULL,
    PRIMARY KEY (name, algorithm, key)
) WITH (fillfactor = 50);
ALTER TABLE penstock_v1 ALTER record SET STORAGE EXTERNAL, ALTER log SET STORAGE EXTERNAL;
CREATE INDEX IF NOT EXISTS penstock_v1_check_at ON penstock_v1 (check_at);

-- The server's time in Unix microseconds.
CREATE OR REPLACE FUNCTION penstock_v1_now() RETURNS bigint LANGUAGE sql
    AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint';

-- Stamps a request and adds it to a key's log, and returns the row. With no request it only reads.
-- A function keeps its plans on the server, where a pooler cannot lose them.
CREATE OR REPLACE FUNCTION penstock_v1_call(
    the_name bytea, the_algorithm text, the_key bytea, tag bytea,
    request bytea, check_after bigint, patience text,
    OUT record bytea, OUT folded bigint, OUT log bytea, OUT created bigint, OUT now bigint
) LANGUAGE plpgsql AS $$
BEGIN
    patience := set_config('lock_timeout', patience, true);
    IF request IS NOT NULL THEN
        -- The time is read under the row's lock, so the log is in order of time.
        UPDATE penstock_v1 AS stored SET log = stored.log || request || int8send(penstock_v1_now())
        WHERE stored.name = the_name AND stored.algorithm = the_algorithm AND stored.key = the_key
            AND substr(stored.record, 1, 4) IN ('', tag) AND length(stored.log) % 56 = 0
        RETURNING stored.record, stored.folded, stored.log, stored.created
        INTO record, folded, log, created;
        IF FOUND THEN RETURN; END IF;

        now := penstock_v1_now();
        INSERT INTO penstock_v1 AS stored (name, algorithm, key, log, created, check_at)
        VALUES (the_name, the_algorithm, the_key, request || int8send(now), now, now + check_after)
        ON CONFLICT (name, algorithm, key) DO UPDATE
        SET log = stored.log || request || int8send(penstock_v1_now())
        WHERE substr(stored.record, 1, 4) IN ('', tag) AND length(stored.log) % 56 = 0
        RETURNING stored.record, stored.folded, stored.log, stored.created
        INTO record, folded, log, created;
        -- All is null if the row is somebody else's.
        RETURN;
    END IF;

    SELECT stored.record, stored.folded, stored.log, stored.created INTO record, folded, log, created
    FROM penstock_v1 AS stored
    WHERE stored.name = the_name AND stored.algorithm = the_algorithm AND stored.key = the_key;
    now := penstock_v1_now();
END
$$;
