-- min-reader: 1
-- min-writer: 1

ALTER TABLE sessions ADD COLUMN channel TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN workspace TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN trace TEXT NOT NULL DEFAULT '';
-- A digest that names the git repository around `directory`, and stays the same when that moves.
ALTER TABLE sessions ADD COLUMN repository TEXT NOT NULL DEFAULT '';
-- These two spare a list and a resume from looking for records that most sessions do not have.
ALTER TABLE sessions ADD COLUMN has_details INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN pending_inputs INTEGER NOT NULL DEFAULT 0;

-- One row for each request to a model and each tool call. Times are microseconds.
CREATE TABLE usage (
    log INTEGER NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    status TEXT NOT NULL,
    turn TEXT NOT NULL,
    workspace TEXT NOT NULL,
    trace TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    duration INTEGER,
    time_to_first_token INTEGER,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    PRIMARY KEY (log, key)
) WITHOUT ROWID;
