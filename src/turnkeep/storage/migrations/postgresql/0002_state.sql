-- min-reader: 1
-- min-writer: 1

ALTER TABLE sessions ADD COLUMN channel TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN workspace TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN trace TEXT COLLATE "C" NOT NULL DEFAULT '';
-- A digest that names the git repository around `directory`, and stays the same when that moves.
ALTER TABLE sessions ADD COLUMN repository TEXT COLLATE "C" NOT NULL DEFAULT '';
-- These two spare a list and a resume from looking for records that most sessions do not have.
ALTER TABLE sessions ADD COLUMN has_details BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN pending_inputs BIGINT NOT NULL DEFAULT 0;

-- The lowest number that no other open transaction has. It picks a counter that nobody waits for.
CREATE FUNCTION own_slot() RETURNS TEXT LANGUAGE plpgsql AS $$
DECLARE
    slot INTEGER := 0;
BEGIN
    WHILE NOT pg_try_advisory_xact_lock('records'::regclass::INTEGER, slot) LOOP
        slot := slot + 1;
    END LOOP;
    RETURN slot::TEXT;
END $$;

-- One row for each request to a model and each tool call. Times are microseconds.
CREATE TABLE usage (
    log BIGINT NOT NULL,
    key TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    provider TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    turn TEXT COLLATE "C" NOT NULL,
    workspace TEXT COLLATE "C" NOT NULL,
    trace TEXT COLLATE "C" NOT NULL,
    started_at BIGINT NOT NULL,
    duration BIGINT,
    time_to_first_token BIGINT,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    PRIMARY KEY (log, key)
);
